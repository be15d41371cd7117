"""Browsing and editing the corpus."""

from contextlib import nullcontext
from typing import Any

from flask import Blueprint, abort, redirect, render_template, request, url_for
from sqlalchemy import ColumnElement, Row, Select, func, select
from werkzeug import Response

from captcha_server.corpus import editing
from captcha_server.corpus.browsing import category_rows, look_alikes_of, near_duplicates, pictures_where
from captcha_server.corpus.categories import in_corpus, translate_category
from captcha_server.corpus.names import checked_names, is_code
from captcha_server.corpus.readiness import shortage
from captcha_server.db.schema import Corpus, categories, jobs, source_pictures, sources
from captcha_server.errors import CaptchaError
from captcha_server.operations.corpus_status import Loss, UnconfirmedError, corpus_status, watching
from captcha_server.tasks.jobs import Kind, find_job
from captcha_server.tasks.presence import running_generators
from captcha_server.web.admin.formats import counted
from captcha_server.web.admin.forms import field, paged, refuse_if_changed, refused_on, row_id
from captcha_server.web.install import install

blueprint = Blueprint("corpus", __name__)
_PICTURES_A_PAGE = 96


@blueprint.get("/corpus")
def page() -> str:
    with install.engine.connect() as connection:
        listed = {corpus: category_rows(connection, corpus) for corpus in Corpus}
        status, lack = corpus_status(connection, install.settings), shortage(connection)
    codes = [row.name for row in listed[Corpus.OWN] if is_code(row.name)]
    return render_template("admin/corpus.html", listed=listed, status=status, shortage=lack, codes=codes)


@blueprint.get("/pictures/<id:source_id>.png")
def picture(source_id: int) -> Response:
    with install.engine.connect() as connection:
        png = connection.scalar(select(source_pictures.c.png).where(source_pictures.c.source_id == source_id))
    return Response(
        png or abort(404), mimetype="image/png", headers={"Cache-Control": "private, max-age=3600"}
    )


@blueprint.get("/corpus/<id:category_id>")
def category(category_id: int) -> str:
    with install.engine.connect() as connection:
        alike = look_alikes_of(connection, category_id)
        status = corpus_status(connection, install.settings).categories.get(category_id)
    query = pictures_where(sources.c.category_id == category_id).order_by(sources.c.name, sources.c.id)
    row = _category(category_id)
    return _pictures("category", query, category=row, alike=alike, status=status, translations=_lines(row))


@blueprint.get("/corpus/unsorted")
def unsorted() -> str:
    with install.engine.connect() as connection:
        job, generators = find_job(connection, jobs.c.kind == Kind.SUGGEST), running_generators(connection)
        confident = connection.scalar(select(func.count()).where(_is_confident()))
    query = pictures_where(in_corpus(Corpus.UNSORTED)).order_by(
        categories.c.key == "", "category", sources.c.confidence.desc(), sources.c.id
    )
    return _pictures(
        "unsorted", query, job=job, generators=generators, confident=confident, least=editing.SAFE_CONFIDENCE
    )


@blueprint.get("/corpus/duplicates")
def duplicates() -> str:
    return _pictures("duplicates", near_duplicates())


@blueprint.get("/corpus/missed")
def missed() -> str:
    query = pictures_where(in_corpus(Corpus.OWN), sources.c.misses > 0)
    return _pictures("missed", query.order_by(sources.c.misses.desc(), sources.c.id))


@blueprint.post("/corpus/<id:category_id>")
@refused_on(category)
def change_category(category_id: int) -> Response:
    row, engine, action = _category(category_id), install.engine, request.form.get("action")
    if row.corpus != Corpus.OWN and action != "delete":
        abort(400, "Only your own categories can be changed.")
    if action == "rename":
        refuse_if_changed({"name": row.name})
        with field("name") as name:
            editing.rename_category(engine, category_id, name)
        install.changed(f"Renamed the category {row.name} to {name}.")
    elif action == "merge":
        into = _category(request.form.get("into", 0, row_id))
        with field("into"):
            editing.merge_category(
                engine, category_id, into.id, _watch(f"Merge {row.name} into {into.name}?")
            )
        install.changed(f"Merged the category {row.name} into {into.name}.")
        return redirect(url_for(".category", category_id=into.id), 303)
    elif action == "translate":
        refuse_if_changed({"translations": _lines(row)})
        with field("translations") as text:
            translate_category(engine, row.name, _translations(text), replace=True)
        install.changed(f"Changed the translations of {row.name}.")
    elif action == "look-alikes":
        with engine.connect() as connection:
            refuse_if_changed({"alike": look_alikes_of(connection, category_id)})
        watch = _watch(f"Change the look-alikes of {row.name}?", always=False)
        editing.mark_look_alikes(engine, category_id, request.form.getlist("alike", row_id), watch)
        install.changed(f"Changed the look-alikes of {row.name}.")
    elif action == "delete-category":
        watch = _watch(f"Delete the category {row.name} and all its pictures?")
        removed = editing.remove_where(engine, sources.c.category_id == category_id, watch)
        install.changed(f"Deleted the category {row.name} and its {counted(removed, 'picture')}.")
    else:
        _change_pictures(f" of {row.name}")
    with engine.connect() as connection:
        left = connection.scalar(select(sources.c.id).where(sources.c.category_id == category_id).limit(1))
    return _back(".category", category_id=category_id) if left else redirect(url_for(".page"), 303)


@blueprint.post("/corpus/unsorted")
@refused_on(unsorted)
def change_unsorted() -> Response:
    if request.form.get("action") == "suggest":
        with field("categories") as text:
            install.start(Kind.SUGGEST, names=checked_names(text))
        install.changed("Asked SigLIP to suggest categories.", announce=False)
    elif request.form.get("action") == "confirm-confident":
        count = editing.confirm_suggestions(install.engine, _is_confident())
        install.changed(f"Confirmed the category of {counted(count, 'picture')}.")
    else:
        _change_pictures()
    return _back(".unsorted")


@blueprint.post("/corpus/<any(duplicates, missed):listing>")
@refused_on(lambda listing: duplicates() if listing == "duplicates" else missed())
def change_listed(listing: str) -> Response:
    _change_pictures()
    return _back(f".{listing}")


@blueprint.errorhandler(UnconfirmedError)
def _ask_first(error: UnconfirmedError) -> tuple[str, int]:
    question, loss = error.args
    return render_template("admin/corpus_confirm.html", question=question, loss=loss), 409


def _change_pictures(whose: str = "") -> None:
    engine, action = install.engine, request.form.get("action")
    if not (ids := request.form.getlist("picture", row_id)[:_PICTURES_A_PAGE]):
        raise CaptchaError("Select some pictures first.")
    chosen, these = sources.c.id.in_(ids), counted(len(ids), "picture") + whose
    if action == "move":
        watch = _watch(f"Relabel {these} as {request.form.get('to')}?", always=False)
        with field("to") as name, editing.editing(engine, watch) as connection:
            count, text = editing.relabel(connection, chosen, name), f"Relabelled {{}} as {name}."
    elif action == "confirm":
        count, text = editing.confirm_suggestions(engine, chosen), "Confirmed the category of {}."
    elif action == "restore":
        count, text = editing.restore_where(engine, chosen), "Kept {} in service."
    elif action == "study":
        watch = _watch(f"Keep {these} for studies? No site can ever show them again.")
        count, text = editing.set_aside_for_studies(engine, chosen, watch), "Set {} aside for studies."
    elif action == "delete":
        count, text = editing.remove_where(engine, chosen, _watch(f"Delete {these}?")), "Deleted {}."
    else:
        abort(400)
    install.changed(text.replace("{}", counted(count, "picture") + whose, 1))


def _is_confident() -> ColumnElement[bool]:
    named = select(categories.c.id).where(categories.c.corpus == Corpus.UNSORTED, categories.c.key != "")
    return (sources.c.confidence >= editing.SAFE_CONFIDENCE) & sources.c.category_id.in_(named)


def _watch(question: str, *, always: bool = True) -> editing.Watch:
    """Have an edit confirmed first: always, or else only if visitors would lose a question."""

    def check(loss: Loss) -> None:
        if always or loss.questions:
            raise UnconfirmedError(question, loss)

    return nullcontext if "confirmed" in request.form else watching(check)


def _pictures(template: str, query: Select[*tuple[Any, ...]], **values: Any) -> str:
    with install.engine.connect() as connection:
        own, listed = category_rows(connection, Corpus.OWN), paged(connection, query, _PICTURES_A_PAGE)
    return render_template(f"admin/{template}.html", page=listed, own=own, **values)


def _category(category_id: int) -> Row[*tuple[Any, ...]]:
    query = select(categories).where(categories.c.id == category_id, categories.c.corpus.in_(Corpus))
    with install.engine.connect() as connection:
        return connection.execute(query).first() or abort(404)


def _lines(category: Row[*tuple[Any, ...]]) -> str:
    return "\n".join(f"{language}={name}" for language, name in category.translations.items())


def _translations(text: str) -> dict[str, str]:
    lines = [line.partition("=") for line in text.splitlines() if line.strip()]
    if stray := [language for language, equals, _ in lines if not equals]:
        raise CaptchaError(f"{stray[0]!r} is not LANGUAGE=NAME, as in de=Hund.")
    return {language: name for language, _, name in lines}


def _back(endpoint: str, **values: Any) -> Response:
    return redirect(url_for(endpoint, page=request.args.get("page", type=int), **values), 303)
