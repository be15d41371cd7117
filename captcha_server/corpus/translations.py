"""Category names in visitors' languages."""

import re
from collections.abc import Mapping

from sqlalchemy import Engine, select

from captcha_server.corpus.categories import name_fault, own_category, tidy_name
from captcha_server.db import changing_pool
from captcha_server.db.schema import categories
from captcha_server.errors import CaptchaError


def translate_category(
    engine: Engine, category: str, names: Mapping[str, str], *, replace: bool = False
) -> dict[str, str]:
    """Add names by language tag, or remove those given as empty. Returns all that the category now has."""
    changes = {_tag(language): tidy_name(name) for language, name in names.items()}
    for language, name in changes.items():
        if name and (fault := name_fault(name)):
            raise CaptchaError(f"The name for {language} is not valid: {fault}.")
    with changing_pool(engine) as connection:
        this = categories.c.id == own_category(connection, category)
        merged = (
            changes
            if replace
            else connection.execute(select(categories.c.translations).where(this)).scalar_one() | changes
        )
        kept = {language: name for language, name in sorted(merged.items()) if name}
        connection.execute(categories.update().where(this).values(translations=kept))
    return kept


def _tag(language: str) -> str:
    tag = language.strip().lower().replace("_", "-")
    if not re.fullmatch(r"[a-z]{2,3}(-[a-z0-9]{2,8})?", tag):
        raise CaptchaError(f"{language!r} is not a language tag such as de or pt-BR.")
    return tag
