"""Real reverse proxies on loopback, which run a file from deploy/ over TLS with a private authority."""

import http.client
import re
import ssl
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import trustme

from tests.support.servers import eventually, free_port, listening

DEPLOY = Path(__file__).parents[2] / "deploy"


def root_certificate(folder):
    """Where Caddy puts its own, so where the others put theirs."""
    return folder / "caddy/pki/authorities/local/root.crt"


def _issue_certificate(folder, hostname):
    authority = trustme.CA()
    root_certificate(folder).parent.mkdir(parents=True)
    authority.cert_pem.write_to_path(root_certificate(folder))
    authority.issue_cert(hostname).private_key_and_cert_chain_pem.write_to_path(folder / "site.pem")
    return folder / "site.pem"


def nginx(folder, config, hostname, port):
    site = re.sub(r"/etc/ssl/\S+pem", str(_issue_certificate(folder, hostname)), config)
    site = site.replace("listen 443", f"listen 127.0.0.1:{port}").replace("app.example.com", hostname)
    kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    scratch = "".join(f"{kind}_temp_path {folder};" for kind in kinds)
    alone = f"daemon off; master_process off; pid {folder}/pid;"
    (folder / "nginx.conf").write_text(f"{alone} events {{}} http {{ access_log off; {scratch} {site} }}")
    return listening(port, folder / "proxy.log", "nginx", "-e", "stderr", "-c", folder / "nginx.conf")


def caddy(folder, config, hostname, port):
    private = "admin off", "local_certs", "skip_install_trust", "auto_https disable_redirects"
    options = "\n".join(["{", *private, "default_bind 127.0.0.1"])
    config, has_options = re.subn(r"(?m)^\{$", options, config)
    config = re.sub(r"\w+\.example\.com", f"{hostname}:{port}", config)
    (folder / "Caddyfile").write_text(config if has_options else f"{options}\n}}\n{config}")
    home = dict.fromkeys(("XDG_DATA_HOME", "XDG_CONFIG_HOME"), str(folder))
    return listening(port, folder / "proxy.log", "caddy", "run", "--config", folder / "Caddyfile", env=home)


def traefik(folder, config, hostname, port):
    certificate = _issue_certificate(folder, hostname)
    tls = f"tls:\n  certificates: [{{certFile: {certificate}, keyFile: {certificate}}}]\n"
    (folder / "site.yaml").write_text(config.replace("app.example.com", hostname) + tls)
    return listening(
        port,
        folder / "proxy.log",
        "traefik",
        "--global.checkNewVersion=false",
        "--global.sendAnonymousUsage=false",
        f"--entryPoints.web.address=127.0.0.1:{port}",
        "--entryPoints.web.transport.lifeCycle.graceTimeout=1ms",
        f"--providers.file.filename={folder / 'site.yaml'}",
    )


PROTECTING = {nginx: "nginx.conf", caddy: "Caddyfile", traefik: "traefik.yaml"}


class Front:
    """A proxy in front of an app."""

    def __init__(self, folder, port):
        self.url, self._port, self.root = f"https://localhost:{port}", port, root_certificate(folder)

    def ask(self, path, method="GET", body=None, **headers):
        """The status and the body. Unlike other clients, this one sends a path exactly as it is given."""
        context = ssl.create_default_context(cafile=self.root)
        with closing(http.client.HTTPSConnection("localhost", self._port, context=context)) as connection:
            connection.request(method, path, body, {k.replace("_", "-"): v for k, v in headers.items()})
            reply = connection.getresponse()
            return reply.status, reply.read().decode()

    def is_up(self):
        with suppress(OSError):
            return self.ask("/.captcha/static/protect.css")[0] == 200


@contextmanager
def guarding(proxy, folder, sitekey, app_address, nodes):
    """Run a file of deploy/protect. Proxies take turns among the nodes, except for Traefik's check."""
    config, ours = (DEPLOY / "protect" / PROTECTING[proxy]).read_text(), "127.0.0.1:8000"
    config = config.replace("SITEKEY", sitekey).replace("127.0.0.1:3000", app_address)
    config = config.replace(f"{ours}/protect", f"{nodes[0]}/protect")
    between = {nginx: "; server ", caddy: " ", traefik: '", url: "http://'}[proxy]
    folder.mkdir()
    with proxy(folder, config.replace(ours, between.join(nodes)), "localhost", port := free_port()):
        front = Front(folder, port)
        eventually(front.is_up)
        yield front
