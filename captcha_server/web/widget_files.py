"""The widget's scripts and its frame.

A vendor's script must define its global before its tag's load event, so the loader cannot import anything.
Its modules are joined here instead, as are the frame's, which also saves the visitor requests and bytes.
"""

import re
from functools import cache
from pathlib import Path

import rjsmin
from flask import Blueprint, Response, current_app, request

from captcha_server.resources import STATIC
from captcha_server.web.protocols import PROTOCOLS

_IMPORT = re.compile(r'^import \{[^}]*\} from "(.+)";\n', re.MULTILINE)
_EXPORT_OR_INDENT = re.compile(r"^(export | +)", re.MULTILINE)

blueprint = Blueprint("widget_files", __name__)


def _modules(entry: Path) -> list[Path]:
    """A module, after all that it imports."""
    imported = [(entry.parent / name).resolve() for name in _IMPORT.findall(entry.read_text("utf-8"))]
    return list(dict.fromkeys([*(module for file in imported for module in _modules(file)), entry]))


@cache
def _joined(entry: str) -> str:
    """The modules in one scope, so no two may declare one name. Comments and spaces are left out."""
    source = "".join(module.read_text("utf-8") for module in _modules(STATIC / entry))
    return str(rjsmin.jsmin(_EXPORT_OR_INDENT.sub("", _IMPORT.sub("", source))))


def _script(source: str) -> Response:
    reply = Response(source, mimetype="text/javascript")
    reply.cache_control.no_cache = True
    reply.add_etag()
    reply.make_conditional(request)
    return reply


def loader() -> Response:
    return _script(f'(() => {{\n"use strict";\n{_joined("api.js")}}})();\n')


for _protocol in PROTOCOLS.values():
    blueprint.add_url_rule(_protocol.script, view_func=loader)


@blueprint.get("/widget/<any(frame, work):name>.js")
def frame_script(name: str) -> Response:
    return _script(_joined(f"{name}.js"))


@blueprint.get("/widget/frame")
def frame() -> Response:
    return current_app.send_static_file("frame.html")


@blueprint.after_request
def _allow_isolated_pages(reply: Response) -> Response:
    """A page with a Cross-Origin-Embedder-Policy loads only files that consent, and frames with one too."""
    reply.headers["Cross-Origin-Resource-Policy"] = "cross-origin"
    reply.headers["Cross-Origin-Embedder-Policy"] = "require-corp"
    return reply
