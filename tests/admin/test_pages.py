import html
import io
import re
import zipfile

import pytest
from sqlalchemy import select

from captcha_server.challenges.sites import list_sites
from captcha_server.challenges.traffic import Slot, Totals, add_traffic, this_hour, totals
from captcha_server.corpus.categories import count_sources
from captcha_server.db.schema import Corpus, changes, jobs, sources
from captcha_server.pool.recipe_book import active_recipe, find_recipe
from captcha_server.pool.tile_maker import TileMaker
from captcha_server.recipes import PRESETS, vary
from captcha_server.recipes.variation import flattened
from captcha_server.tasks.jobs import Kind, claim_job, find_job
from captcha_server.tasks.queue import Task
from captcha_server.tasks.worker import Worker
from tests.support.operators import refusal
from tests.support.pictures import corpus_files, encoded, picture
from tests.support.pools import (
    QUICK,
    add_pictures,
    own_tiles,
    rows,
    stock_scenes_and_demo,
    use_quick_recipe,
    work_once,
)


def lab_form(attack="decoy", **changes):
    values = flattened(PRESETS[attack]) | {"attack": attack} | changes
    fields = {
        name: "\r\n".join(value) if isinstance(value, tuple | list) else value
        for name, value in values.items()
    }
    return {name: value for name, value in fields.items() if value is not False}


def job(engine, job_id):
    with engine.connect() as connection:
        return find_job(connection, jobs.c.id == job_id)


def test_traffic_is_counted_by_site_and_recipe(each_database, app, engine, operator, visit, advance_clock):
    visit.grid()
    history = visit.answer(visit.grid(), rightly=False)["history"]
    grid = visit.grid(history=history)
    advance_clock(4.5)
    visit.answer(grid)
    for _ in range(2):  # The second adds to the row that the first made.
        app.extensions["install"].flow.counters.flush()
        visit.token()
    app.extensions["install"].flow.counters.flush()
    with engine.connect() as connection:
        total = totals(connection, 2)
    assert +total == {
        "grids": 5,
        "answers": 4,
        "passes": 3,
        "failures": 1,
        "first_tries": 3,
        "first_passes": 2,
        "within_2": 2,
        "within_6": 1,
    }
    for query, shown in (
        ("", 5),
        (f"?site={visit.asking['sitekey']}&recipe=1&days=1", 5),
        ("?site=demo&days=365", 0),
    ):
        assert (f"Grids shown</dt><dd>{shown}<" if shown else "No challenges") in operator.get(query)


def test_the_median_time_is_read_from_the_bins():
    assert Totals(passes=4, within_2=1, within_6=2, within_40=1).median_seconds == 5
    assert (Totals().median_seconds, Totals(passes=1, within_3600=1).median_seconds) == (None, 40)


def test_the_overview_warns_of_hard_tiles_and_an_exposed_corpus(engine, operator, visit):
    assert not re.search("first tries were right|too exposed", operator.get(""))
    with engine.begin() as connection:
        counts = Totals(grids=200, answers=200, failures=150, passes=50, first_tries=100, first_passes=30)
        add_traffic(connection, {Slot(this_hour(), visit.asking["sitekey"], 1): counts})
    page = operator.get("")
    assert "Only 30% of this week" in page
    assert "too exposed" in page
    assert "Lasts</dt><dd>4 days" in page  # 14 tiles of 500 showings, at 1,800 showings a day.


@pytest.mark.parametrize("attack", PRESETS)
def test_every_attack_has_a_form_that_saves_its_preset(attack, engine, operator):
    page = operator.get(f"lab?attack={attack}")
    assert all(f'name="{name}"' in page for name in flattened(PRESETS[attack]))
    operator.post("lab", action="save", name="mine", **lab_form(attack))
    assert find_recipe(engine, "mine").recipe == PRESETS[attack]


def test_the_lab_takes_numbers_as_people_type_them(engine, operator):
    operator.post("lab", action="save", name="mine", **lab_form(alpha=".5", epsilon="7,5", steps="1,000"))
    saved = find_recipe(engine, "mine").recipe
    assert (saved.alpha, saved.epsilon, saved.attack.steps) == (0.5, 7.5, 1000)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("alpha", "1.5", "from 0 to 1"),
        ("alpha", "nan", "from 0 to 1"),
        ("steps", "2.5", "whole number from 1 to 2,000"),
        ("epsilon", "", "above 0, up to 64"),
        ("surrogates", "a@5", "NAME@PIXELS"),
        ("judge", PRESETS["decoy"].surrogates[0], "not be one of the surrogates"),
        ("name", "two words", "1 to 40 letters"),
    ],
)
def test_a_bad_setting_is_refused_beside_its_field_with_the_form_kept(operator, name, value, cause):
    reply = operator.post(
        "lab", 422, action="save", **lab_form(**{"name": "mine", "repel": "1.234", name: value})
    )
    assert cause in refusal(reply, name)
    assert 'value="1.234"' in reply.text


def test_a_preview_goes_ahead_of_the_batch_in_hand_and_can_be_cancelled(
    engine, settings, operator, monkeypatch
):
    add_pictures(engine, {"ant": 6, "bee": 6})
    use_quick_recipe(engine, steps=6)
    stock_scenes_and_demo(engine)
    monkeypatch.setattr("captcha_server.tasks.worker._SECONDS_BETWEEN_LOOKS", 0)
    make, made = TileMaker.make, []

    def watched(maker, recipe, pictures, wanted, pause):
        if recipe.attack.steps == 6:
            operator.post("lab", **lab_form(**QUICK, alpha=0.1))
            operator.post("lab", **lab_form(**QUICK, alpha=0.2))
        if recipe.alpha == 0.1:
            operator.post("jobs/1/cancel")
        candidates = make(maker, recipe, pictures, wanted, pause)
        made.append(recipe.alpha)
        return candidates

    monkeypatch.setattr(TileMaker, "make", watched)
    work_once(engine, settings)
    assert made == [0.2, 0.2, 0.2, PRESETS["decoy"].alpha]
    assert [job(engine, job_id).state for job_id in (1, 2)] == ["cancelled", "done"]
    assert len(own_tiles(engine)) == 6
    assert operator.get("lab?job=2").count("SSIM") == 3


def test_a_sweep_lowers_colour_noise_with_alpha(engine, settings, operator, monkeypatch):
    monkeypatch.setattr("captcha_server.lab.previews.ALPHAS", (1, 0))
    add_pictures(engine, {"ant": 6, "bee": 6})
    operator.post("lab", action="sweep", **lab_form(**QUICK))
    work_once(engine, settings)
    swept = job(engine, 1).result["rows"]
    assert [row["alpha"] for row in swept] == [0, 1]
    assert swept[0]["colour_noise"] < swept[-1]["colour_noise"]
    assert swept[-1]["least_l2"] < swept[-1]["l2"]
    assert "paper 1" in operator.get("lab?job=1")


def test_the_lab_previews_sweeps_and_plays_scenes(engine, settings, operator, monkeypatch):
    monkeypatch.setattr("captcha_server.lab.previews.ALPHAS", (0.5,))
    monkeypatch.setattr("captcha_server.lab.previews.MODELS", ())
    worker = Worker(engine, settings)
    shows = {"preview": "in front of the", "sweep": "paper 1", "play": "in front*"}
    for job_id, (action, text) in enumerate(shows.items(), 1):
        operator.post("lab", action=action, pictures="scenes", **lab_form(**QUICK))
        worker.run(Task.RUN_PREVIEW)
        assert job(engine, job_id).error is None
        assert text in operator.get(f"lab?job={job_id}")


def test_a_job_that_fails_or_keeps_killing_the_generator_says_why(engine, settings, operator, advance_clock):
    add_pictures(engine, {"ant": 6, "bee": 6})
    operator.post("lab", **lab_form(surrogates="/no/such/model"))
    work_once(engine, settings)
    assert "/no/such/model" in job(engine, 1).error
    operator.post("audit", sample=12)
    for _ in range(3):
        assert (claim_job(engine, [Kind.AUDIT]).id, claim_job(engine, [Kind.AUDIT])) == (2, None)
        advance_clock(20)
    assert not claim_job(engine, [Kind.AUDIT])
    assert "stopped 3 times" in operator.get("audit")


def test_recipes_are_compared_activated_by_site_and_rolled_back(each_database, engine, operator, visit):
    default, sitekey = active_recipe(engine), visit.asking["sitekey"]
    assert "no earlier recipe" in operator.post("recipes", 422, back="").text
    operator.post("lab", action="save", name="grey", **lab_form(alpha=0))
    differences = (
        operator.get("recipes?compare=1&compare=2").partition("Where they differ")[2].partition("</table>")[0]
    )
    assert ("alpha" in differences, "epsilon" in differences) == (True, False)
    operator.post("recipes/2", site=sitekey)
    assert (list_sites(engine)[0].recipe_id, active_recipe(engine)) == (2, default)
    assert "default:1 serves until" in operator.get("recipes/2")
    assert visit.verify(visit.token())["success"]
    operator.post("recipes", back=sitekey)
    operator.post("recipes/2", site="")
    assert (list_sites(engine)[0].recipe_id, active_recipe(engine).recipe) == (
        None,
        vary(default.recipe, {"alpha": 0}),
    )
    assert "The tiles of default:1 are ready" in operator.get("recipes")
    form = operator.hidden_fields("recipes", "Roll back to default:1")
    operator.post("recipes", **form, back="")
    assert active_recipe(engine) == default
    assert "The tiles of grey:1 must first be made again for your pictures" in operator.get("recipes")
    another_tab = form | {"form_id": "1.other"}
    assert "changed elsewhere" in operator.post("recipes", 422, **another_tab, back="").text
    assert rows(engine, select(changes.c.author, changes.c.text))[-1] == (
        "ada",
        "Rolled all sites back to default:1.",
    )


def test_a_secret_is_shown_once_and_rotating_ends_the_old_one(each_database, engine, operator, visit):
    bad = operator.post(
        "sites", 422, hostnames="shop.example, *.example.com", contact="a@b.example", difficulty="strict"
    )
    assert "wildcard" in refusal(bad, "hostnames")
    assert 'value="a@b.example"' in bad.text
    assert 'value="strict" selected' in bad.text
    sitekey = visit.asking["sitekey"]
    secret = re.search(r'id="secret">(\w+)', operator.post(f"sites/{sitekey}", 200, action="rotate").text)[1]
    assert secret not in operator.get(f"sites/{sitekey}") + operator.get("log")
    assert not visit.verify(visit.token())["success"]
    assert visit.verify(visit.token(), secret=secret)["success"]
    operator.post(
        f"sites/{sitekey}", hostnames="B.example\nhttps://c.example/x", difficulty="easy", proof_route="on"
    )
    assert (list_sites(engine)[0].hostnames, list_sites(engine)[0].difficulty) == (
        ["b.example", "c.example"],
        "easy",
    )
    assert f'data-sitekey="{sitekey}"' in html.unescape(operator.get(f"sites/{sitekey}"))


def test_an_archive_and_loose_pictures_are_uploaded_and_labelled(each_database, engine, operator):
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as zipped:
        for name, data in corpus_files({"ant": 6, "bee": 5}).items():
            zipped.writestr(f"all/{name}", data)
    assert (
        operator.post("corpus/archive", 200, file=(io.BytesIO(archive.getvalue()), "a.zip")).json["added"]
        == 11
    )
    [(name, reason)] = operator.post("corpus/archive", 200, file=(io.BytesIO(b"junk"), "b.zip")).json[
        "skipped"
    ]
    assert (name, reason.startswith("It is not a folder, or a zip")) == ("b.zip", True)
    loose = [(io.BytesIO(encoded(picture(1))), "IMG 1.PNG"), (io.BytesIO(b"junk"), "notes.txt")]
    reply = operator.post("corpus/pictures", 200, file=loose, category=["", ""]).json
    assert (reply["added"], len(reply["skipped"])) == (1, 1)
    assert "IMG 1.PNG" in operator.get("corpus/unsorted")
    operator.post("corpus/labels", labels=(io.BytesIO(b"file;category\r\nimg 1.png;Bee\r\n"), "labels.csv"))
    with engine.connect() as connection:
        assert count_sources(connection, Corpus.OWN) == {"ant": 6, "bee": 6}
    assert not rows(engine, select(sources).where(sources.c.decoy_id.is_(None)))


def test_an_upload_that_was_broken_off_is_settled_by_the_generator(engine, settings, operator):
    use_quick_recipe(engine)
    stock_scenes_and_demo(engine)
    files = corpus_files({"ant": 6, "bee": 6})
    sent = [(io.BytesIO(data), name) for name, data in files.items()]
    operator.post("corpus/pictures", 200, file=sent, category=[name[:3] for name in files], more="")
    assert len(rows(engine, select(sources).where(sources.c.decoy_id.is_(None)))) == 12
    work_once(engine, settings)
    assert len(own_tiles(engine)) == 6


def test_odd_addresses_and_values_are_refused_without_a_crash(each_database, operator, visit):
    huge = "9" * 30
    for path in (
        "corpus/99",
        f"corpus/{huge}",
        "recipes/99",
        "sites/none",
        "pictures/999.png",
        "lab?attack=x",
    ):
        operator.get(path, 404)
    for path in (
        f"?recipe={huge}&days=x",
        f"lab?job={huge}&recipe={huge}",
        f"log?page={huge}",
        "corpus/1?page=-1",
    ):
        operator.get(path)
    operator.get("?site=%00", 400)
    assert "Select some" in operator.post("corpus/1", 422, action="delete", picture=huge).text
    assert "Merge into it" in refusal(operator.post("corpus/1", 422, action="rename", name="BEE"), "name")
    assert "whole number" in refusal(operator.post("audit", 422, sample="lots"), "sample")
    operator.post("corpus/1", 413, action="rename", name="x" * 2**20)
