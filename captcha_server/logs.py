"""One log for every process, on standard error, that holds no secret and nothing of a visitor's."""

import logging
import re
import sys
import threading
from typing import Any

lazy from pythonjsonlogger.msgspec import MsgspecFormatter

from captcha_server.redaction import redact

_SECONDS_BETWEEN_REPEATS = 10
_MESSAGES_REMEMBERED = 100


class RedactedRecord(logging.LogRecord):
    """A record with no secret in its message or traceback, even for a library's own handler."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        if self.exc_info:
            self.exc_text, self.exc_info = redact(logging.Formatter().formatException(self.exc_info)), None

    def getMessage(self) -> str:
        return redact(super().getMessage())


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
        message += record.exc_text or ""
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
    logging.setLogRecordFactory(RedactedRecord)
    logging.captureWarnings(True)
    sys.excepthook = _log_crash
    threading.excepthook = lambda crash: _log_crash(crash.exc_type, crash.exc_value)
    logging.getLogger("captcha_server").setLevel(logging.INFO)
    gunicorn = logging.getLogger("gunicorn.error")
    gunicorn.setLevel(logging.ERROR)  # Its warnings quote visitors' addresses and request lines.
    gunicorn.handlers, gunicorn.propagate = [], True


def _log_crash(kind: type[BaseException], error: BaseException | None, _: object = None) -> None:
    if kind is not SystemExit:
        logging.getLogger(__name__).critical("An unexpected error occurred.", exc_info=error)
