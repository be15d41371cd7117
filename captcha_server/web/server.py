from typing import Any

from flask import Flask
from gunicorn.app.base import BaseApplication

from captcha_server.settings import Settings
from captcha_server.web.app import create_app


class Gunicorn(BaseApplication):  # type: ignore[misc]
    def __init__(self, settings: Settings, listener_fd: int, workers: int) -> None:
        self._settings = settings
        self._options: dict[str, Any] = {
            "bind": f"fd://{listener_fd}",
            "workers": workers,
            # Browsers open spare connections and leave them idle, which would block a sync worker.
            "worker_class": "gthread",
            "threads": 4,
            "graceful_timeout": 5,
            "forwarded_allow_ips": "",
            "control_socket_disable": True,
            "loglevel": "error",  # Its warnings quote visitors' addresses and request lines.
        }
        super().__init__()

    def load_config(self) -> None:
        for name, value in self._options.items():
            self.cfg.set(name, value)

    def load(self) -> Flask:
        return create_app(self._settings)
