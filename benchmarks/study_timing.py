"""How far a study's recorded times are from those of scripted responses, in Chromium.

usage: python -m benchmarks.study_timing

The script learns when each picture reached the screen from the browser's Element Timing, which the study's
page does not use. It then presses a key stamped a known delay after that, as a keyboard driver would.
"""

import random
import shutil
import tempfile
from pathlib import Path

import numpy as np
from playwright.sync_api import Page, sync_playwright
from sqlalchemy import select

from captcha_server.db import open_database
from captcha_server.db.study_tables import participants, responses
from captcha_server.settings import Settings
from captcha_server.web import create_app
from tests.browser.hosts import running
from tests.support.pools import rows
from tests.support.studies import open_plain_study

TRIALS = 60
WATCH_PAINTS = """
    window.paints = [];
    new MutationObserver(() => {
        document.querySelector("#pictures img")?.setAttribute("elementtiming", "tile");
    }).observe(document, { childList: true, subtree: true });
    new PerformanceObserver((list) => {
        for (const entry of list.getEntries()) paints.push(performance.timeOrigin + entry.renderTime);
    }).observe({ type: "element" });
"""


def take_part(page: Page, address: str, latency: int, delays: list[float]) -> None:
    devtools = page.context.new_cdp_session(page)
    devtools.send("Network.enable")
    conditions = {"offline": False, "latency": latency, "downloadThroughput": -1, "uploadThroughput": -1}
    devtools.send("Network.emulateNetworkConditions", conditions)
    page.add_init_script(WATCH_PAINTS)
    page.goto(address)
    for name in ("I consent", "Continue"):
        page.get_by_role("button", name=name, exact=True).click()
    for trial, delay in enumerate(delays):
        painted = page.wait_for_function(f"() => paints[{trial}]", polling=50).json_value()
        page.wait_for_timeout(delay)
        devtools.send(
            "Input.dispatchKeyEvent", {"type": "keyDown", "key": "1", "timestamp": (painted + delay) / 1000}
        )
    page.get_by_text("Thank you").wait_for()


def main() -> None:
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        settings = Settings(data_dir=Path(folder))
        engine = open_database(settings)
        study = open_plain_study(engine, trials=TRIALS // 2, practice=0, checks=0, break_every=0)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        with running(create_app(settings), "127.0.0.1") as server:
            for slot, latency in enumerate((0, 300)):
                delays = [rng.uniform(200, 700) for _ in range(TRIALS)]
                take_part(browser.new_page(), f"{server}/study/{study.slug}", latency, delays)
                own = select(responses.c.time_ms).join(participants).where(participants.c.place == slot)
                errors = np.ravel(rows(engine, own.order_by(responses.c.position))) - delays
                print(
                    f"{latency} ms of network delay: mean error {errors.mean():+.1f} ms, "
                    f"95th percentile {np.percentile(abs(errors), 95):.1f} ms, "
                    f"largest {abs(errors).max():.1f} ms"
                )


if __name__ == "__main__":
    main()
