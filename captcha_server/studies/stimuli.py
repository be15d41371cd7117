"""Rendering every source in every condition, and playing solvers on the result. It imports torch."""

import io
from collections.abc import Sequence
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace
from PIL import Image
from sqlalchemy import select

from captcha_server.adversarial.distances import distances
from captcha_server.adversarial.tensors import Images, to_images, to_pictures
from captcha_server.audit.auditing import adaptive_rates
from captcha_server.audit.samples import Sample, balanced
from captcha_server.db.study_tables import stimuli, studies
from captcha_server.errors import CaptchaError
from captcha_server.pool.admission import MAX_TILE_BYTES, decode, encode
from captcha_server.pool.generator import JobContext
from captcha_server.pool.serving import ServedSource
from captcha_server.recipes import Recipe
from captcha_server.studies.design import Design
from captcha_server.studies.plans import SOLVER_SOURCES, Plan
from captcha_server.studies.records import Stage, Study, check_runnable, locked_study, plan_now


def prepare(context: JobContext, study_id: int) -> None:
    """It goes on from where an earlier run stopped. Nothing is rejected, so conditions stay alike."""
    this = studies.update().where(studies.c.id == study_id)
    with context.engine.begin() as connection:
        if (study := locked_study(connection, study_id)).stage != Stage.DRAFT:
            return
        check_runnable(connection, study)
        plan = study.plan or plan_now(connection, study.design)
        connection.execute(this.values(plan=msgspec.to_builtins(plan)))
        made = set(connection.scalars(select(stimuli.c.source).where(stimuli.c.study_id == study_id)))
    study = study._replace(plan=plan)
    batcher = context.generator.maker.batcher(*(each.recipe for each in study.design.conditions))
    noisy, clean = _sources_of(study.design, plan)
    for keys, conditions in ((noisy, len(study.design.names)), (clean, 1)):
        missing = [key for key in keys if key not in made]
        for rows in batcher.map(partial(_render, context, study, conditions=conditions), missing):
            _store(context, study, rows)
            made.update(row["source"] for row in rows)
            context.progress(len(made) / (len(noisy) + len(clean)))
    _store(context, study, [], stage=Stage.READY)


def measure_solvers(context: JobContext, study_id: int) -> None:
    with context.engine.begin() as connection:
        study = locked_study(connection, study_id)
        if study.stage == Stage.DRAFT or not study.plan:
            raise CaptchaError("Make the stimuli first.")
        noisy = stimuli.c.source.in_(_sources_of(study.design, study.plan)[0])
        rows = connection.execute(select(stimuli).where(stimuli.c.study_id == study_id, noisy)).all()
    names = sorted({name for row in rows for name in (row.category, row.decoy)})
    served = [
        ServedSource(r.source, names.index(r.category), names.index(r.decoy), [])
        for r in rows
        if not r.condition
    ]
    if not (chosen := balanced(served, SOLVER_SOURCES)):
        raise CaptchaError("The study's pictures are too few for solvers to play a grid.")
    pictures = {(row.source, row.condition): row.picture for row in rows}
    clean: list[Image.Image] = [Image.open(io.BytesIO(pictures[source.id, 0])) for source in chosen]
    samples = [
        Sample.of(
            chosen, dict(enumerate(names)), [pictures[source.id, condition] for source in chosen], clean
        )
        for condition in range(len(study.design.names))
    ]
    rates = adaptive_rates(samples, context.settings, context.progress)
    _store(context, study, [], solver_rates=msgspec.to_builtins(rates))


def _sources_of(design: Design, plan: Plan) -> tuple[list[int], list[int]]:
    """Those in every condition, and those that are only ever clean."""
    first = design.practice + design.checks
    noisy = [key for item in plan.items[first:] for key in item.sources] + plan.extras
    return noisy, [key for item in plan.items[:first] for key in item.sources if key not in plan.extras]


def _render(context: JobContext, study: Study, keys: Sequence[int], conditions: int) -> list[dict[str, Any]]:
    design, supply, rows = study.design, study.design.supply, []
    with context.engine.connect() as connection:
        directions, names = supply.directions(connection), supply.names(connection)
        titles = supply.titles(connection, keys)
    pictures = supply.pictures(context.generator.maker)
    ways = {key: directions[key] for key in keys if key in directions}
    found, clean, labels = pictures.load(ways)
    if len(found) < len(keys):
        _store(context, study, [], plan=None)
        raise CaptchaError("Some of the study's pictures were removed meanwhile. Make the stimuli again.")
    most_bytes = MAX_TILE_BYTES if design.task == "grid" else None  # A grid is timed as visitors get it.
    asked = {category for way in ways.values() for category in way}
    for condition in range(conditions):
        recipe = design.conditions[max(0, condition - 1)].recipe  # The control is encoded as the first is.
        recipe = replace(recipe, least=recipe.least or design.matched_on == "fooling")
        crafted = clean
        if condition:
            crafted = pictures.crafter(recipe, asked, context.progress).craft(clean, labels, context.progress)
        files = _encoded(crafted, recipe, most_bytes, lossless=design.matched_on == "fooling")
        measured = distances(clean, to_images([decode(file) for file in files], clean.device))
        for key, file, measures in zip(found, files, measured, strict=True):
            row = {"study_id": study.id, "source": key, "condition": condition, "picture": file}
            category, decoy = (names[each] for each in ways[key])
            rows.append(row | {"name": titles[key], "category": category, "decoy": decoy} | measures)
    return rows


def _encoded(images: Images, recipe: Recipe, most_bytes: int | None, *, lossless: bool) -> list[bytes]:
    """As served; or as PNG, since JPEG would erase the least noise."""
    files = []
    for picture in to_pictures(images):
        picture.save(png := io.BytesIO(), "PNG")
        files.append(png.getvalue() if lossless else encode(picture, recipe, most_bytes))
    return files


def _store(context: JobContext, study: Study, rows: list[dict[str, Any]], **values: Any) -> None:
    with context.engine.begin() as connection:
        now = locked_study(connection, study.id)
        if (now.plan, now.design.conditions, now.design.matched_on) != (
            study.plan,
            study.design.conditions,
            study.design.matched_on,
        ):
            raise CaptchaError("The design changed meanwhile. Make the stimuli again.")
        if rows:
            connection.execute(stimuli.insert(), rows)
        if values:
            connection.execute(studies.update().where(studies.c.id == study.id).values(values))
        if values.get("plan", True) is None:
            connection.execute(stimuli.delete().where(stimuli.c.study_id == study.id))
