"""The schema, and the engine that reaches it."""

from captcha_server.db.engine import changing_pool, open_database

__all__ = ["changing_pool", "open_database"]
