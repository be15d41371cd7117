import re
import subprocess
import sys
from pathlib import Path

from captcha_server.scenes.names import OBJECTS, questions

LANGUAGES = {path.stem for path in (Path(__file__).parents[2] / "static/languages").glob("*.js")}


def test_every_object_has_its_own_question_in_every_language_of_the_widget():
    assert len(OBJECTS) >= 32
    asked = [questions(name) for name in OBJECTS]
    assert all(set(each) == LANGUAGES for each in asked)
    for language in LANGUAGES:
        assert len({each[language] for each in asked}) == len(OBJECTS)
        for each in asked:
            assert re.fullmatch(r"[^*{}]*\*[^*{} ][^*{}]+\*[^*{}]*", each[language])


def test_names_take_the_form_that_the_sentence_needs():
    assert questions("chair")["en"] == "Select every picture with a *chair in front*"
    assert questions("apple")["en"] == "Select every picture with an *apple in front*"
    assert questions("scissors")["en"] == "Select every picture with *scissors in front*"
    assert questions("elephant")["de"] == "Wählen Sie alle Bilder mit einem *Elefanten im Vordergrund*"
    assert questions("chair")["zh"] == "请选择所有*椅子在前面*的图片"


def test_each_korean_name_has_the_particle_that_its_last_sound_needs():
    for name in OBJECTS:
        *_, syllable, particle = questions(name)["ko"].split()[0]
        ends_in_consonant = (ord(syllable) - ord("가")) % 28 > 0
        assert particle == ("이" if ends_in_consonant else "가")


def test_names_load_no_heavy_library():
    code = "import sys, captcha_server.scenes.names; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "numpy", "manifold3d"} & set(loaded)
