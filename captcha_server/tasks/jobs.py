"""Work that someone asked for. Huey forgets a task once it starts, so the database holds these."""

import time
from collections.abc import Collection
from enum import StrEnum
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Engine, Update, select

from captcha_server.db.schema import jobs
from captcha_server.pool.leases import is_leased, leasing

_MOST_STARTS = 3
_KEPT_SECONDS = 24 * 3600


class Kind(StrEnum):
    PREVIEW = "preview"
    SWEEP = "sweep"
    PLAY = "play"
    SUGGEST = "suggest"
    AUDIT = "audit"
    STIMULI = "stimuli"
    SOLVERS = "solvers"


URGENT = (Kind.PREVIEW, Kind.SWEEP, Kind.PLAY)
"""Someone is watching these, so other work stops for them in mid-batch."""


class State(StrEnum):
    OPEN = "open"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


class CancelledError(Exception):
    """The job in hand is no longer wanted, or is now another generator's."""


class QueuedJob(NamedTuple):
    id: int
    kind: str
    order: dict[str, Any]
    state: str
    created_at: float
    starts: int
    leased_until: float
    progress: float
    result: Any
    error: str | None

    @property
    def is_waiting(self) -> bool:
        return self.state == State.OPEN and self.leased_until <= time.time()

    def update(self) -> Update:
        """Changes nothing once the job was cancelled, or was started again elsewhere."""
        return jobs.update().where(
            jobs.c.id == self.id, jobs.c.state == State.OPEN, jobs.c.starts == self.starts
        )


def submit(engine: Engine, kind: str, order: dict[str, Any]) -> int:
    with engine.begin() as connection:
        return add_job(connection, kind, order)


def add_job(connection: Connection, kind: str, order: dict[str, Any]) -> int:
    old = jobs.c.created_at < time.time() - _KEPT_SECONDS
    connection.execute(jobs.delete().where(old, jobs.c.state != State.OPEN))
    insert = jobs.insert().values(kind=kind, order=order, state=State.OPEN, created_at=time.time())
    return int(connection.execute(insert.returning(jobs.c.id)).scalar_one())


def find_job(connection: Connection, condition: ColumnElement[bool]) -> QueuedJob | None:
    """The newest that meets the condition."""
    row = connection.execute(select(jobs).where(condition).order_by(jobs.c.id.desc()).limit(1)).first()
    return QueuedJob._make(row) if row else None


def cancel(engine: Engine, condition: ColumnElement[bool]) -> None:
    with engine.begin() as connection:
        connection.execute(
            jobs.update().where(condition, jobs.c.state == State.OPEN).values(state=State.CANCELLED)
        )


def claim_job(engine: Engine, kinds: Collection[str]) -> QueuedJob | None:
    """Lease the oldest job that nobody holds."""
    unheld = (jobs.c.state == State.OPEN) & ~is_leased(jobs) & jobs.c.kind.in_(kinds)
    with engine.begin() as connection:
        for job_id, starts in connection.execute(
            select(jobs.c.id, jobs.c.starts).where(unheld).order_by(jobs.c.id)
        ).all():
            this = jobs.update().where(unheld, jobs.c.id == job_id)
            if starts >= _MOST_STARTS:
                error = (
                    f"The generator stopped {starts} times during this job. It may have run out of memory."
                )
                connection.execute(this.values(state=State.FAILED, error=error))
            elif row := connection.execute(leasing(this).values(starts=starts + 1).returning(jobs)).first():
                return QueuedJob._make(row)
    return None


def record(engine: Engine, job: QueuedJob, **values: Any) -> None:
    with engine.begin() as connection:
        if not connection.execute(job.update().values(values)).rowcount:
            raise CancelledError
