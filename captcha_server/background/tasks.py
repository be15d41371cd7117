"""What each kind of job does. Heavy imports wait until one runs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Engine

from captcha_server.pool.generator import Generator
from captcha_server.settings import Settings

AUDIT = "audit"


@dataclass(frozen=True)
class Bench:
    engine: Engine
    settings: Settings
    generator: Generator
    progress: Callable[..., None]
    """Takes the share done and, if there is one, the result so far. Raises if the job was cancelled."""


def _audit(bench: Bench, sample_size: int, recipe_id: int | None = None, asked_in_words: int = 0) -> None:
    from captcha_server.audit.auditing import audit

    bench.generator.workshop.release()  # The solvers' models take the memory of the recipe's.
    options = {"sample_size": sample_size, "asked_in_words": asked_in_words}
    audit(bench.engine, bench.settings, recipe_id=recipe_id, progress=bench.progress, **options)


TASKS: dict[str, Callable[..., Any]] = {AUDIT: _audit}
URGENT: set[str] = set()
"""Someone is watching these, so other work stops for them in mid-batch."""
