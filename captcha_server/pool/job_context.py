from collections.abc import Callable
from dataclasses import dataclass

from sqlalchemy import Engine

from captcha_server.pool.generator import Generator
from captcha_server.settings import Settings


@dataclass(frozen=True)
class JobContext:
    """What a job works with."""

    engine: Engine
    settings: Settings
    generator: Generator
    progress: Callable[..., None]
    """Takes the share done and the result so far, either of which may be None. Raises once cancelled."""
