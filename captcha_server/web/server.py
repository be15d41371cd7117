"""gunicorn, as `serve` runs it and as deploy/gunicorn.conf.py does."""

import gc
import resource
from typing import Any

from gunicorn.app.base import BaseApplication

from captcha_server.logs import configure_logs
from captcha_server.settings import Settings
from captcha_server.web.front import Front, create_front

_SOCKETS = 10_240


def gunicorn_options(settings: Settings) -> dict[str, Any]:
    def prepare(_: object) -> None:
        configure_logs(settings.log_format)
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(_SOCKETS, hard)), hard))

    return {
        "worker_class": "asgi",
        "asgi_lifespan": "off",
        "asgi_disconnect_grace_period": 0,  # Or every closed connection's memory is kept for seconds.
        "keepalive": 65,  # Longer than the proxies in deploy/ keep an idle connection, so they close it.
        "timeout": 90,  # A request can wait 30 seconds for SQLite.
        "graceful_timeout": 3,
        "forwarded_allow_ips": "",
        "control_socket_disable": True,
        "loglevel": "error",
        "on_starting": prepare,
        "post_worker_init": lambda _: gc.freeze(),  # Collections then skip all that has been imported.
    }


class Gunicorn(BaseApplication):  # type: ignore[misc]
    def __init__(self, settings: Settings, listener_fd: int, workers: int) -> None:
        self._settings = settings
        self._options = gunicorn_options(settings) | {"bind": f"fd://{listener_fd}", "workers": workers}
        super().__init__()

    def load_config(self) -> None:
        for name, value in self._options.items():
            self.cfg.set(name, value)

    def load(self) -> Front:
        return create_front(self._settings)
