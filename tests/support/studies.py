"""Studies with quick stimuli, and simulated participants. Their data is nobody's."""

import secrets

from sqlalchemy import select

from captcha_server.corpus.categories import in_corpus
from captcha_server.corpus.editing import set_aside_for_studies
from captcha_server.db.schema import Corpus
from captcha_server.db.study_tables import participants, studies
from captcha_server.recipes import PRESETS, vary
from captcha_server.studies import records
from captcha_server.studies.design import Condition, Design
from captcha_server.studies.plans import sitting
from captcha_server.tasks.jobs import Kind, submit
from captcha_server.tasks.worker import Worker
from tests.support.pools import QUICK, add_pictures, rows

NOISY = Condition("noisy", vary(PRESETS["decoy"], QUICK | {"steps": 1, "easing": 0, "max_lean": -2}))
DEVICE = {"input": "mouse", "viewport_width": 800, "viewport_height": 600, "pixel_ratio": 1}


def set_pictures_aside(engine, counts):
    add_pictures(engine, counts)
    set_aside_for_studies(engine, in_corpus(Corpus.OWN))


def read_study(engine, study_id=1):
    with engine.connect() as connection:
        return records.find_study(connection, studies.c.id == study_id)


def open_study(engine, settings, **design):
    design = {"title": "A study", "conditions": (NOISY,), "corpus": "study", "fastest_ms": 0} | design
    study_id = records.create_study(engine, Design(**design))
    submit(engine, Kind.STIMULI, {"study_id": study_id})
    Worker(engine, settings).work()
    records.set_open(engine, study_id, True)
    return read_study(engine, study_id)


def trial_at(study, place, position):
    """The trial, and its right answer."""
    trial = sitting(study.design, place)[position]
    return trial, study.plan.items[trial.item].answer


def newest_place(engine):
    return rows(engine, select(participants.c.place).order_by(participants.c.id))[-1][0]


class Simulated:
    """`post` takes a path and a body, and returns the JSON reply."""

    def __init__(self, study, post, platform_id="", query=""):
        self.study, self.post, self.query = study, post, query
        self.identity = {"key": secrets.token_hex(16), "platform": [platform_id, "", ""]}

    def send(self, **message):
        return self.post(f"/study/{self.study.slug}{self.query}", self.identity | message)

    def respond(self, screen, selected, **measured):
        response = {"position": screen["position"], "selected": selected, "time_ms": 1, "exposure_ms": 1}
        response |= {"clicks": [], "hidden": False, "repeated": False} | DEVICE | measured
        return self.send(response=response)

    def finish(self, screen, place, behave=lambda trial, answer: (answer, {})):
        while screen["screen"] == "trial":
            selected, measured = behave(*trial_at(self.study, place, screen["position"]))
            screen = self.respond(screen, selected, **measured)
        return screen
