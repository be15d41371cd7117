"""The five-minute check: a study of what a site serves, which needs no decision from anyone."""

import secrets

from msgspec.structs import replace
from sqlalchemy import Engine
lazy import segno

from captcha_server.challenges.sites import ANY_SITE, list_sites, listed_site
from captcha_server.errors import CaptchaError, SettingError
from captcha_server.pool.recipe_book import active_recipe, list_recipes
from captcha_server.pool.serving import servable
from captcha_server.pool.supplies import OWN, serving_supply
from captcha_server.studies.design import Design
from captcha_server.studies.records import (
    Stage,
    Study,
    create_study,
    list_studies,
    numbered_study,
    open_when_ready,
    plan_now,
)
from captcha_server.studies.templates import five_minute_check


def quick_study(engine: Engine, sitekey: str | None = None) -> Study:
    """Start the check for a site, or for the oldest one. It opens once the caller has its stimuli made."""
    study_id = _found_or_created(engine, _design_for(engine, sitekey))
    open_when_ready(engine, study_id)
    with engine.connect() as connection:
        return numbered_study(connection, study_id)


def _found_or_created(engine: Engine, design: Design) -> int:
    """An equal check that has not closed is used again."""
    with engine.connect() as connection:
        for study in list_studies(connection):
            if study.stage != Stage.CLOSED and replace(study.design, seed=design.seed) == design:
                return study.id
        try:
            plan_now(connection, design)
        except SettingError as error:
            raise CaptchaError(
                "This site serves your own pictures, and a study must not teach their labels to anyone. Set "
                f"aside about {design.sources_needed * 4 // 3} pictures like them, evenly from a few "
                "categories: under Corpus, open a category, tick pictures and press Set aside for studies. "
                f"{error}"
            ) from error
    return create_study(engine, design)


def _design_for(engine: Engine, sitekey: str | None) -> Design:
    site = listed_site(engine, sitekey) if sitekey else next(iter(list_sites(engine)), ANY_SITE)
    recipes = {saved.id: saved for saved in list_recipes(engine)}
    with engine.connect() as connection:
        supply = serving_supply(connection, site.supplies)
        serving = servable(connection, supply.corpus).recipe_for(site.recipe_id)
    saved = recipes[serving or site.recipe_id or active_recipe(engine).id]
    corpus = "study" if supply == OWN else "scenes"
    return replace(five_minute_check(saved), corpus=corpus, seed=secrets.randbelow(10**9))


def qr_code(link: str) -> segno.QRCode:
    return segno.make_qr(link, error="M")
