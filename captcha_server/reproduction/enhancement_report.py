"""Aksoy and Temizel's Table 1 and figures, from our measurements and beside theirs."""

from itertools import product
from pathlib import Path

import numpy as np

from captcha_server.adversarial.picture_files import sheet
from captcha_server.adversarial.tensors import to_pictures
from captcha_server.reproduction.cw_readings import COLOUR, FOOLED, L2, READINGS, Reading
from captcha_server.reproduction.enhancement import (
    ALPHAS,
    ATTACKS,
    NETWORKS,
    OUR_ROWS,
    RESCALED_ITERATIONS,
    RESCALED_ROWS,
    SAMPLED_ROWS,
    TABLE_ROWS,
    Measured,
)
from captcha_server.reproduction.results import (
    Estimate,
    bar_chart,
    mean,
    over_resamples,
    percentage,
    resamples,
    write_csv,
)

_CELLS = list(product(ATTACKS, NETWORKS))
_PAPER = {
    "baseline": (4.3029, 40.02, 40.78, 0.2285, 0.3484, 8.0870, 0.6012, 0.8290, 0.3859),
    "alpha 1": (3.3605, 36.98, 30.19, 0.1996, 0.3478, 7.1845, 0.5932, 0.7492, 0.3190),
    "alpha 0.8": (3.7134, 35.17, 28.14, 0.1888, 0.3382, 7.1365, 0.5411, 0.6857, 0.3052),
    "alpha 0.6": (4.3884, 33.12, 25.54, 0.181, 0.3279, 7.1373, 0.4995, 0.6662, 0.2947),
    "alpha 0.4": (4.1897, 31.72, 24.04, 0.1782, 0.3306, 7.3007, 0.4712, 0.6474, 0.2877),
    "alpha 0.2": (4.6203, 30.71, 23.95, 0.1795, 0.3306, 7.3007, 0.4589, 0.6431, 0.2846),
    "alpha 0": (6.3628, 35.72, 25.87, 0.1863, 0.3425, 7.4638, 0.4638, 0.6486, 0.2854),
}
# Each method's candidates in a cell. The paper takes the best of its alphas.
_METHODS = {
    "the paper's method": [f"{{}}/{row}" for row in ALPHAS],
    "mask alone": ["{}/alpha 1"],
    "alpha 0.6": ["{}/alpha 0.6"],
    "alpha 0.6, activation mask": ["{}/activation, alpha 0.6"],
    "same attack in the loop": ["{}/in the loop"],
    "minimal in the loop": ["minimal/in the loop"],
}


def write_report(measured: Measured, out: Path) -> str:
    _write_table(measured, out / "table1.csv")
    _write_rescaled(measured, out / "rescaled.csv")
    _write_samples(measured, out)
    lines = [
        "Mean reduction in L2 (the paper reports 22%), and in colour noise:",
        *_write_reductions(measured, out),
        _write_readings(measured, out / "cw_readings.csv"),
        f"Tables and figures are in {out}.",
    ]
    return "\n".join(lines)


def _write_table(measured: Measured, path: Path) -> None:
    cells = [(row, *cell) for row in (*TABLE_ROWS, *OUR_ROWS) for cell in _CELLS]
    cells += product(("in the loop", "unshaped"), ["minimal"], NETWORKS)
    rows = []
    for row, attack, network in cells:
        sizes, colour, fooled, survived = measured.by_network[network][f"{attack}/{row}"].numpy().T
        rows.append(
            {
                "row": row,
                "attack": attack,
                "network": network,
                "pictures": len(sizes),
                **mean(sizes[fooled > 0]).columns("l2"),
                "paper_l2": _PAPER[row][_CELLS.index((attack, network))] if row in _PAPER else None,
                "median_l2": float(np.median(sizes[fooled > 0])) if fooled.any() else None,
                **mean(colour[fooled > 0]).columns("colour_noise"),
                "fooled_percent": percentage(fooled).value,
                **percentage(survived).columns("fooled_in_8_bits_percent"),
            }
        )
    write_csv(path, rows)


def _write_reductions(measured: Measured, out: Path) -> list[str]:
    groups = [*(f"{attack} {network}" for attack, network in _CELLS), "mean"]
    rows, lines, series = [], [], {}
    for method, keys in _METHODS.items():
        cells = np.array([_reduction(measured, keys, *cell) for cell in _CELLS])
        sizes, colours = (
            [over_resamples(cell) for cell in (*part, part.mean(0))] for part in cells.swapaxes(0, 1)
        )
        series[method] = sizes
        for group, size, colour, theirs in zip(groups, sizes, colours, _published(keys), strict=True):
            figures = {**size.columns("l2_reduction"), "paper": theirs, **colour.columns("colour_reduction")}
            rows.append({"method": method, "cell": group, **figures})
        lines.append(f"{method:<28}{_in_words(sizes[-1]):<28}{_in_words(colours[-1])}")
    write_csv(out / "reductions.csv", rows)
    drawn = {
        name: series[name]
        for name in ("the paper's method", "same attack in the loop", "minimal in the loop")
    }
    published = {"paper, as published": _published(_METHODS["the paper's method"])}
    labels = [group.replace(" ", "\n") for group in groups]
    bar_chart(out / "figure2.png", "Reduction in L2, %", labels, {**published, **drawn})
    return lines


def _published(keys: list[str]) -> list[float | None]:
    """The paper's reduction in each cell and their mean, for the best of these rows."""
    rows = [key.removeprefix("{}/") for key in keys]
    if not set(rows) <= set(_PAPER):
        return [None] * (len(_CELLS) + 1)
    cells = 100 * (1 - np.min([_PAPER[row] for row in rows], axis=0) / _PAPER["baseline"])
    return [*cells.tolist(), float(cells.mean())]


def _reduction(measured: Measured, keys: list[str], attack: str, network: str) -> np.ndarray:
    """Percent off the baseline's means, for the row with the least L2, shaped (L2 or colour, resample).

    A picture that a row fails on counts at the baseline's noise or the row's worst, whichever is larger, so
    that failing never pays.
    """
    results = measured.by_network[network]
    baseline, candidates = results[f"{attack}/baseline"].numpy(), []
    for key in keys:
        own = results[key.format(attack)].numpy()
        charged = np.where(own[:, [FOOLED]] > 0, own, np.maximum(baseline, own.max(0)))
        candidates.append(_paired_reduction(baseline, np.where(baseline[:, [FOOLED]] > 0, charged, np.nan)))
    return _best(candidates)


def _paired_reduction(baseline: np.ndarray, shaped: np.ndarray) -> np.ndarray:
    """Percent off the baseline's means, shaped (L2 or colour, resample). Pictures with a NaN are left out."""
    pairs = np.stack([baseline[:, [L2, COLOUR]], shaped[:, [L2, COLOUR]]])
    pairs[:, np.isnan(pairs).any((0, 2))] = 0
    before, after = pairs[:, resamples(len(baseline))].sum(2)
    return np.asarray(100 * (before - after) / before.clip(1e-9)).T


def _best(candidates: list[np.ndarray]) -> np.ndarray:
    """In each resample, the candidate that takes the most off L2."""
    stacked = np.array(candidates)
    return np.asarray(np.take_along_axis(stacked, stacked[:, [L2]].argmax(0)[None], axis=0)[0])


def _write_readings(measured: Measured, path: Path) -> str:
    others = [
        _reduction(measured, _METHODS["the paper's method"], *cell) for cell in _CELLS if cell[0] != "cw"
    ]
    rows = {reading: _reading_row(measured, reading, np.sum(others, axis=0)) for reading in READINGS}
    write_csv(path, [vars(reading) | row for reading, row in rows.items()])
    closest = min(rows, key=lambda reading: rows[reading]["points_from_paper"])
    return f"The closest reading of C&W ({closest}) gives a mean of {rows[closest]['nine_cells']:.1f}%."


def _reading_row(measured: Measured, reading: Reading, other_cells: np.ndarray) -> dict[str, float]:
    """A picture on which a search finds nothing is left out of both the row and its baseline."""
    best, gaps, fooled, baselines = [], [], [], {}
    for network, results in measured.by_network.items():
        outcomes = {row: reading.outcomes(results, row) for row in ALPHAS}
        reductions = {row: _paired_reduction(*pair) for row, pair in outcomes.items()}
        cell = _CELLS.index(("cw", network))
        gaps += [
            abs(ours[L2, 0] - 100 * (1 - _PAPER[row][cell] / _PAPER["baseline"][cell]))
            for row, ours in reductions.items()
        ]
        best.append(_best(list(reductions.values())))
        baseline, shaped = outcomes[max(reductions, key=lambda row: reductions[row][L2, 0])]
        fooled += list(shaped[:, FOOLED] > 0)
        baselines[f"baseline_l2_{network}"] = mean(baseline[~np.isnan(baseline[:, L2]), L2]).value
    sizes, colours = np.mean(best, axis=0)
    return {
        **baselines,
        **{
            f"l2_reduction_{network}": float(cell[L2, 0])
            for network, cell in zip(NETWORKS, best, strict=True)
        },
        **over_resamples(sizes).columns("l2_reduction"),
        **over_resamples(colours).columns("colour_reduction"),
        "fooled_percent": percentage(fooled).value,
        "points_from_paper": float(np.mean(gaps)),
        **over_resamples((other_cells + np.sum(best, axis=0))[L2] / len(_CELLS)).columns("nine_cells"),
    }


def _write_rescaled(measured: Measured, path: Path) -> None:
    """What shaping gains when a noise is scaled to the decision boundary before and after it."""
    noises = ["cw", *(f"cw {count}" for count in (1, *RESCALED_ITERATIONS)), "mim"]
    rows = []
    for noise, row in product(noises, RESCALED_ROWS[1:]):
        pairs = [
            [_where_fooled(results[f"{noise} rescaled/{name}"].numpy()) for name in ("baseline", row)]
            for results in measured.by_network.values()
        ]
        sizes, colours = np.mean([_paired_reduction(*pair) for pair in pairs], axis=0)
        baselines = np.concatenate([baseline[:, L2] for baseline, _ in pairs])
        rows.append(
            {
                "noise": noise,
                "row": row,
                "baseline_l2": mean(baselines[~np.isnan(baselines)]).value,
                **over_resamples(sizes).columns("l2_reduction"),
                **over_resamples(colours).columns("colour_reduction"),
                "fooled_percent": percentage(
                    np.concatenate([shaped[:, FOOLED] > 0 for _, shaped in pairs])
                ).value,
            }
        )
    write_csv(path, rows)


def _where_fooled(lines: np.ndarray) -> np.ndarray:
    return np.where(lines[:, [FOOLED]] > 0, lines, np.nan)


def _in_words(estimate: Estimate) -> str:
    return f"{estimate.value:6.1f}% ({estimate.low:.1f} to {estimate.high:.1f})"


def _write_samples(measured: Measured, out: Path) -> None:
    pictures = {key: to_pictures(images / 255) for key, images in measured.samples.items()}
    for index, (number, original) in enumerate(zip((1, 3), pictures.get("original", []), strict=False)):
        rows = [
            [
                ("original", original),
                *((f"{attack}, {row}", pictures[f"{attack}/{row}"][index]) for attack in ATTACKS),
            ]
            for row in SAMPLED_ROWS
        ]
        sheet(rows, original.width).save(out / f"figure{number}.png")
