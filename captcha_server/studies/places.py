"""Who holds each of a study's places. A place fixes an order and a list, so refilling it keeps balance."""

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
    """Unfinished participants from this address or network already hold their share of the places."""


class Standing(StrEnum):
    ACTIVE = "active"
    FINISHED = "finished"
    SCREENED_OUT = "screened out"
    ABANDONED = "abandoned"
    WITHDRAWN = "withdrawn"


def key_digest(secret: str, study: Study, key: str, platform_id: str) -> str:
    """A platform's id means the same person in any browser."""
    whose = f"platform {platform_id}" if platform_id else f"browser {key}"
    return hmac.digest(secret.encode(), f"{study.slug} {whose}".encode(), "sha256").hex()


def locked_participant(connection: Connection, digest: str) -> Participant | None:
    """It also notes that they are still here."""
    seen = participants.update().where(participants.c.key_digest == digest).values(seen_at=time.time())
    return connection.execute(seen.returning(participants)).first()


def give_place(
    connection: Connection, study: Study, digest: str, client: Client, platform_ids: tuple[str, ...]
) -> None:
    """Give the lowest place that is free or abandoned, if there is one. Raises CrowdedError."""
    if locked_study(connection, study.id).stage != Stage.OPEN or locked_participant(connection, digest):
        return
    holding = (participants.c.study_id == study.id) & participants.c.standing.in_(
        [Standing.ACTIVE, Standing.FINISHED]
    )
    idle = (participants.c.standing == Standing.ACTIVE) & (
        participants.c.seen_at < time.time() - 60 * study.design.idle_minutes
    )
    taken = set(connection.scalars(select(participants.c.place).where(holding, ~idle)))
    if len(taken) < study.design.places and not study.design.one_room:
        for column, key, share in (
            (participants.c.client, client.address, _SHARE_A_CLIENT),
            (participants.c.network, client.network, _SHARE_A_NETWORK),
        ):
            held = connection.execute(select(func.count()).where(holding, ~idle, column == key)).scalar_one()
            if held >= math.ceil(share * study.design.places):
                raise CrowdedError
    for place in (place for place in range(study.design.places) if place not in taken):
        of_place = holding & (participants.c.place == place)
        connection.execute(
            participants.update().where(of_place, idle).values(standing=Standing.ABANDONED, **_NO_CLIENT)
        )
        if connection.execute(select(participants.c.id).where(of_place)).first():
            continue  # Its holder came back at this moment.
        row = {"study_id": study.id, "key_digest": digest, "place": place, "standing": Standing.ACTIVE}
        row |= {"client": client.address, "network": client.network}
        connection.execute(
            participants.insert(), row | {"pseudonym": f"p{secrets.token_hex(5)}", "seen_at": time.time()}
        )
        if platform_ids[0]:
            ids = dict(zip(("platform_id", "platform_study", "platform_session"), platform_ids, strict=True))
            connection.execute(payments.insert(), {"key_digest": digest} | ids)
        return


def set_standing(connection: Connection, participant: Participant, standing: Standing, **values: Any) -> None:
    connection.execute(
        participants.update()
        .where(participants.c.id == participant.id)
        .values(standing=standing, **_NO_CLIENT, **values)
    )


def withdraw(connection: Connection, participant: Participant) -> None:
    """What stays is only enough to refuse a second sitting, and to pay."""
    connection.execute(responses.delete().where(responses.c.participant_id == participant.id))
    set_standing(connection, participant, Standing.WITHDRAWN, answers=None)
