"""A study's files: the trials with their codebook, the design, and the payment list.

The payment list names people, so nothing in it may single out their rows in the trials.
"""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

import msgspec
from sqlalchemy import ColumnElement, Connection, exists, select

from captcha_server.balance import GRID_SIZE
from captcha_server.db.study_tables import participants, payments, responses
from captcha_server.studies.records import Study
from captcha_server.studies.slots import Status
from captcha_server.studies.trials import count_statuses, described_stimuli, exclusion, trials_of

_TRIAL_COLUMNS = {
    "participant": "A random pseudonym",
    "place": "The participant's slot from 0, which with the seed fixes their order and lists",
    "standing": "active, finished, screened out or abandoned. Always finished for those with a platform id",
    "position": "The trial's position in the participant's order, from 0",
    "kind": "practice, check or main",
    "condition": "The recipe's name in the design, or clean",
    "item": "The same number is the same pictures, in any condition",
    "words": "A grid's category, or the names offered, with | between them",
    "answer": "The right tiles or name, as a JSON list of places from 1",
    "selected": "What the participant chose, in the same form",
    "correct": "1 if exactly right, else 0",
    "time_ms": "From the frame that first showed the pictures to the last click or key, by the browser",
    "server_ms": "From sending the trial to getting its response, by the server, with any break or rating",
    "exposure_ms": "How long the pictures were shown before the response",
    "rating": "From 1 to 7, if the design asks for one",
    "clicks": "Each click or key as JSON [ms, place]. Place 0 is outside every control, and 10 is Verify",
    "hidden": "1 if the tab was hidden during the trial",
    "repeated": "1 if a reload showed the trial a second time",
    "input": "mouse, touch, pen or keyboard",
    "viewport_width": "In CSS pixels",
    "viewport_height": "In CSS pixels",
    "pixel_ratio": "Device pixels in a CSS pixel",
    "excluded": "The first of the design's rules that keeps the trial out of the results, or blank",
    "participant_code": "The code in the participant's link, if it had one and no platform id",
}
_TILE_COLUMNS = {
    "source": "its source's number",
    "name": "its source's file name",
    "category": "what it shows",
    "decoy": "what its noise pulls towards",
    "l2": "the L2 norm of tile minus source, on values from 0 to 1",
    "ssim": "its structural similarity to its source",
    "clarity": "its clarity in dB",
    "colour_noise": "its colour noise in 8-bit levels",
    "distance": "Luo et al.'s perceptual distance from its source",
}
_FORMULA = re.compile(r'(^|[;\t\r\n])([ "]*[=+@-])')
_AS_STORED = ("hidden", "repeated", "input", "viewport_width", "viewport_height", "pixel_ratio")


def trials_csv(connection: Connection, study: Study) -> Iterator[bytes]:
    return _csv(list(_columns(study)), _trial_rows(connection, study))


def codebook_csv(_: Connection, study: Study) -> Iterator[bytes]:
    return _csv(["column", "meaning"], _columns(study).items())


def design_json(_: Connection, study: Study) -> Iterator[bytes]:
    yield msgspec.json.format(msgspec.json.encode(study.design)) + b"\n"


def payments_csv(connection: Connection, study: Study) -> Iterator[bytes]:
    """List each platform id with the outcome that decides its payment.

    The platform's session and study ids are left out. They can show the order in which people arrived,
    and so does the slot in the trials.
    """
    query = (
        select(payments.c.platform_id, participants.c.standing)
        .select_from(payments.join(participants))
        .where(participants.c.study_id == study.id)
        .order_by(payments.c.platform_id)
    )
    return _csv(["platform_id", "outcome"], connection.execute(query))


PAYMENTS = "payments.csv"
FILES: dict[str, Callable[[Connection, Study], Iterator[bytes]]] = {
    "trials.csv": trials_csv,
    "codebook.csv": codebook_csv,
    "design.json": design_json,
    PAYMENTS: payments_csv,
}


def _columns(study: Study) -> dict[str, str]:
    tiles = range(1, 1 + (GRID_SIZE if study.design.task == "grid" else 1))
    return (
        _TRIAL_COLUMNS
        | {
            f"tile{n}_{name}": f"Of tile {n}, {meaning}"
            for n in tiles
            for name, meaning in _TILE_COLUMNS.items()
        }
        | {
            f"question{n}": f"The participant's answer to: {text}"
            for n, text in enumerate(study.design.questions, 1)
        }
    )


def _unidentifiable(connection: Connection, study: Study) -> ColumnElement[bool]:
    """Build the condition for a participant whose trials the payment list cannot single out.

    The platform knows who was screened out or stopped early, and such a person's rows show it under any
    heading: they are fewer, and end at a failed check. Those who finished look alike, once there are two.
    """
    unlisted = ~exists().where(payments.c.key_digest == participants.c.key_digest)
    if count_statuses(connection, study).get(Status.FINISHED, 0) < 2:
        return unlisted
    return unlisted | (participants.c.standing == Status.FINISHED)


def _trial_rows(connection: Connection, study: Study) -> Iterator[list[object]]:
    design, items = study.design, study.items
    described = {
        key: [getattr(row, name) for name in _TILE_COLUMNS]
        for key, row in described_stimuli(connection, study)
    }
    whose = participants.c["pseudonym", "place", "standing", "answers", "code"]
    query = trials_of(study, responses, *whose, exclusion(design).label("excluded"))
    query = query.where(_unidentifiable(connection, study))
    for row in connection.execute(
        query.order_by(participants.c.pseudonym, responses.c.position).execution_options(yield_per=1000)
    ):
        item, answers = items[row.item], [*(row.answers or []), *[""] * len(design.questions)]
        yield [
            *(
                row.pseudonym,
                row.place,
                row.standing,
                row.position,
                row.kind,
                design.names[row.condition],
                row.item,
            ),
            "|".join(item.words),
            *(json.dumps([place + 1 for place in places]) for places in (item.answer, row.selected)),
            *(
                row.correct,
                row.time_ms,
                1000 * (row.answered_at - row.served_at),
                row.exposure_ms,
                row.rating,
            ),
            json.dumps([[round(ms, 1), place + 1] for ms, place in row.clicks]),
            *(getattr(row, name) for name in _AS_STORED),
            row.excluded,
            row.code,
            *(value for key in item.sources for value in described[key, row.condition]),
            *answers[: len(design.questions)],
        ]


def _csv(heading: Sequence[str], rows: Iterable[Iterable[object]]) -> Iterator[bytes]:
    text = io.StringIO()
    text.write("\ufeff")  # Without it, Excel misreads UTF-8.
    (writer := csv.writer(text)).writerow(heading)
    for row in rows:
        writer.writerow(map(_cell, row))
        if text.tell() > 2**16:
            yield text.getvalue().encode()
            text.seek(0)
            text.truncate()
    yield text.getvalue().encode()


def _cell(value: object) -> object:
    if isinstance(value, str):
        # A spreadsheet that splits at semicolons, tabs or line ends would start a cell after each.
        return _FORMULA.sub(r"\1'\2", value)
    return int(value) if isinstance(value, bool) else round(value, 4) if isinstance(value, float) else value
