"""Pictures, archives and labels that arrive through the browser. Picture libraries load on first use."""

import tempfile
from pathlib import Path, PurePosixPath
from typing import Any

from flask import Blueprint, flash, redirect, request, url_for
from werkzeug import Response
from werkzeug.datastructures import FileStorage

from captcha_server.corpus.entries import TOO_LARGE, Entry, is_hidden
from captcha_server.errors import CaptchaError
from captcha_server.web.admin.corpus import unsorted
from captcha_server.web.admin.forms import field, refused_on
from captcha_server.web.api import json_body
from captcha_server.web.install import install
lazy from captcha_server.corpus.importing import UNSORTED, ImportReport, import_corpus, import_entries, settle
lazy from captcha_server.corpus.labelling import import_labels
lazy from captcha_server.corpus.layout import category_folders

blueprint = Blueprint("uploads", __name__)
MOST_BYTES = {
    "uploads.pictures": 2**27,
    "uploads.archive": 2**32,
    "uploads.layout": 2**25,
    "uploads.labels": 2**25,
}
_SKIPS_SHOWN = 5


@blueprint.post("/corpus/layout")
def layout() -> list[str | None]:
    """The category of each path, "" for none, or null to leave the file out. That takes all paths at once."""
    paths = [PurePosixPath(path) for path in json_body(list[str])]
    folders = category_folders([path for path in paths if not is_hidden(path)])
    return [folders[path] or "" if path in folders else None for path in paths]


@blueprint.post("/corpus/pictures")
def pictures() -> dict[str, Any]:
    labelled = zip(request.files.getlist("file"), request.form.getlist("category"), strict=False)
    entries = [(_entry(file), category or UNSORTED) for file, category in labelled]
    # The page sends only the names of files past the limit. No label of theirs may go to another picture.
    entries += [
        (Entry(PurePosixPath(path), fault=TOO_LARGE), UNSORTED) for path in request.form.getlist("too_large")
    ]
    report = import_entries(install.engine, entries)
    if "more" not in request.form:
        settle(install.engine)
    return _reply(report)


@blueprint.post("/corpus/archive")
def archive() -> dict[str, Any]:
    file, category = request.files["file"], request.form.get("category")
    with tempfile.TemporaryDirectory() as folder:
        file.save(path := Path(folder, "upload"))
        try:
            report = import_corpus(install.engine, path, category or None, loose_to_unsorted=True)
        except CaptchaError as error:
            report = ImportReport(skipped=[(file.filename or "", str(error).replace(str(path), "It"))])
    return _reply(report)


@blueprint.post("/corpus/labels")
@refused_on(unsorted)
def labels() -> Response:
    with field("labels"):
        report = import_labels(install.engine, request.files["labels"].read())
    install.changed(f"Labelled {report.labelled} from a CSV file, and skipped {report.skipped_count}.")
    for name, reason in report.skipped[:_SKIPS_SHOWN]:
        flash(f"Skipped {name[:80]}: {reason}.", "warning")
    return redirect(url_for("admin.corpus.unsorted"), 303)


def _entry(file: FileStorage) -> Entry:
    return Entry(PurePosixPath(file.filename or "picture"), lambda: file.stream)


def _reply(report: ImportReport) -> dict[str, Any]:
    if report.added:
        install.changed(f"Uploaded pictures: {report.added} added.", announce=False)
    return {"added": report.added, "already_present": report.already_present, "skipped": report.skipped}
