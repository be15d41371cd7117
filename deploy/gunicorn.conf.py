"""For running the web server without `serve`: gunicorn -c deploy/gunicorn.conf.py"""

from captcha_server.settings import read_settings
from captcha_server.web.server import gunicorn_options

globals().update(gunicorn_options(read_settings()))

wsgi_app = "captcha_server.web:create_app()"
bind = "127.0.0.1:8000"
workers = 2  # One a core.
