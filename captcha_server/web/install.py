"""What the views act on."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

from flask import current_app, flash, g, request
from sqlalchemy import Engine
from werkzeug.local import LocalProxy

from captcha_server.challenges.flow import ChallengeFlow
from captcha_server.challenges.visitors import Client, client_at
from captcha_server.operations.accounts import log_change
from captcha_server.settings import Settings
from captcha_server.tasks.jobs import Kind, submit
from captcha_server.tasks.queue import Queue


@dataclass(frozen=True)
class Install:
    engine: Engine
    settings: Settings
    flow: ChallengeFlow
    client_secret: str

    def client(self) -> Client:
        """The client that sent this request."""
        return client_at(self.client_secret, request.remote_addr or "")

    @cached_property
    def queue(self) -> Queue:
        return Queue(self.engine, self.settings)

    def start(self, kind: Kind, **order: Any) -> int:
        job_id = submit(self.engine, kind, order)
        self.queue.wake()
        return job_id

    def changed(self, text: str, *, announce: bool = True) -> None:
        """Log a change, tell its author, and have the generator look at what follows from it."""
        log_change(self.engine, g.user, text)
        if announce:
            flash(text)
        self.queue.wake()


install = cast(Install, LocalProxy(lambda: current_app.extensions["install"]))
