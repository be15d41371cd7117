from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from captcha_server.reproduction.tables import Estimate


def bar_chart(
    path: Path,
    axis: str,
    groups: Sequence[str],
    series: Mapping[str, Sequence[Estimate | float | None]],
    *,
    log: bool = False,
) -> None:
    """A bar for each series in each group. Estimates show their intervals; a paper's bars are hatched."""
    figure = Figure(figsize=(max(6, 1.25 * len(groups)), 4.5), layout="constrained")
    axes, width = figure.subplots(), 0.85 / len(series)
    for index, (name, values) in enumerate(series.items()):
        value, low, high = np.array(
            [v if isinstance(v, Estimate) else (v, None, None) for v in values], float
        ).T
        places = np.arange(len(groups)) + (index - (len(series) - 1) / 2) * width
        errors = np.abs([value - low, high - value])
        axes.bar(places, value, width, label=name, hatch="//" if name.startswith("paper") else None, log=log)
        axes.errorbar(places, value, errors, fmt="none", ecolor="black", elinewidth=0.8)
    axes.set_xticks(range(len(groups)), groups)
    axes.set_ylabel(axis)
    axes.yaxis.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=min(4, len(series)), frameon=False)
    figure.savefig(path, dpi=120)
