"""Time every dashboard page on a made-up install in a temporary folder.

usage: python -m benchmarks.dashboard [--scale 0.1]

At scale 1 it has 100,000 tiles, 20,000 sources in 100 categories, a million attempts on five sites over 90
days, and a study of 200 simulated participants.
"""

import argparse
import random
import re
import tempfile
import time
from pathlib import Path
from statistics import median

import msgspec
from sqlalchemy import Engine

from benchmarks.installs import fill_pool, fill_traffic
from captcha_server.db import open_database, study_tables
from captcha_server.operations.accounts import add_user, hashed
from captcha_server.pool.recipe_book import active_recipe
from captcha_server.settings import Settings
from captcha_server.studies.design import Condition, Design
from captcha_server.studies.plans import trial_order
from captcha_server.studies.records import create_study, plan_now
from captcha_server.web import create_app

PASSWORD = "only for this run"
PAGES = (
    *("", "?days=1", "?days=365", "lab", "recipes", "recipes/1", "corpus", "corpus/1", "corpus/unsorted"),
    *("corpus/duplicates", "corpus/missed", "sites", "audit", "log", "studies", "studies/1"),
    *("studies/1/results", "studies/1/files/trials.csv"),
)


def fill_study(engine: Engine, people: int, rng: random.Random) -> None:
    conditions = tuple(Condition(f"c{n}", active_recipe(engine).recipe) for n in range(4))
    design = Design(title="Simulated", conditions=conditions, trials=10, rating="Noisy?")
    create_study(engine, design)
    with engine.begin() as connection:
        plan = plan_now(connection, design)
        connection.execute(
            study_tables.studies.update().values(plan=msgspec.to_builtins(plan), stage="closed")
        )
        stimulus = {"study_id": 1, "name": "", "category": "", "decoy": "", "picture": b""}
        stimuli = [
            stimulus
            | {"source": item.sources[0], "condition": n}
            | dict.fromkeys(study_tables.DISTANCES, rng.random())
            for item in plan.items
            for n in range(len(design.names))
        ]
        connection.execute(study_tables.stimuli.insert(), stimuli)
        for slot in range(people):
            who = {"id": slot + 1, "study_id": 1, "key_digest": str(slot), "pseudonym": str(slot)}
            connection.execute(
                study_tables.participants.insert(),
                who | {"standing": "finished", "place": slot, "seen_at": 0},
            )
            responses = [
                trial._asdict()
                | {"participant_id": slot + 1, "position": position, "served_at": 0, "answered_at": 60}
                | {"time_ms": rng.lognormvariate(7, 0.3), "correct": rng.random() < 0.9, "selected": [0]}
                | {"rating": rng.randint(1, 7), "clicks": []}
                for position, trial in enumerate(trial_order(design, slot))
            ]
            connection.execute(study_tables.responses.insert(), responses)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1)
    scale, rng = parser.parse_args().scale, random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        settings = Settings(data_dir=Path(folder))
        engine = open_database(settings)
        fill_pool(engine, 2 * round(10_000 * scale), rng)
        fill_traffic(engine, round(10**6 * scale), rng)
        fill_study(engine, round(200 * scale), rng)
        add_user(engine, "timer", hashed(PASSWORD))
        client = create_app(settings).test_client()
        token = re.search(r'name="csrf_token" value="(.*?)"', client.get("/admin/sign-in").text)[1]
        client.post("/admin/sign-in", data={"csrf_token": token, "name": "timer", "password": PASSWORD})
        print(f"{'page':<34} {'first':>6} {'median of 7 more':>17}")
        for page in PAGES:
            times = []
            for _ in range(8):
                started = time.perf_counter()
                assert client.get(f"/admin/{page}", buffered=True).status_code == 200, page
                times.append(1000 * (time.perf_counter() - started))
            print(f"/admin/{page:<27} {times[0]:>6.0f} {median(times[1:]):>14.0f} ms")


if __name__ == "__main__":
    main()
