"""How the API has answered, and how quickly. The counts are in the database, so any node reports them all."""

from bisect import bisect_left
from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import Engine

from captcha_server.db.schema import replies
from captcha_server.db.upserts import adding

SECONDS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5)
BINS = (*map(str, SECONDS), "+Inf")
MICROSECONDS = "microseconds"


class Cell(NamedTuple):
    endpoint: str
    outcome: str
    measure: str
    """One of BINS, for a count of replies, or MICROSECONDS, for their total time."""


def cells(endpoint: str, outcome: str, seconds: float) -> dict[Cell, int]:
    return {
        Cell(endpoint, outcome, BINS[bisect_left(SECONDS, seconds)]): 1,
        Cell(endpoint, outcome, MICROSECONDS): round(10**6 * seconds),
    }


def add_replies(engine: Engine, amounts: Mapping[Cell, int]) -> None:
    rows = [cell._asdict() | {"amount": amount} for cell, amount in sorted(amounts.items())]
    with engine.begin() as connection:
        connection.execute(adding(engine.dialect.name, replies), rows)
