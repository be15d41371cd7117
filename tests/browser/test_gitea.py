"""A real Gitea, with the settings and the rules that docs/protecting.md gives for it."""

import os
import re
import subprocess
from urllib.parse import urlsplit

import requests
from playwright.sync_api import expect

from captcha_server.challenges.sites import add_site
from tests.browser.hosts import ROOT, Person, running
from tests.support.proxies import caddy, guarding
from tests.support.servers import free_port, listening

MANUAL = (ROOT / "docs/protecting.md").read_text()
PASSWORD = "correct horse battery"

# It listens only on loopback, and fetches nothing.
ALONE = """
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = MEMORY
[security]
INSTALL_LOCK = true
[indexer]
ISSUE_INDEXER_TYPE = db
[cron.update_checker]
ENABLED = false
"""


def test_gitea_takes_the_widget_by_its_settings_and_git_passes_the_proxy(
    app, cli, engine, pool, page, tmp_path
):
    (site, secret), port, person = add_site(engine, ["localhost"]), free_port(), Person(page, engine)
    url, home = f"http://localhost:{port}", {"HOME": str(tmp_path), "PATH": os.environ["PATH"]}

    def register(name):
        for field, text in {"user_name": name, "email": f"{name}@example.com"}.items():
            page.fill(f"#{field}", text)
        for field in ("#password", "#retype"):
            page.fill(field, PASSWORD)
        page.get_by_role("button", name="Register Account").click()

    with running(app, "127.0.0.1", prefix="") as server:
        documented = re.search(r"```ini\n(.*?)```", MANUAL, re.DOTALL)[1]
        documented = documented.replace("https://captcha.example.com", server)
        documented = documented.replace("= SITEKEY", f"= {site.sitekey}").replace("= SECRET", f"= {secret}")
        (config := tmp_path / "app.ini").write_text(ALONE.format(port=port) + documented)
        command = "gitea", "web", "--work-path", tmp_path / "gitea", "--config", config
        with listening(port, tmp_path / "gitea.log", *command, env=home):
            page.goto(f"{url}/user/sign_up")
            register("bot")
            expect(page.get_by_text("The CAPTCHA code is incorrect")).to_be_visible()
            person.solve(page.get_by_role("checkbox", name="I am human"))
            register("ada")
            expect(page.get_by_text("Account was successfully created")).to_be_visible()

            page.goto("about:blank")  # Or a request in the background would choose where signing in leads.
            page.context.clear_cookies()
            page.goto(f"{url}/user/login")
            page.fill("#user_name", "ada")
            page.fill("#password", PASSWORD)
            person.solve(page.get_by_role("checkbox", name="I am human"))
            page.get_by_role("button", name="Sign In").click()
            expect(page).to_have_title(re.compile("ada - Dashboard"))

            notes = {"name": "notes", "auto_init": True}
            assert requests.post(f"{url}/api/v1/user/repos", json=notes, auth=("ada", PASSWORD)).ok
            cli("protect", "open", site.sitekey, *re.findall(r" '(/\*/\*/\S+)'", MANUAL))
            node = urlsplit(server).netloc
            with guarding(caddy, tmp_path / "caddy", site.sitekey, f"127.0.0.1:{port}", [node]) as front:
                assert front.ask("/ada/notes")[0] == 401
                remote = front.url.replace("//", f"//ada:{PASSWORD.replace(' ', '%20')}@") + "/ada/notes.git"
                for words in (["clone", remote, "notes"], ["-C", "notes", "push", "origin", "HEAD:copy"]):
                    trust = {"GIT_SSL_CAINFO": str(front.root)}
                    subprocess.run(["git", *words], cwd=tmp_path, env=home | trust, check=True)
                assert (tmp_path / "notes/README.md").exists()
