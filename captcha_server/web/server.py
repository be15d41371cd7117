"""gunicorn, as `serve` runs it and as deploy/gunicorn.conf.py does."""

import gc
import resource
import sys
from typing import Any

import gevent
from gunicorn.app.base import BaseApplication
lazy from flask import Flask

from captcha_server.logs import configure_logs
from captcha_server.settings import Settings
lazy from captcha_server.web.app import create_app

_CONNECTIONS = 10_000
_OPEN_FILES = _CONNECTIONS + 240


def gunicorn_options(settings: Settings) -> dict[str, Any]:
    def prepare(_: object) -> None:
        configure_logs(settings.log_format)
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(_OPEN_FILES, hard)), hard))

    def tune(_: object) -> None:
        gc.freeze()  # Collections then skip all that has been imported.
        # A request gives up the GIL many times. If a thread is computing, it waits this long each time.
        sys.setswitchinterval(0.0001)

    def let_others_run(worker: object, request: object) -> None:
        gevent.sleep()  # Or a client that pipelines its requests would keep the worker to itself.

    return {
        "worker_class": "gevent",  # A slow or idle client then holds a socket, and no thread.
        "worker_connections": _CONNECTIONS,
        "keepalive": 65,  # Longer than the proxies in deploy/ keep an idle connection, so they close it.
        "timeout": 90,
        "graceful_timeout": 3,
        "forwarded_allow_ips": "",
        "control_socket_disable": True,
        "loglevel": "error",
        "post_request": let_others_run,
        "on_starting": prepare,
        "post_worker_init": tune,
    }


class Gunicorn(BaseApplication):  # type: ignore[misc]
    def __init__(self, settings: Settings, listener_fd: int, workers: int) -> None:
        self._settings = settings
        self._options = gunicorn_options(settings) | {"bind": f"fd://{listener_fd}", "workers": workers}
        super().__init__()

    def load_config(self) -> None:
        for name, value in self._options.items():
            self.cfg.set(name, value)

    def load(self) -> Flask:
        return create_app(self._settings)
