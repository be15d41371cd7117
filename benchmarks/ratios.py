"""Timing contenders in turn, so that a slow minute of the machine's falls on all alike."""

import time
from collections.abc import Callable, Mapping, Sequence
from statistics import median
from typing import Any


def in_turns(contenders: Mapping[str, Callable[[Any], Any]], inputs: Sequence[Any]) -> tuple[dict, dict]:
    """Each contender's seconds and results, a round for each input."""
    seconds, results = ({name: [] for name in contenders} for _ in range(2))
    for given in inputs:
        for name, run in contenders.items():
            started = time.perf_counter()
            results[name].append(run(given))
            seconds[name].append(time.perf_counter() - started)
    return seconds, results


def spread(values: Sequence[float], digits: int = 2) -> str:
    return f"{median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def print_ratio(work: str, above: Sequence[float], below: Sequence[float], target: str) -> None:
    ratios = [a / b for a, b in zip(above, below, strict=True)]
    print(f"{work}: {spread(ratios)} times over {len(ratios)} rounds. Target: {target}.", flush=True)
