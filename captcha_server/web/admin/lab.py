"""The tuning lab. Its form follows from the attack table, and its previews are jobs."""

from typing import Any

import msgspec
from flask import Blueprint, abort, redirect, render_template, request, url_for
from werkzeug import Response

from captcha_server.audit.records import latest_audits
from captcha_server.db.schema import jobs
from captcha_server.pool.recipe_book import active_recipe, list_recipes, save_recipe
from captcha_server.recipes import PRESETS, Recipe, settings_of, vary
from captcha_server.recipes.variation import flattened
from captcha_server.tasks.jobs import URGENT, Kind, cancel, find_job
from captcha_server.tasks.presence import running_generators
from captcha_server.web.admin.audits import chosen_supply
from captcha_server.web.admin.formats import Series, chart
from captcha_server.web.admin.forms import field, posted_settings, refused_on, row_id
from captcha_server.web.install import install

blueprint = Blueprint("lab", __name__)


@blueprint.get("/lab")
def page() -> str:
    with install.engine.connect() as connection:
        job = find_job(
            connection, (jobs.c.id == request.args.get("job", 0, row_id)) & jobs.c.kind.in_(URGENT)
        )
        reports, generators = (
            [audit.report for audit in latest_audits(connection)],
            running_generators(connection),
        )
    recipe = _starting_point(job.order["recipe"] if job else None)
    plots = [
        chart(
            "scatter",
            label,
            "Best solver's passes, %",
            [
                Series(
                    f"{r.recipe}, {r.corpus}",
                    [[round(getattr(r, name), 1), round(100 * r.strongest.rate.value, 1)]],
                )
                for r in reports
            ],
        )
        for name, label in (("clarity", "Clarity, dB"), ("colour_noise", "Colour noise"))
    ]
    return render_template(
        "admin/lab.html",
        job=job,
        supply=chosen_supply(job.order.get("supply") if job else None),
        attacks=list(PRESETS),
        attack=request.values.get("attack") or _attack_of(recipe),
        schemas=settings_of(recipe),
        own=recipe.attack.__struct_fields__,
        values=flattened(recipe),
        generators=generators,
        plots=plots if reports else [],
        curves=_curves(job.result["rows"]) if job and job.kind == Kind.SWEEP and job.result else [],
    )


@blueprint.post("/lab")
@refused_on(page)
def run() -> Response:
    preset, action = _starting_point(None), request.form.get("action", Kind.PREVIEW)
    recipe = vary(preset, posted_settings(settings_of(preset)))
    if action == "save":
        with field("name") as name:
            saved = save_recipe(install.engine, name.strip(), recipe)
        install.changed(f"Saved recipe {saved}.")
        return redirect(url_for("admin.recipes.one", recipe_id=saved.id), 303)
    turn = request.form.get("turn", 0, row_id) + (action == "other")
    cancel(install.engine, jobs.c.id == request.form.get("job", 0, row_id))  # Nobody is watching it any more.
    kind = Kind(action) if action in URGENT else Kind.PREVIEW
    job_id = install.start(kind, recipe=msgspec.to_builtins(recipe), turn=turn, supply=chosen_supply().corpus)
    return redirect(url_for(".page", job=job_id), 303)


@blueprint.post("/jobs/<id:job_id>/cancel")
def cancel_job(job_id: int) -> Response:
    cancel(install.engine, jobs.c.id == job_id)
    with install.engine.connect() as connection:
        job = find_job(connection, jobs.c.id == job_id) or abort(404)
    pages = {Kind.AUDIT: url_for("admin.audits.page"), Kind.SUGGEST: url_for("admin.corpus.unsorted")}
    if "study_id" in job.order:
        return redirect(url_for("admin.studies.one", study_id=job.order["study_id"]), 303)
    return redirect(pages.get(Kind(job.kind), url_for(".page", job=job_id)), 303)


def _starting_point(of_job: dict[str, Any] | None) -> Recipe:
    if "attack" in request.values:
        return PRESETS.get(request.values["attack"]) or abort(404, "There is no such attack.")
    if of_job:
        return msgspec.convert(of_job, Recipe)
    saved = (
        saved for saved in list_recipes(install.engine) if saved.id == request.args.get("recipe", type=int)
    )
    return next(saved, active_recipe(install.engine)).recipe


def _attack_of(recipe: Recipe) -> str:
    """The preset that it is nearest to, of those with its attack."""
    alike = [name for name, preset in PRESETS.items() if type(preset.attack) is type(recipe.attack)]
    return max(alike, key=lambda name: PRESETS[name].space == recipe.space)


def _curves(rows: list[dict[str, Any]]) -> list[tuple[str, dict[str, Any]]]:
    def curve(name: str, label: str) -> dict[str, Any]:
        values = [None if row[name] is None else round(row[name], 2) for row in rows]
        return chart("line", "Alpha", label, [Series(label, values)], [row["alpha"] for row in rows])

    return [
        ("Least noise that fools one network (paper 1's curve)", curve("least_l2", "L2")),
        ("This recipe's noise", curve("l2", "L2")),
        ("This recipe's colour noise", curve("colour_noise", "Levels")),
        ("Unseen models, from truth (1) to decoy (-1)", curve("lean", "Lean")),
    ]
