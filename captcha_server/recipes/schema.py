"""Every setting of a recipe, with its range and its help text.

A stored recipe spells out everything, so a changed preset never alters it. A field has a default only where
recipes were stored before it existed.
"""

import math
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from captcha_server.adversarial.attacks import ATTACKS, AnyAttack, Greedy, Minimal
from captcha_server.errors import SettingError

Alpha = Annotated[float, Meta(ge=0, le=1, description="Scale of the colour noise; 0 is grey noise only")]
Mask = Annotated[float, Meta(ge=0, le=10, description="Sigma of the Gaussian mask, in sides; 0 is no mask")]
Centre = Annotated[
    Literal["middle", "activation"], Meta(description="Centre the mask on the picture or on its subject")
]
Sensitivity = Annotated[
    float, Meta(ge=0, le=1, description="How far noise is kept out of flat regions; 0 is not at all")
]
Space = Annotated[Literal["rgb", "yuv"], Meta(description="The colour space that the attack steps in")]
Model = Annotated[str, Meta(pattern=r"^[^@]+(@([3-9]\d|[1-9]\d\d))?$")]


class Shaping(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """How noise is shaped for the eye. The defaults leave it as it is."""

    alpha: Alpha = 1
    mask: Mask = 0
    centre: Centre = "middle"
    sensitivity: Sensitivity = 0
    space: Space = "rgb"
    in_loop: Annotated[bool, Meta(description="Shape inside the gradient, or else after the attack")] = True


class Perturbation(Shaping, frozen=True, kw_only=True):
    """An attack on one classifier, and its shaping."""

    attack: AnyAttack


PERTURBATIONS = {name: Perturbation(attack=kind()) for name, kind in ATTACKS.items()} | {
    "combined": Perturbation(attack=Greedy(), alpha=0.6, mask=0.635, space="yuv")
}
"""What `perturb --attack` offers."""


class Recipe(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    attack: AnyAttack
    epsilon: Annotated[float, Meta(gt=0, le=64, description="Largest change to a pixel, in 8-bit levels")]
    least: Annotated[
        bool, Meta(description="Search for the least noise that makes the surrogates choose the decoy")
    ] = False

    alpha: Alpha
    mask: Mask
    centre: Centre = "middle"
    sensitivity: Sensitivity
    space: Space = "rgb"
    clarity: Annotated[
        float, Meta(ge=10, le=60, description="Noise is scaled down until a tile has this clarity, in dB")
    ]

    surrogates: Annotated[
        tuple[Model, ...],
        Meta(min_length=1, max_length=16, description="Models to craft against, each NAME or NAME@PIXELS"),
    ]
    ensemble: Annotated[
        Literal["in-turn", "together"], Meta(description="Whether a step asks one surrogate or all")
    ]
    branch_gradient: Annotated[
        float, Meta(gt=0, le=1, description="Share of the gradient that passes each residual branch")
    ]
    repel: Annotated[
        float, Meta(ge=0, le=4, description="Push away from the truth, relative to the pull to the decoy")
    ]
    crop: Annotated[float, Meta(ge=0.3, le=1, description="Smallest random crop that surrogates see")]
    blurred: Annotated[float, Meta(ge=0, le=1, description="Share of steps that see the tile blurred")]
    blur: Annotated[float, Meta(ge=0.5, le=8, description="Sigma of the strongest such blur, in pixels")]
    convnet_blurred: Annotated[
        float, Meta(ge=0, le=1, description="The least such share on a convolutional surrogate")
    ] = 0
    variety: Annotated[
        float, Meta(ge=0, le=1, description="How widely the share of blurred steps differs between tiles")
    ] = 0
    recompression: Annotated[
        int, Meta(ge=0, le=95, description="Steps see the tile as a JPEG of this quality or more; 0 is none")
    ] = 0

    judge: Annotated[Model, Meta(description="The model that admits tiles; not a surrogate")]
    easing: Annotated[
        float, Meta(ge=0, le=0.9, description="Most noise to give back from a tile that overshoots its decoy")
    ]
    max_lean: Annotated[
        float, Meta(ge=-2, le=4, description="Most that the judge may favour the truth: 1 is a clean picture")
    ]
    quality: Annotated[int, Meta(ge=30, le=95, description="JPEG quality")]
    subsampling: Annotated[Literal["4:2:0", "4:4:4"], Meta(description="JPEG chroma subsampling")]

    scene_epsilon: Annotated[float, Meta(gt=0, le=64, description="Epsilon, for scenes")] = 32
    scene_clarity: Annotated[float, Meta(ge=10, le=60, description="Clarity, for scenes")] = 13
    scene_steps: Annotated[
        int, Meta(ge=1, le=2000, description="Most steps that the attack takes on a scene")
    ] = 20
    scene_blurred: Annotated[float, Meta(ge=0, le=1, description="Share of blurred steps, for scenes")] = 0.45
    scene_focus: Annotated[
        float, Meta(ge=0, le=1, description="How far a scene's noise keeps to where its objects overlap")
    ] = 0.4
    scene_reversed: Annotated[
        float, Meta(ge=0, le=1, description="Share of scenes that own surrogates are made to see reversed")
    ] = 0.9
    scene_surrogates: Annotated[
        tuple[Model, ...],
        Meta(min_length=1, max_length=16, description="Stock models to craft scenes against"),
    ] = ("timm/vit_small_patch16_224.augreg_in21k_ft_in1k@128",)
    own_surrogates: Annotated[
        tuple[Model, ...],
        Meta(
            max_length=16, description="Small models that the install fine-tunes, and crafts scenes against"
        ),
    ] = (
        "timm/resnet18.a1_in1k@96",
        "timm/convnext_atto.d2_in1k@96",
        "timm/mobilenetv3_large_100.ra_in1k@128",
    )
    scene_judge: Annotated[Model, Meta(description="The model that calibrates the pull on scenes")] = (
        "timm/resnet18.a1_in1k@160"
    )

    def __post_init__(self) -> None:
        if split_model(self.judge)[0] in {split_model(model)[0] for model in self.surrogates}:
            raise SettingError("judge", "The judge must not be one of the surrogates.")
        if split_model(self.scene_judge)[0] in {split_model(model)[0] for model in self.scene_surrogates}:
            raise SettingError("scene_judge", "The judge of scenes must not be one of their surrogates.")
        if isinstance(self.attack, Minimal) and not self.least:
            raise SettingError("least", "The minimal attack always searches for the least noise.")

    def has_seen(self, model: str) -> bool:
        """Whether these very weights craft or judge its tiles, at whatever size."""
        return split_model(model)[0] in {split_model(each)[0] for each in (*self.surrogates, self.judge)}

    def for_scenes(self) -> "Recipe":
        """The recipe with its settings for scenes in place of those for a corpus."""
        attack = self.attack
        if steps := getattr(attack, "steps", None):
            attack = replace(attack, steps=min(steps, self.scene_steps))
        return replace(
            self,
            attack=attack,
            epsilon=self.scene_epsilon,
            clarity=self.scene_clarity,
            surrogates=self.scene_surrogates,
            judge=self.scene_judge,
            blurred=self.scene_blurred,
            recompression=0,  # Noise this strong outlasts JPEG without practice.
            max_lean=math.inf,  # Scenes are balanced as a whole, by calibration, and not one by one.
        )

    @property
    def shaping(self) -> Shaping:
        return Shaping(
            alpha=self.alpha,
            mask=self.mask,
            centre=self.centre,
            sensitivity=self.sensitivity,
            space=self.space,
        )


def split_model(model: str) -> tuple[str, int]:
    """The name and the input size in NAME or NAME@PIXELS."""
    name, _, side = model.partition("@")
    return name, int(side or 224)
