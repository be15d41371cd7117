"""Everything that a researcher decides beforehand. As JSON, it recreates the study."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from captcha_server.balance import GRID_SIZE
from captcha_server.errors import SettingError
from captcha_server.pool.supplies import SCENES, STUDY, Supply
from captcha_server.recipes import Recipe

CONTROL = "clean"
RATING_POINTS = 7
RETIRED_CORPUS = "starter"
"""The emoji of earlier releases. A stored design can name them, but no new stimuli can be made of them."""
_SMALLEST_TILE = 48


def _text(description: str, longest: int, shortest: int = 0) -> Meta:
    return Meta(min_length=shortest, max_length=longest, description=description)


class Condition(Struct, frozen=True, forbid_unknown_fields=True):
    name: Annotated[str, Meta(pattern=r"^\w[\w.-]{0,39}(:\d{1,9})?\Z")]
    recipe: Recipe


class Design(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    title: Annotated[str, _text("Participants see it", 120, 1)]
    conditions: Annotated[
        tuple[Condition, ...],
        Meta(min_length=1, max_length=11, description="A clean control is always added"),
    ]
    matched_on: Annotated[
        Literal["strength", "fooling"],
        Meta(
            description="Each recipe at its own strength, or with the least noise that fools its surrogates"
        ),
    ] = "strength"
    corpus: Annotated[
        Literal["scenes", "study", "starter"],
        Meta(description="Scenes, or the pictures set aside for studies"),
    ] = "scenes"
    task: Annotated[
        Literal["naming", "grid"],
        Meta(description="Choose the name of one picture, or solve the real grid"),
    ] = "naming"
    choices: Annotated[int, Meta(ge=2, le=4, description="Names to choose from in a naming trial")] = 4
    assignment: Annotated[
        Literal["within", "between"], Meta(description="Each participant sees every condition, or only one")
    ] = "within"
    trials: Annotated[int, Meta(ge=1, le=200, description="Trials in each condition")] = 8
    practice: Annotated[int, Meta(ge=0, le=20, description="Clean trials with feedback, at the start")] = 2
    checks: Annotated[
        int, Meta(ge=0, le=20, description="Clean trials spread among the rest, to check attention")
    ] = 2
    break_every: Annotated[int, Meta(ge=0, le=1000, description="Trials between breaks; 0 is none")] = 30
    exposure_ms: Annotated[int, Meta(ge=0, le=60_000, description="When the pictures vanish; 0 is never")] = 0
    tile_pixels: Annotated[
        int,
        Meta(ge=0, le=512, description="A tile's side in CSS pixels; 0 fits the screen as the widget does"),
    ] = 128
    rating: Annotated[
        str, _text("A question after each trial, answered from 1 to 7; blank for none", 300)
    ] = ""
    questions: Annotated[
        tuple[Annotated[str, Meta(max_length=300)], ...],
        Meta(max_length=6, description="Optional questions at the end, a line each"),
    ] = ()
    seed: Annotated[
        int, Meta(ge=0, le=10**9, description="Fixes the pictures, their lists and every order")
    ] = 0

    slots: Annotated[int, Meta(ge=1, le=5000, description="How many participants you want")] = field(
        default=24, name="places"
    )
    one_room: Annotated[
        bool,
        Meta(description="One network, such as a classroom's, may hold every slot at once"),
    ] = False
    idle_minutes: Annotated[
        int, Meta(ge=1, le=10_080, description="After this long a pause, a newcomer can take the slot")
    ] = 30
    failed_checks: Annotated[
        int, Meta(ge=0, le=20, description="A participant who fails more is screened out")
    ] = 1
    fastest_ms: Annotated[int, Meta(ge=0, le=10_000, description="Quicker trials are excluded")] = 200
    slowest_ms: Annotated[int, Meta(ge=500, le=600_000, description="Slower trials are excluded")] = 60_000

    consent: Annotated[
        str, _text("Shown first. Add your name, a contact and your ethics approval", 10_000, 1)
    ] = (
        "You will look at pictures and say what they show. Some have added noise.\n\n"
        "We record your answers and clicks, how long they take, your window's size, how you give input, and "
        "whether you leave the tab. We do not store your network address.\n\n"
        "Taking part is voluntary. You can withdraw at any time, which deletes your responses."
    )
    debrief: Annotated[str, _text("Shown at the end", 10_000)] = (
        "The noise is made to mislead computer vision. This study measures how much it hinders people."
    )
    finished_code: Annotated[str, _text("Prolific's completion code for those who finish", 40)] = ""
    no_consent_code: Annotated[str, _text("Its code for those who do not consent", 40)] = ""
    screened_out_code: Annotated[str, _text("Its code for those who are screened out", 40)] = ""

    def __post_init__(self) -> None:
        if len(set(self.names)) < len(self.names):
            raise SettingError("conditions", f"Conditions need different names, and none can be {CONTROL}.")
        if self.slowest_ms <= self.fastest_ms:
            raise SettingError("slowest_ms", "This must be more than the fastest time.")
        if 0 < self.tile_pixels < _SMALLEST_TILE:
            raise SettingError("tile_pixels", f"A tile's side is 0, or at least {_SMALLEST_TILE} pixels.")

    def check_rules(self) -> None:
        """Refuse a rule that cannot fire. Stored designs can have one, so reading a design does not check."""
        if 0 < self.checks <= self.failed_checks:
            raise SettingError(
                "failed_checks",
                f"Nobody can fail more than {self.failed_checks} of {self.checks} attention checks, so "
                "nobody would be screened out. Allow fewer failures, add checks, or have no checks.",
            )

    @property
    def supply(self) -> Supply:
        return SCENES if self.corpus == "scenes" else STUDY

    @property
    def names(self) -> list[str]:
        """Conditions are numbered in this order, so the control is 0."""
        return [CONTROL, *(condition.name for condition in self.conditions)]

    @property
    def lists(self) -> int:
        return len(self.names) if self.assignment == "within" else 1

    @property
    def length(self) -> int:
        """How many trials a participant has, each with pictures of its own."""
        return self.practice + self.checks + self.lists * self.trials

    @property
    def sources_needed(self) -> int:
        return self.length * (GRID_SIZE if self.task == "grid" else 1)
