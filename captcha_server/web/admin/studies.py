"""Designing and running studies, and reading their results."""

import io
import secrets
from collections.abc import Iterator
from typing import Any

import msgspec
from flask import Blueprint, abort, flash, redirect, render_template, request, url_for
from msgspec.structs import replace
from sqlalchemy import ColumnElement, and_, select
from werkzeug import Response

from captcha_server.challenges.sites import list_sites
from captcha_server.db.schema import jobs
from captcha_server.db.study_tables import stimuli, studies
from captcha_server.errors import CaptchaError, SettingError
from captcha_server.pool.recipe_book import active_recipe, list_recipes
from captcha_server.recipes.variation import converted, schemas_of
from captcha_server.studies import records
from captcha_server.studies.design import RETIRED_CORPUS, Condition, Design
from captcha_server.studies.export import FILES
from captcha_server.studies.quick import qr_code, quick_study
from captcha_server.studies.records import Stage, Study
from captcha_server.studies.sample_size import MOST, Assumptions, Needed, participants_needed
from captcha_server.studies.templates import TEMPLATES
from captcha_server.studies.trials import count_exclusions, count_statuses
from captcha_server.tasks.jobs import Kind, cancel, find_job
from captcha_server.tasks.presence import running_generators
from captcha_server.web.admin.formats import Series, chart
from captcha_server.web.admin.forms import posted_settings, refuse_if_changed, refused_on
from captcha_server.web.install import install
from captcha_server.web.study import preview_key
lazy from captcha_server.studies.analysis import Results, analyse

_LONGEST_LINK = 1000

blueprint = Blueprint("studies", __name__)


@blueprint.get("/studies")
def page() -> str:
    with install.engine.connect() as connection:
        listed = [(study, count_statuses(connection, study)) for study in records.list_studies(connection)]
    sites = list_sites(install.engine)
    return render_template("admin/studies.html", studies=listed, templates=TEMPLATES, sites=sites)


@blueprint.post("/studies")
@refused_on(page)
def create() -> Response:
    if "quick" in request.form:
        return _start_quick_check()
    if template := TEMPLATES.get(request.form.get("template", "")):
        design = replace(template[1](active_recipe(install.engine)), seed=secrets.randbelow(10**9))
    else:
        try:
            design = records.read_design(request.files["design"].read())
        except CaptchaError as error:
            raise SettingError("design", str(error)) from error
    study_id = records.create_study(install.engine, design)
    install.changed(f"Created study {study_id}, {design.title}.")
    return redirect(url_for(".one", study_id=study_id), 303)


def _start_quick_check() -> Response:
    study = quick_study(install.engine, request.form.get("site"))
    if study.stage == Stage.DRAFT:
        cancel(install.engine, _jobs_of(study.id, Kind.STIMULI))
        install.start(Kind.STIMULI, study_id=study.id)
    install.changed(f"Started the five-minute check, as study {study.id}.")
    return redirect(url_for(".results", study_id=study.id), 303)


@blueprint.get("/studies/size")
def size(assumed: Assumptions | None = None, needed: Needed | None = None) -> str:
    values = msgspec.to_builtins(assumed or Assumptions())
    return render_template(
        "admin/study_size.html", schemas=schemas_of(Assumptions), values=values, needed=needed, most=MOST
    )


@blueprint.post("/studies/size")
@refused_on(size)
def work_out_size() -> str:
    assumed = converted(posted_settings(schemas_of(Assumptions)), Assumptions)
    return size(assumed, participants_needed(assumed))


@blueprint.get("/studies/<id:study_id>")
def one(study_id: int) -> str:
    study, fault = _study(study_id), None
    values = _form_values(study.design)
    with install.engine.connect() as connection:
        try:
            if not study.is_frozen:
                records.check_runnable(connection, study)
        except CaptchaError as error:
            fault = str(error)
        return render_template(
            "admin/study.html",
            study=study,
            schemas=_schemas(study.design),
            values=values,
            recipes={saved.id: str(saved) for saved in list_recipes(install.engine)},
            fault=fault,
            job=find_job(connection, _jobs_of(study_id, Kind.STIMULI)),
            generators=running_generators(connection),
        )


@blueprint.post("/studies/<id:study_id>")
@refused_on(one)
def change(study_id: int) -> Response:
    """Every button of the design page posts the design too, unless that is frozen, and saves it first."""
    study, action = _study(study_id), request.form.get("action", "")
    if action == "delete" or "title" not in request.form:
        return _act(study, action)
    refuse_if_changed(_form_values(study.design))
    if (design := _posted_design(study.design)) == study.design and action != "save":
        return _act(study, action)
    records.change_design(install.engine, study_id, design)
    install.changed(f"Saved the design of study {study_id}.")
    try:
        return _act(_study(study_id), action)
    except CaptchaError as error:  # The edits are saved, so the form must not come back as refused.
        flash(str(error), "bad")
        return redirect(url_for(".one", study_id=study_id), 303)


def _act(study: Study, action: str) -> Response:
    if action in ("preview", "open") and study.stage == Stage.DRAFT:
        raise CaptchaError("This design has no stimuli yet. Make the stimuli first.")
    if action == "preview":
        return redirect(url_for("study.page", slug=study.slug, preview=preview_key(study)), 303)
    if action == Kind.STIMULI:
        with install.engine.connect() as connection:
            records.check_runnable(connection, study)
    if action in (Kind.STIMULI, Kind.SOLVERS):
        cancel(install.engine, _jobs_of(study.id, Kind(action)))
        install.start(Kind(action), study_id=study.id)
    elif action in ("open", "close"):
        records.set_open(install.engine, study.id, action == "open")
        install.changed(f"{'Opened' if action == 'open' else 'Closed'} study {study.id}.")
    elif action == "delete":
        records.delete_study(install.engine, study.id)
        install.changed(f"Deleted study {study.id}, {study.design.title}, with its responses.")
        return redirect(url_for(".page"), 303)
    return redirect(url_for(".results" if action == Kind.SOLVERS else ".one", study_id=study.id), 303)


@blueprint.get("/studies/<id:study_id>/results")
def results(study_id: int) -> str:
    study = _study(study_id)
    recipes = [
        None,
        *(records.saved_recipe_of(install.engine, condition) for condition in study.design.conditions),
    ]
    is_draft = study.stage == Stage.DRAFT
    with install.engine.connect() as connection:
        found = analyse(connection, study)
        return render_template(
            "admin/study_results.html",
            study=study,
            results=found,
            recipes=recipes,
            statuses=count_statuses(connection, study),
            exclusions=count_exclusions(connection, study),
            files=FILES,
            job=find_job(connection, _jobs_of(study_id, Kind.STIMULI if is_draft else Kind.SOLVERS)),
            generators=running_generators(connection),
            **_charts(study, found),
        )


@blueprint.get("/studies/<id:study_id>/qr.svg")
def qr(study_id: int) -> Response:
    """The page gives the link, since only the browser knows the prefix that a proxy adds."""
    path = f"study/{_study(study_id).slug}"
    link = request.args.get("link", request.host_url + path)
    if not link.endswith(path) or len(link.encode()) > _LONGEST_LINK:
        abort(400, "That is not this study's link.")
    qr_code(link).save(svg := io.BytesIO(), kind="svg", light="#fff", omitsize=True)
    return Response(svg.getvalue(), mimetype="image/svg+xml")


@blueprint.get("/studies/<id:study_id>/files/<name>")
def download(study_id: int, name: str) -> Response:
    study, engine, write = _study(study_id), install.engine, FILES.get(name) or abort(404)

    def stream() -> Iterator[bytes]:
        with engine.connect() as connection:
            yield from write(connection, study)

    headers = {"Content-Disposition": f"attachment; filename=study-{study_id}-{name}"}
    return Response(
        stream(), headers=headers, mimetype="text/csv" if name.endswith("csv") else "application/json"
    )


@blueprint.get("/studies/<id:study_id>/stimuli/<id:source>/<id:condition>")
def stimulus(study_id: int, source: int, condition: int) -> Response:
    with install.engine.connect() as connection:
        picture = connection.scalar(
            select(stimuli.c.picture).filter_by(study_id=study_id, source=source, condition=condition)
        )
    lossless = _study(study_id).design.matched_on == "fooling"
    return Response(picture or abort(404), mimetype="image/png" if lossless else "image/jpeg")


def _study(study_id: int) -> Study:
    with install.engine.connect() as connection:
        return records.find_study(connection, studies.c.id == study_id) or abort(404)


def _jobs_of(study_id: int, kind: Kind) -> ColumnElement[bool]:
    return and_(jobs.c.kind == kind, jobs.c.order["study_id"].as_integer() == study_id)


def _schemas(design: Design) -> dict[str, dict[str, Any]]:
    """The form's fields. The retired corpus is a choice only for a design that already names it."""
    schemas = schemas_of(Design)
    offered = [name for name in schemas["corpus"]["enum"] if name != RETIRED_CORPUS or name == design.corpus]
    return schemas | {"corpus": schemas["corpus"] | {"enum": offered}}


def _form_values(design: Design) -> dict[str, Any]:
    chosen = {records.saved_recipe_of(install.engine, condition).id for condition in design.conditions}
    return dict(msgspec.to_builtins(design), conditions=chosen)


def _posted_design(before: Design) -> Design:
    """A condition that stays keeps its name and its turn, so that saving other fields discards no stimuli."""
    ticked = {
        saved.id: saved
        for saved in list_recipes(install.engine)
        if saved.id in request.form.getlist("conditions", int)
    }
    recipe_ids = {each.name: records.saved_recipe_of(install.engine, each).id for each in before.conditions}
    conditions = [each for each in before.conditions if recipe_ids[each.name] in ticked]
    conditions += [
        Condition(str(saved), saved.recipe)
        for saved in ticked.values()
        if saved.id not in recipe_ids.values()
    ]
    return converted(
        posted_settings(schemas_of(Design)) | {"conditions": msgspec.to_builtins(conditions)}, Design
    )


def _charts(study: Study, found: Results) -> dict[str, Any]:
    shares = [
        Series(name, [round(100 * share) for share in row])
        for name, row in zip(study.design.names, found.answered_within, strict=True)
    ]
    points = [
        Series(
            c.name, [[round(100 * rate.value, 1), round(c.seconds.value, 2), round(100 * c.accuracy.value)]]
        )
        for c, rate in zip(found.conditions, study.solver_rates or [], strict=False)
        if c.seconds and c.accuracy
    ]
    trade_off = chart("scatter", "Best solver's passes, %", "People's median seconds", points)
    return {
        "distribution": chart("line", "Seconds", "Right answers so far, %", shares, found.bins),
        "trade_off": points and trade_off | {"note": "% right"},
    }
