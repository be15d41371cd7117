"""The files in deploy/, run with only their ports, names and certificates changed."""

import re
import sys
from contextlib import suppress

import pytest
import requests

from captcha_server.challenges.sites import add_site
from tests.support.operators import PASSWORD, add_operator
from tests.support.pools import add_pictures, stock_without_noise
from tests.support.proxies import DEPLOY, caddy, nginx, root_certificate
from tests.support.servers import eventually, free_port, listening
from tests.support.visits import Visit


@pytest.mark.parametrize(
    ("proxy", "file", "prefix"), [(nginx, "nginx.conf", "/captcha"), (caddy, "Caddyfile", "")]
)
def test_gunicorn_serves_behind_the_proxy_over_tls(proxy, file, prefix, engine, cli, tmp_path, monkeypatch):
    add_pictures(engine, {"ant": 6, "bee": 6})
    stock_without_noise(engine)
    add_operator(engine)
    site, secret = add_site(engine, ["example.com"])
    port, upstream, browser = free_port(), free_port(), requests.Session()
    config, root = (DEPLOY / file).read_text().replace(":8000", f":{upstream}"), root_certificate(tmp_path)
    url, browser.trust_env, browser.verify = f"https://localhost:{port}{prefix}", False, root
    monkeypatch.setenv("CAPTCHA_TRUSTED_PROXIES", "1")
    gunicorn = [
        sys.executable,
        "-m",
        "gunicorn",
        "-c",
        DEPLOY / "gunicorn.conf.py",
        "-b",
        f"127.0.0.1:{upstream}",
    ]

    def is_up():
        with suppress(OSError):
            return browser.get(f"{url}/readyz").ok

    def post(path, body, address):
        forged = {"X-Forwarded-For": address, "X_Forwarded_For": address}
        return browser.post(url + path, json=body, headers=forged).json()

    with proxy(tmp_path, config, "localhost", port):
        with listening(upstream, tmp_path / "gunicorn.log", *gunicorn):
            eventually(is_up)
            visit = Visit(engine, post, site.sitekey, secret)
            assert visit.verify(visit.token())["success"]
            first_price = visit.price()
            for number in range(5):
                visit.at(f"198.51.100.{number}").grid()
            assert visit.at("203.0.113.1").price() > first_price  # A forged header makes no new client.
            assert browser.get(f"{url}/1/api.js").headers["Content-Encoding"] == "gzip"

            form = browser.get(f"{url}/admin")
            fields = {"csrf_token": re.search(r'name="csrf_token" value="(.*?)"', form.text)[1]}
            home = browser.post(form.url, data=fields | {"name": "ada", "password": PASSWORD})
            assert (home.url, home.status_code) == (f"{url}/admin/", 200)
            assert [cookie.secure for cookie in browser.cookies] == [True]
            assert browser.get(f"{url}/admin/corpus/unsorted").url == f"{url}/admin/corpus/unsorted"

            monkeypatch.setenv("SSL_CERT_FILE", str(root))
            assert "Proxies trusted: 1" in cli("doctor", "--no-generator", "--url", url).stdout
            browser.close()
        assert browser.get(f"{url}/siteverify?secret={secret}").status_code == 502
    assert secret not in (tmp_path / "proxy.log").read_text()
