"""Forward authentication's checks a second, on two gunicorn workers and SQLite. It takes about 25 seconds.

usage: python -m benchmarks.protect

Each check has a browser's headers and the pass of one of 200 visitors, whose passes are of the default size.
The site has rules for 10 paths and 1,000 networks, and none of them lets these visitors through.
"""

import os
import random
import tempfile
from pathlib import Path

from sqlalchemy import func, select

from benchmarks.load import Flow, drive, request
from benchmarks.ratios import spread
from captcha_server.challenges.sites import add_site
from captcha_server.challenges.tickets import Seal, Token
from captcha_server.challenges.visitors import Visitor, client_at
from captcha_server.db import open_database
from captcha_server.db.schema import spent
from captcha_server.db.secrets import install_secret
from captcha_server.protect.passes import Passes
from captcha_server.protect.rules import change_rules
from captcha_server.settings import Settings
from tests.support.servers import serving

VISITORS, CHECKS_A_CONNECTION, SECONDS, ROUNDS = 200, 25, 3, 5
HEADERS = {
    "Accept": "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8",
    "Accept_Encoding": "gzip, deflate, br, zstd",
    "Accept_Language": "en-GB,en;q=0.9",
    "Referer": "https://example.com/ada/notes",
    "Sec_Fetch_Dest": "document",
    "Sec_Fetch_Mode": "navigate",
    "Sec_Fetch_Site": "same-origin",
    "User_Agent": "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0",
    "X_Forwarded_Host": "example.com",
    "X_Forwarded_Method": "GET",
    "X_Forwarded_Proto": "https",
    "X_Forwarded_Uri": "/ada/notes/commits/main?page=2",
}


def main(folder: str) -> None:
    engine = open_database(Settings(data_dir=Path(folder)))
    sitekey = add_site(engine, ["example.com"])[0].sitekey
    networks = [f"10.{n // 250}.{n % 250}.0/{24 + n % 5}" for n in range(1000)]
    paths = [f"/section{n}/" for n in range(10)]
    rules = change_rules(engine, sitekey, open=paths[:5] + networks, ask=paths[5:])
    passes, tokens, secret = Passes(engine), Seal(engine, Token), install_secret(engine, "clients")

    def check_from(address: str) -> bytes:
        visitor = Visitor(sitekey, "example.com", client_at(secret, address))
        sealed = passes.buy(visitor, tokens.issue(visitor, 0, 60, route="grid")[0], rules)
        cookies = f"session={'a' * 32}; captcha-pass-{sitekey[:8]}={sealed}"
        return request("GET", f"/protect/{sitekey}/check", Cookie=cookies, X_Forwarded_For=address, **HEADERS)

    checks, sent = [check_from(f"198.18.{n}.1") for n in range(VISITORS)], 0

    def connection() -> Flow:
        nonlocal sent
        for check in random.choices(checks, k=CHECKS_A_CONNECTION):
            sent += 1
            yield check

    settings = {"CAPTCHA_DATA_DIR": folder, "CAPTCHA_DATABASE_URL": "", "CAPTCHA_TRUSTED_PROXIES": "1"}
    with serving("--no-generator", "--workers", "2", env=os.environ | settings) as server:
        port = int(server.url.rpartition(":")[2])

        def server_seconds() -> float:
            return sum(sum(process.cpu_times()[:2]) for process in server.processes())

        drive(port, connection, SECONDS)
        sent_before, seconds_before = sent, server_seconds()
        outcomes = [drive(port, connection, SECONDS) for _ in range(ROUNDS)]
        rates = [CHECKS_A_CONNECTION * outcome.flows / outcome.seconds for outcome in outcomes]
        seconds_a_check = (server_seconds() - seconds_before) / (sent - sent_before)
    with engine.connect() as reader:
        writes = reader.execute(select(func.count()).select_from(spent)).scalar_one() - VISITORS
    print(f"{spread(rates, 0)} checks a second. Target: 3,000.")
    print(f"The workers took {1e6 * seconds_a_check:.0f} µs of CPU a check.")
    print(f"They wrote to the database once in {sent / writes:.0f} checks.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as data_dir:
        main(data_dir)
