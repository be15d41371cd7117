"""One log for every process, on standard error, that holds nothing of a visitor's."""

import logging
import re

lazy from pythonjsonlogger.msgspec import MsgspecFormatter

_SECONDS_BETWEEN_REPEATS = 10
_MESSAGES_REMEMBERED = 100


class Discretion(logging.Filter):
    """Cuts query strings, which can hold a secret, and keeps an outage from logging once a request."""

    def __init__(self) -> None:
        super().__init__()
        self._logged_at: dict[str, float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        message = re.sub(r"(/\S*)\?\S+", r"\1", record.getMessage())
        record.msg, record.args = message, ()
        if record.levelno < logging.WARNING:
            return True
        if record.created - self._logged_at.get(message, 0) < _SECONDS_BETWEEN_REPEATS:
            return False
        if len(self._logged_at) > _MESSAGES_REMEMBERED:
            self._logged_at.clear()
        self._logged_at[message] = record.created
        return True


def configure_logs(log_format: str = "text") -> None:
    handler = logging.StreamHandler()
    handler.addFilter(Discretion())
    if log_format == "json":
        names = {"levelname": "level", "name": "logger"}
        handler.setFormatter(
            MsgspecFormatter([*names, "process", "message"], rename_fields=names, timestamp="time")
        )
    else:
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    logging.basicConfig(handlers=[handler], force=log_format == "json")
    logging.captureWarnings(True)
    logging.getLogger("captcha_server").setLevel(logging.INFO)
    gunicorn = logging.getLogger("gunicorn.error")
    gunicorn.setLevel(logging.ERROR)  # Its warnings quote visitors' addresses and request lines.
    gunicorn.handlers, gunicorn.propagate = [], True
