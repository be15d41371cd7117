"""What each kind of job does. Heavy imports wait until one runs."""

from collections.abc import Callable
from functools import partial
from typing import Any

from captcha_server.pool.job_context import JobContext
from captcha_server.tasks.jobs import Kind


def perform(context: JobContext, kind: str, order: dict[str, Any]) -> Any:
    from captcha_server.audit.auditing import audit
    from captcha_server.lab import previews
    from captcha_server.lab.suggestions import suggest_categories
    from captcha_server.studies import stimuli

    tasks: dict[str, Callable[..., Any]] = {
        Kind.PREVIEW: partial(previews.preview, context),
        Kind.SWEEP: partial(previews.sweep, context),
        Kind.PLAY: partial(previews.play, context),
        Kind.STIMULI: partial(stimuli.prepare, context),
        Kind.SOLVERS: partial(stimuli.measure_solvers, context),
        Kind.SUGGEST: partial(
            suggest_categories, context.engine, context.settings, progress=context.progress
        ),
        Kind.AUDIT: lambda **order: len(
            audit(context.engine, context.settings, progress=context.progress, **order)
        ),
    }
    if kind in (Kind.SOLVERS, Kind.SUGGEST, Kind.AUDIT):
        context.generator.maker.release()  # Larger models take the memory of the recipe's.
    return tasks[kind](**order)
