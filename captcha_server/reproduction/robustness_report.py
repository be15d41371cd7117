"""Luo et al.'s tables and figures, from our measurements and beside theirs."""

from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path

import torch

from captcha_server.adversarial.distances import perceptual_distance, sensitivity_map
from captcha_server.adversarial.picture_files import sheet
from captcha_server.adversarial.tensors import Images, largest, to_pictures
from captcha_server.reproduction.results import Results, bar_chart, mean, percentage, write_csv
from captcha_server.reproduction.robustness import (
    MAX_DISTANCE,
    NOISE_DEVIATIONS,
    PAPER_ATTACKS,
    TRANSFORMATIONS,
)
from captcha_server.reproduction.small_networks import Trained

Measured = Mapping[tuple[str, str, str], Results]

_PAPER_ACCURACY = {"mnist": 99.18, "cifar10": 84.21}
_PAPER_DISTANCE = {
    ("mnist", "greedy"): 44.78,
    ("cifar10", "greedy"): 51.98,
    ("mnist", "jsma"): 80.34,
    ("cifar10", "jsma"): 92.25,
}
_PAPER_TABLE_2 = {
    "greedy": (98.5, 94.0, 77.8, 68.5, 62.0),
    "jsma": (98.25, 88.5, 68.8, 55.12, 33.2),
    "lbfgs": (86.8, 82.0, 62.6, 50.8, 28.6),
    "ifgsm": (82.5, 79.5, 64.0, 42.5, 21.5),
}
_PAPER_ROBUSTNESS = {("greedy", "jpeg"): 76.0, ("ifgsm", "jpeg"): 52.3} | {
    (attack, f"noise {deviation}"): figure
    for attack, figures in _PAPER_TABLE_2.items()
    for deviation, figure in zip(NOISE_DEVIATIONS, figures, strict=True)
}


def write_report(networks: Mapping[str, Trained], measured: Measured, out: Path) -> str:
    accuracies = [
        {"network": name, **percentage(trained.right).columns("accuracy"), "paper": _PAPER_ACCURACY.get(name)}
        for name, trained in networks.items()
    ]
    write_csv(out / "networks.csv", accuracies)
    _write_yuv(_experiment(measured, "yuv"), out)
    least, fixed = _experiment(measured, "least"), _experiment(measured, "fixed")
    _draw_sensitivity(least["cifar10", "greedy"]["clean samples"][:1], out / "figure1.png")
    _draw_gaps(fixed["cifar10", "greedy"], out / "figure2.png")
    _draw_samples(least, out / "figure3.png")
    lines = _write_distances(least, out) + _write_robustness({a: r for (_, a), r in fixed.items()}, out)
    return "\n".join([*lines, f"Tables and figures are in {out}."])


def _experiment(measured: Measured, name: str) -> dict[tuple[str, str], Results]:
    return {(network, attack): found for (kind, network, attack), found in measured.items() if kind == name}


def _outcome(results: Results) -> dict[str, object]:
    return {"pictures": len(results["fooled"]), **percentage(results["fooled"]).columns("fooled_percent")}


def _write_distances(least: Mapping[tuple[str, str], Results], out: Path) -> list[str]:
    distances = {key: mean(results["distance"][results["fooled"]]) for key, results in least.items()}
    rows = [
        {
            "network": key[0],
            "attack": key[1],
            **_outcome(results),
            **distances[key].columns("distance"),
            "paper": _PAPER_DISTANCE.get(key),
            "median_distance": results["distance"][results["fooled"]].median().item(),
            "l2": mean(results["l2"][results["fooled"]]).value,
            "fooled_in_8_bits_percent": percentage(results["in 8 bits"]).value,
        }
        for key, results in least.items()
    ]
    write_csv(out / "distances.csv", rows)
    bar_chart(
        out / "figure4.png",
        "Perceptual distance at the first success",
        ["\n".join(key) for key in least],
        {"ours": list(distances.values()), "paper": [_PAPER_DISTANCE.get(key) for key in least]},
        log=True,
    )
    return [
        f"Distance of {attack} on {network}: {distances[network, attack].value:.1f} (paper {theirs})"
        for (network, attack), theirs in _PAPER_DISTANCE.items()
    ]


def _write_robustness(fixed: Mapping[str, Results], out: Path) -> list[str]:
    """Equation 10: of the pictures at their target, the share still there after a transformation."""
    robustness = {
        attack: {name: percentage(results[name][results["fooled"]]) for name in TRANSFORMATIONS}
        for attack, results in fixed.items()
    }
    rows = [
        {
            "transformation": name,
            "attack": attack,
            **_outcome(results),
            **robustness[attack][name].columns("robustness"),
            "paper": _PAPER_ROBUSTNESS.get((attack, name)),
            "percent_of_all_pictures": percentage(results[name] & results["fooled"]).value,
        }
        for name in TRANSFORMATIONS
        for attack, results in fixed.items()
    ]
    write_csv(out / "table2.csv", rows)
    series = {attack: list(estimates.values()) for attack, estimates in robustness.items()}
    published = {"paper, greedy": [_PAPER_ROBUSTNESS.get(("greedy", name)) for name in TRANSFORMATIONS]}
    bar_chart(
        out / "figure5.png",
        f"R at distance {MAX_DISTANCE}, %",
        list(TRANSFORMATIONS),
        {**series, **published},
    )
    return [
        f"At distance {MAX_DISTANCE}, {attack} succeeds on {percentage(fixed[attack]['fooled']).value:.1f}% "
        f"of pictures, and R under JPEG is {robustness[attack]['jpeg'].value:.1f}% (paper 76%)"
        for attack in ("greedy", "robust")
    ]


def _write_yuv(runs: Mapping[tuple[str, str], Results], out: Path) -> None:
    rows = [
        {
            "network": network,
            "shaping": shaping,
            **_outcome(found),
            **mean(found["l2"][found["fooled"]]).columns("l2"),
        }
        for (network, shaping), found in runs.items()
    ]
    write_csv(out / "yuv.csv", rows)


def _draw_sensitivity(image: Images, path: Path) -> None:
    """The same change to ten pixels, where the picture is busiest and where it is flattest."""
    sensitivity = sensitivity_map(image).mean(1, keepdim=True)
    cells = [("original", to_pictures(image)[0])]
    for place, scores in (("busy", 1 / sensitivity), ("flat", sensitivity)):
        changed = image + 0.15 * largest(scores, 10) * torch.where(image.mean(1, keepdim=True) < 0.5, 1, -1)
        changed = changed.clamp(0, 1)
        cells.append(
            (f"{place}, distance {perceptual_distance(image, changed).item():.0f}", to_pictures(changed)[0])
        )
    sheet([cells], 256).save(path)


def _draw_gaps(results: Results, path: Path) -> None:
    """The paper's one example, that a wider gap outlasts JPEG, as a share of all our pictures."""
    bands = list(pairwise((0, 0.5, 0.9, 0.99, 1)))
    gaps, survived = results["gap"][results["fooled"]].clamp(0, 1 - 1e-6), results["jpeg"][results["fooled"]]
    shares = [percentage(survived[(gaps >= low) & (gaps < high)]) for low, high in bands]
    bar_chart(path, "R under JPEG, %", [f"gap {low} to {high}" for low, high in bands], {"greedy": shares})


def _draw_samples(least: Mapping[tuple[str, str], Results], path: Path) -> None:
    rows = []
    for attack in ("original", *PAPER_ATTACKS):
        row = []
        for network in ("mnist", "cifar10"):
            results = least[network, "greedy" if attack == "original" else attack]
            pictures = to_pictures(results["clean samples" if attack == "original" else "samples"][:4])
            for picture, target, fooled in zip(pictures, results["targets"], results["fooled"], strict=False):
                outcome = f", target {target}" if attack == "original" else "" if fooled else ", failed"
                row.append((attack + outcome, picture))
        rows.append(row)
    sheet(rows, 128).save(path)
