"""Pictures, archives and labels that arrive through the browser. Picture libraries load on first use."""

import secrets
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec
from flask import Blueprint, abort, flash, redirect, request, url_for
from werkzeug import Response
from werkzeug.datastructures import FileStorage

from captcha_server.corpus.ambiguity import AmbiguousError
from captcha_server.corpus.entries import TOO_LARGE, Entry, is_hidden, open_entries
from captcha_server.corpus.labelling import import_labels
from captcha_server.corpus.layout import level_choices
from captcha_server.errors import CaptchaError
from captcha_server.web.admin.corpus import unsorted
from captcha_server.web.admin.forms import field, refused_on
from captcha_server.web.api import json_body
from captcha_server.web.event_loop import in_thread
from captcha_server.web.install import install
lazy from captcha_server.corpus.importing import store_decoded
lazy from captcha_server.corpus.reading import (
    LARGE_IMPORT,
    UNSORTED,
    Decoder,
    Placed,
    count_categories,
    place,
)

blueprint = Blueprint("uploads", __name__)
MOST_BYTES = {
    "uploads.pictures": 2**27,
    "uploads.archive": 2**32,
    "uploads.layout": 2**25,
    "uploads.labels": 2**25,
}
_SKIPS_SHOWN = 5
_SECONDS_KEPT = 24 * 3600

Reply = dict[str, Any]
"""What upload.js is told: a `question` to ask, the categories `found` to confirm, or what was imported."""


class _Listing(msgspec.Struct):
    paths: list[str]
    category: str = ""
    level: int | None = None


@blueprint.post("/corpus/layout")
def layout() -> Reply:
    """Give each path its category, "" for none, or null to leave the file out. It needs all the paths."""
    listing = json_body(_Listing)
    entries = [Entry(PurePosixPath(path)) for path in listing.paths]
    visible = [entry for entry in entries if not is_hidden(entry.path)]
    try:
        files = in_thread(lambda: place(visible, listing.category, listing.level, UNSORTED))
    except AmbiguousError as error:
        return _question(error)
    named = {file.entry.path: file.category and file.category.replace(UNSORTED, "") for file in files}
    return {"categories": [named.get(entry.path) for entry in entries]} | _found(files, listing.category)


@blueprint.post("/corpus/pictures")
def pictures() -> Reply:
    labelled = zip(request.files.getlist("file"), request.form.getlist("category"), strict=False)
    files = [Placed(_entry(file), category or UNSORTED) for file, category in labelled]
    # The page sends only the names of files past the limit. No label of theirs may go to another picture.
    for path in request.form.getlist("too_large"):
        files.append(Placed(Entry(PurePosixPath(path), fault=TOO_LARGE), UNSORTED))
    return _import(files)


@blueprint.post("/corpus/archive")
def archive() -> Reply:
    """Import an archive, unless there is something to ask first. It is then `kept` for the answer."""
    form, path = request.form, _uploaded_archive()
    category, encoding = form.get("category", ""), form.get("encoding")
    level, reply = form.get("level", type=int), Reply()
    try:
        if "cancelled" in form:
            return reply
        with ExitStack() as stack:
            entries = in_thread(lambda: stack.enter_context(open_entries(path, encoding)))
            files = in_thread(lambda: place(entries, category, level, UNSORTED))
            if "confirmed" in form or not (reply := _found(files, category)):
                return _import(files)
    except AmbiguousError as error:
        reply = _question(error)
    except CaptchaError as error:
        name = request.files["file"].filename if "file" in request.files else form.get("name")
        return {"added": 0, "skipped_count": 1, "skipped": [(name, str(error).replace(str(path), "It"))]}
    finally:
        if not reply:
            path.unlink(missing_ok=True)
    return reply | {"kept": path.name}


@blueprint.post("/corpus/labels")
@refused_on(unsorted)
def labels() -> Response:
    data, form = request.files["labels"].read(), request.form
    with field("labels"):
        report = import_labels(install.engine, data, form.get("encoding"), form.get("column"))
    install.changed(f"Labelled {report.labelled} from a CSV file, and skipped {report.skipped_count}.")
    for name, reason in report.skipped[:_SKIPS_SHOWN]:
        flash(f"Skipped {name[:80]}: {reason}.", "warning")
    return redirect(url_for("admin.corpus.unsorted"), 303)


def _uploaded_archive() -> Path:
    """Save the request's archive, or find the one that an earlier request left on this machine."""
    folder = install.settings.data_dir / "uploads"
    folder.mkdir(mode=0o700, exist_ok=True)
    if "file" not in request.files:
        return next((path for path in folder.iterdir() if path.name == request.form["kept"]), None) or abort(
            410
        )
    for path in folder.iterdir():
        if path.stat().st_mtime < time.time() - _SECONDS_KEPT:
            path.unlink(missing_ok=True)
    file, path = request.files["file"], folder / secrets.token_hex()
    in_thread(lambda: file.save(path))
    return path


def _entry(file: FileStorage) -> Entry:
    return Entry(PurePosixPath(file.filename or "picture"), lambda: file.stream)


def _question(error: AmbiguousError) -> Reply:
    return {"question": {"name": error.name, "text": str(error), "choices": list(error.choices.items())}}


def _found(files: Sequence[Placed], category: str) -> Reply:
    """Describe a large import whose categories come from its folders. Any other needs no confirming."""
    found = [file for file in files if file.is_picture]
    if category or len(found) < LARGE_IMPORT:
        return {}
    return {
        "found": list(count_categories(found).items()),
        "unsorted": sum(file.category == UNSORTED for file in found),
        "levels": list(level_choices([file.entry.path for file in found]).items()),
    }


def _import(files: Sequence[Placed]) -> Reply:
    with Decoder(files, offload=in_thread) as decoder:
        report = store_decoded(install.engine, decoder, more_to_come="more" in request.form)
    if report.added:
        install.changed(f"Uploaded pictures: {report.added} added.", announce=False)
    return {
        "added": report.added,
        "already_present": report.already_present,
        "skipped_count": len(report.skipped),
        "skipped": report.skips_in_brief(),
    }
