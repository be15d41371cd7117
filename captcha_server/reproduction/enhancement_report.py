"""Aksoy and Temizel's Table 1 and figures, from our measurements and beside theirs."""

from itertools import product
from pathlib import Path

import numpy as np

from captcha_server.adversarial.picture_files import sheet
from captcha_server.adversarial.tensors import to_pictures
from captcha_server.reproduction.enhancement import (
    AFTER_THE_ATTACK,
    ALPHAS,
    ATTACKS,
    NETWORKS,
    SAMPLED_ROWS,
    Measured,
)
from captcha_server.reproduction.results import (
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
_ALPHA_ROWS = [f"alpha {alpha}" for alpha in ALPHAS]
# Each method's candidates in a cell. The paper takes the best of its alphas.
_METHODS = {
    "the paper's method": [f"{{}}/{row}" for row in _ALPHA_ROWS],
    "mask alone": ["{}/alpha 1"],
    "alpha 0.6": ["{}/alpha 0.6"],
    "alpha 0.6, activation mask": ["{}/activation, alpha 0.6"],
    "same attack in the loop": ["{}/in the loop"],
    "minimal in the loop": ["minimal/in the loop"],
}


def write_report(measured: Measured, out: Path) -> str:
    _write_table(measured, out / "table1.csv")
    ours = {method: _reductions(measured, keys) for method, keys in _METHODS.items()}
    paper = {
        method: 100 * (1 - np.min([_PAPER[row] for row in rows], axis=0) / _PAPER["baseline"])
        for method, rows in (
            ("the paper's method", _ALPHA_ROWS),
            ("mask alone", ["alpha 1"]),
            ("alpha 0.6", ["alpha 0.6"]),
        )
    }
    groups = [*(f"{attack} {network}" for attack, network in _CELLS), "mean"]
    estimates = {m: [over_resamples(cell) for cell in (*cells, cells.mean(0))] for m, cells in ours.items()}
    published = {method: [*cells.tolist(), float(cells.mean())] for method, cells in paper.items()}
    rows = [
        {"method": method, "cell": group, **estimate.columns("l2_reduction"), "paper": theirs}
        for method, column in estimates.items()
        for group, estimate, theirs in zip(
            groups, column, published.get(method, [None] * len(groups)), strict=True
        )
    ]
    write_csv(out / "reductions.csv", rows)
    drawn = {
        name: estimates[name]
        for name in ("the paper's method", "same attack in the loop", "minimal in the loop")
    }
    theirs = {"paper, as published": published["the paper's method"]}
    bar_chart(
        out / "figure2.png", "Reduction in L2, %", [g.replace(" ", "\n") for g in groups], {**theirs, **drawn}
    )
    _write_samples(measured, out)
    lines = [
        f"{method:<28}{e[-1].value:6.1f}% ({e[-1].low:.1f} to {e[-1].high:.1f})"
        for method, e in estimates.items()
    ]
    return "\n".join(
        ["Mean reduction in L2 (the paper reports 22%):", *lines, f"Tables and figures are in {out}."]
    )


def _write_table(measured: Measured, path: Path) -> None:
    cells = [(row, *cell) for row in (*AFTER_THE_ATTACK, "in the loop") for cell in _CELLS]
    rows = []
    for row, attack, network in (*cells, *(("in the loop", "minimal", network) for network in NETWORKS)):
        sizes, fooled, survived = measured.by_network[network][f"{attack}/{row}"].numpy().T
        rows.append(
            {
                "row": row,
                "attack": attack,
                "network": network,
                "pictures": len(sizes),
                **mean(sizes[fooled > 0]).columns("l2"),
                "paper_l2": _PAPER[row][_CELLS.index((attack, network))] if row in _PAPER else None,
                "median_l2": float(np.median(sizes[fooled > 0])) if fooled.any() else None,
                "fooled_percent": percentage(fooled).value,
                **percentage(survived).columns("fooled_in_8_bits_percent"),
            }
        )
    write_csv(path, rows)


def _reductions(measured: Measured, keys: list[str]) -> np.ndarray:
    """Percent off the baseline's mean L2, shaped (cell, resample).

    A picture that a method fails on counts at the baseline's L2 or the method's worst, whichever is larger,
    so that failing never pays.
    """
    cells = []
    for attack, network in _CELLS:
        results = measured.by_network[network]
        baseline, counted, _ = results[f"{attack}/baseline"].numpy().T
        draws = resamples(len(baseline))
        sums = []
        for key in keys:
            sizes, fooled, _ = results[key.format(attack)].numpy().T
            sums.append((counted * np.where(fooled, sizes, np.maximum(baseline, sizes.max())))[draws].sum(1))
        cells.append(100 * (1 - np.min(sums, axis=0) / baseline[draws].sum(1).clip(1e-9)))
    return np.array(cells)


def _write_samples(measured: Measured, out: Path) -> None:
    pictures = {key: to_pictures(images) for key, images in measured.samples.items()}
    for index, (number, original) in enumerate(zip((1, 3), pictures.get("original", []), strict=False)):
        rows = [
            [
                ("original", original),
                *((f"{attack}, {row}", pictures[f"{attack}/{row}"][index]) for attack in ATTACKS),
            ]
            for row in SAMPLED_ROWS
        ]
        sheet(rows, original.width).save(out / f"figure{number}.png")
