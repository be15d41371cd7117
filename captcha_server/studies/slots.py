"""Who holds each of a study's slots. A slot fixes an order and a list, so refilling it keeps the balance."""

import hmac
import math
import secrets
import time
from enum import StrEnum
from typing import Any

from sqlalchemy import Connection, Row, func, select

from captcha_server.challenges.visitors import Client
from captcha_server.db.study_tables import participants, payments, responses
from captcha_server.studies.records import Stage, Study, locked_study

Participant = Row[*tuple[Any, ...]]

_SHARE_A_CLIENT, _SHARE_A_NETWORK = 1 / 3, 1 / 2
_NO_CLIENT = {"client": None, "network": None}


class CrowdedError(Exception):
    """Unfinished participants from this address or network already hold their share of the slots."""


class Status(StrEnum):
    ACTIVE = "active"
    FINISHED = "finished"
    SCREENED_OUT = "screened out"
    ABANDONED = "abandoned"
    """They paused for so long that a newcomer took their slot. They can still come back and finish."""
    WITHDRAWN = "withdrawn"


def key_digest(secret: str, study: Study, key: str, platform_id: str) -> str:
    """Identify a participant by their platform's id, which holds in any browser, or else by their key."""
    whose = f"platform {platform_id}" if platform_id else f"browser {key}"
    return hmac.digest(secret.encode(), f"{study.slug} {whose}".encode(), "sha256").hex()


def locked_participant(connection: Connection, digest: str) -> Participant | None:
    """Lock the participant's row, and record that they were seen now."""
    seen = participants.update().where(participants.c.key_digest == digest).values(seen_at=time.time())
    return connection.execute(seen.returning(participants)).first()


def give_slot(
    connection: Connection,
    study: Study,
    digest: str,
    client: Client,
    platform_ids: tuple[str, ...],
    code: str,
) -> None:
    """Give the lowest slot that is free or whose holder is idle, if there is one. Raises CrowdedError."""
    if locked_study(connection, study.id).stage != Stage.OPEN or locked_participant(connection, digest):
        return
    holding = (participants.c.study_id == study.id) & participants.c.standing.in_(
        [Status.ACTIVE, Status.FINISHED]
    )
    idle = (participants.c.standing == Status.ACTIVE) & (
        participants.c.seen_at < time.time() - 60 * study.design.idle_minutes
    )
    taken = set(connection.scalars(select(participants.c.place).where(holding, ~idle)))
    if len(taken) < study.design.slots and not study.design.one_room:
        for column, key, share in (
            (participants.c.client, client.address, _SHARE_A_CLIENT),
            (participants.c.network, client.network, _SHARE_A_NETWORK),
        ):
            held = connection.execute(select(func.count()).where(holding, ~idle, column == key)).scalar_one()
            if held >= math.ceil(share * study.design.slots):
                raise CrowdedError
    for slot in (slot for slot in range(study.design.slots) if slot not in taken):
        of_slot = holding & (participants.c.place == slot)
        connection.execute(
            participants.update().where(of_slot, idle).values(standing=Status.ABANDONED, **_NO_CLIENT)
        )
        if connection.execute(select(participants.c.id).where(of_slot)).first():
            continue  # Its holder came back at this moment.
        row = {"study_id": study.id, "key_digest": digest, "place": slot, "standing": Status.ACTIVE}
        row |= {"client": client.address, "network": client.network}
        # The code is exported with the trials, where it would name the holder of a platform's id.
        row["code"] = None if platform_ids[0] else code or None
        connection.execute(
            participants.insert(), row | {"pseudonym": f"p{secrets.token_hex(5)}", "seen_at": time.time()}
        )
        if platform_ids[0]:
            ids = dict(zip(("platform_id", "platform_study", "platform_session"), platform_ids, strict=True))
            connection.execute(payments.insert(), {"key_digest": digest} | ids)
        return


def set_status(connection: Connection, participant: Participant, status: Status, **values: Any) -> None:
    connection.execute(
        participants.update()
        .where(participants.c.id == participant.id)
        .values(standing=status, **_NO_CLIENT, **values)
    )


def readmit(connection: Connection, study: Study, participant: Participant, client: Client) -> None:
    """Let someone whose slot was taken go on in it too. The analysis counts one finisher for each slot."""
    whence = {"client": client.address, "network": client.network} if study.stage == Stage.OPEN else {}
    this = participants.update().where(participants.c.id == participant.id)
    connection.execute(this.values(standing=Status.ACTIVE, **whence))


def withdraw(connection: Connection, participant: Participant) -> None:
    """Delete their responses. What stays is only enough to refuse a second participation, and to pay."""
    connection.execute(responses.delete().where(responses.c.participant_id == participant.id))
    set_status(connection, participant, Status.WITHDRAWN, answers=None, code=None)
