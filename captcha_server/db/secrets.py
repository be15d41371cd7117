from contextlib import suppress
from secrets import token_urlsafe

from sqlalchemy import Engine, select
from sqlalchemy.exc import IntegrityError

from captcha_server.db.schema import secrets
from captcha_server.redaction import register_secret


def install_secret(engine: Engine, name: str) -> str:
    """256 random bits in URL-safe base64, made on first use and the same for every process after."""
    with engine.connect() as connection:
        if secret := connection.scalar(select(secrets.c.value).where(secrets.c.name == name)):
            register_secret(secret)
            return str(secret)
    with suppress(IntegrityError), engine.begin() as connection:
        connection.execute(secrets.insert().values(name=name, value=token_urlsafe(32)))
    return install_secret(engine, name)
