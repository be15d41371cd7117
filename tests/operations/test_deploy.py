"""The files in deploy/, run with only their ports, names and certificates changed."""

import re
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import requests
import trustme

from captcha_server.challenges.sites import add_site
from tests.support.operators import PASSWORD, add_operator
from tests.support.pools import add_pictures, stock_without_noise
from tests.support.postgres import missing
from tests.support.servers import eventually, free_port
from tests.support.visits import Visit

DEPLOY = Path(__file__).parents[2] / "deploy"


@contextmanager
def running(port, log, *command, **options):
    def listens():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    program = shutil.which(command[0]) or missing(command[0])
    with (
        log.open("w") as stderr,
        subprocess.Popen([program, *command[1:]], stderr=stderr, **options) as process,
    ):
        try:
            eventually(listens)
            yield process
        finally:
            process.terminate()


def nginx(folder, port, upstream):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "root.pem")
    certificate = authority.issue_cert("localhost")
    for name in ("fullchain.pem", "privkey.pem"):
        certificate.private_key_and_cert_chain_pem.write_to_path(folder / name)
    site = (DEPLOY / "nginx.conf").read_text().replace("/etc/ssl/example.com", str(folder))
    site = site.replace("listen 443", f"listen 127.0.0.1:{port}").replace(":8000", f":{upstream}")
    scratch = "".join(
        f"{kind}_temp_path {folder};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    alone = f"daemon off; master_process off; pid {folder}/pid;"
    (folder / "nginx.conf").write_text(f"{alone} events {{}} http {{ access_log off; {scratch} {site} }}")
    return ["nginx", "-e", "stderr", "-c", folder / "nginx.conf"], "/captcha", folder / "root.pem"


def caddy(folder, port, upstream):
    private = (
        "{\n\tadmin off\n\tskip_install_trust\n\tauto_https disable_redirects\n\tdefault_bind 127.0.0.1\n"
    )
    (folder / "Caddyfile").write_text((DEPLOY / "Caddyfile").read_text().replace("{\n", private, 1))
    return (
        ["caddy", "run", "--config", folder / "Caddyfile"],
        "",
        folder / "caddy/pki/authorities/local/root.crt",
    )


@pytest.mark.parametrize("proxy", [nginx, caddy])
def test_gunicorn_serves_behind_the_proxy_over_tls(proxy, engine, cli, tmp_path, monkeypatch):
    add_pictures(engine, {"ant": 6, "bee": 6})
    stock_without_noise(engine)
    add_operator(engine)
    site, secret = add_site(engine, ["example.com"])
    port, upstream, browser = free_port(), free_port(), requests.Session()
    command, prefix, root = proxy(tmp_path, port, upstream)
    url, browser.trust_env, browser.verify = f"https://localhost:{port}{prefix}", False, root
    variables = {"CAPTCHA_DOMAIN": f"localhost:{port}", "CAPTCHA_UPSTREAM": f"127.0.0.1:{upstream}"}
    variables |= dict.fromkeys(("XDG_DATA_HOME", "XDG_CONFIG_HOME"), str(tmp_path))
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

    with running(port, tmp_path / "proxy.log", *command, env=variables):
        with running(upstream, tmp_path / "gunicorn.log", *gunicorn):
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
