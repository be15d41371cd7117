"""What each kind of job does. Heavy imports wait until one runs."""

from collections.abc import Callable
from functools import partial
from typing import Any

from captcha_server.background.jobs import Kind
from captcha_server.pool.bench import Bench


def perform(bench: Bench, kind: str, order: dict[str, Any]) -> Any:
    from captcha_server.audit.auditing import audit
    from captcha_server.lab import previews
    from captcha_server.lab.suggestions import suggest_categories
    from captcha_server.studies import stimuli

    tasks: dict[str, Callable[..., Any]] = {
        Kind.PREVIEW: partial(previews.preview, bench),
        Kind.SWEEP: partial(previews.sweep, bench),
        Kind.PLAY: partial(previews.play, bench),
        Kind.STIMULI: partial(stimuli.prepare, bench),
        Kind.SOLVERS: partial(stimuli.measure_solvers, bench),
        Kind.SUGGEST: partial(suggest_categories, bench.engine, bench.settings, progress=bench.progress),
        Kind.AUDIT: lambda **order: len(
            audit(bench.engine, bench.settings, progress=bench.progress, **order)
        ),
    }
    if kind in (Kind.SOLVERS, Kind.SUGGEST, Kind.AUDIT):
        bench.generator.workshop.release()  # Larger models take the memory of the recipe's.
    return tasks[kind](**order)
