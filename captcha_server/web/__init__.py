"""The Flask application. It never imports torch: heavy work belongs to the generator."""

# Lazy, so that none of it is imported before a gevent worker has patched the standard library.
lazy from captcha_server.web.app import create_app

__all__ = ["create_app"]
