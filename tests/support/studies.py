"""Studies with quick stimuli, and simulated participants. Their data is nobody's."""

import secrets

import msgspec
from sqlalchemy import select

from captcha_server.corpus.categories import in_corpus
from captcha_server.corpus.editing import set_aside_for_studies
from captcha_server.db.schema import Corpus
from captcha_server.db.study_tables import DISTANCES, participants, stimuli, studies
from captcha_server.recipes import PRESETS, vary
from captcha_server.studies import records
from captcha_server.studies.design import Condition, Design
from captcha_server.studies.plans import trial_order
from captcha_server.tasks.jobs import Kind, submit
from tests.support.pictures import encoded, picture
from tests.support.pools import QUICK, add_pictures, rows, work_once

NOISY = Condition("noisy", vary(PRESETS["decoy"], QUICK | {"steps": 1, "easing": 0, "max_lean": -2}))
DEVICE = {"input": "mouse", "viewport_width": 800, "viewport_height": 600, "pixel_ratio": 1}


def set_pictures_aside(engine, counts):
    add_pictures(engine, counts)
    set_aside_for_studies(engine, in_corpus(Corpus.OWN))


def read_study(engine, study_id=1):
    with engine.connect() as connection:
        return records.find_study(connection, studies.c.id == study_id)


def small_design(**design):
    """A design that two categories can fill."""
    common = {"title": "A study", "conditions": (NOISY,), "corpus": "study", "choices": 2}
    return Design(**common | {"fastest_ms": 0, "failed_checks": 0} | design)


def ready_study(engine, design):
    """Store a study whose stimuli are stand-ins, which need no model."""
    return make_plain_stimuli(engine, records.create_study(engine, design))


def make_plain_stimuli(engine, study_id):
    design = read_study(engine, study_id).design
    with engine.begin() as connection:
        plan = records.plan_now(connection, design)
        ways, names = design.supply.directions(connection), design.supply.names(connection)
        common = {"study_id": study_id, "name": ""} | dict.fromkeys(DISTANCES, 0)
        made = [
            common
            | {"source": key, "condition": condition, "picture": encoded(picture(key, (64, 64)), "JPEG")}
            | {"category": names[ways[key][0]], "decoy": names[ways[key][1]]}
            for item in plan.items
            for key in item.sources
            for condition in range(len(design.names))
        ]
        connection.execute(stimuli.insert(), made)
        this = studies.update().where(studies.c.id == study_id)
        connection.execute(this.values(stage="ready", plan=msgspec.to_builtins(plan)))
    return study_id


def open_plain_study(engine, **design):
    study_id = ready_study(engine, small_design(**{"corpus": "scenes"} | design))
    records.set_open(engine, study_id, True)
    return read_study(engine, study_id)


def open_study(engine, settings, **design):
    study_id = records.create_study(engine, small_design(**design))
    submit(engine, Kind.STIMULI, {"study_id": study_id})
    work_once(engine, settings)
    records.set_open(engine, study_id, True)
    return read_study(engine, study_id)


def trial_at(study, slot, position):
    """The trial, and its right answer."""
    trial = trial_order(study.design, slot)[position]
    return trial, study.plan.items[trial.item].answer


def newest_slot(engine):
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

    def finish(self, screen, slot, behave=lambda trial, answer: (answer, {})):
        while screen["screen"] == "trial":
            selected, measured = behave(*trial_at(self.study, slot, screen["position"]))
            screen = self.respond(screen, selected, **measured)
        return screen
