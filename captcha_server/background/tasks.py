"""What each kind of job does. Heavy imports wait until one runs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Engine

from captcha_server.background.jobs import Kind
from captcha_server.pool.generator import Generator
from captcha_server.settings import Settings


@dataclass(frozen=True)
class Bench:
    engine: Engine
    settings: Settings
    generator: Generator
    progress: Callable[..., None]
    """Takes the share done and the result so far, either of which may be None. Raises once cancelled."""


def perform(bench: Bench, kind: str, order: dict[str, Any]) -> Any:
    from captcha_server.audit.auditing import audit
    from captcha_server.lab import previews
    from captcha_server.lab.suggestions import suggest_categories

    if in_the_lab := {
        Kind.PREVIEW: previews.preview,
        Kind.SWEEP: previews.sweep,
        Kind.PLAY: previews.play,
    }.get(Kind(kind)):
        return in_the_lab(bench, **order)
    bench.generator.workshop.release()  # Larger models take the memory of the recipe's.
    if kind == Kind.SUGGEST:
        return suggest_categories(bench.engine, bench.settings, progress=bench.progress, **order)
    return len(audit(bench.engine, bench.settings, progress=bench.progress, **order))
