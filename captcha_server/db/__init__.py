"""The schema, and the engine that reaches it."""

from captcha_server.db import study_tables
from captcha_server.db.engine import alone, changing_pool, open_database, restocking

__all__ = ["alone", "changing_pool", "open_database", "restocking", "study_tables"]
