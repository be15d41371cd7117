"""The Flask application. It never imports torch: heavy work belongs to the generator."""

from captcha_server.web.app import create_app

__all__ = ["create_app"]
