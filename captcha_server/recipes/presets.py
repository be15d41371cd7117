"""The attack table: each attack's name, and a recipe that works with it."""

from msgspec.structs import replace

from captcha_server.adversarial.attacks import (
    ATTACKS,
    Cw,
    Decoy,
    Fgsm,
    Greedy,
    Ifgsm,
    Jsma,
    Lbfgs,
    Mim,
    Minimal,
)
from captcha_server.recipes.schema import Recipe

_CONVNEXT = "timm/convnext_tiny.fb_in1k@128"
_VIT = "timm/vit_small_patch16_224.augreg_in21k_ft_in1k@176"
_DINO = "facebook/dinov2-small@168"
_SIGLIP = "google/siglip-base-patch16-224@160"

_DECOY = Recipe(
    attack=Decoy(steps=36, momentum=0.7, stride=0.2, sparing=0.65, broad_colour=0.4),
    epsilon=20,
    alpha=0.7,
    mask=0.635,
    sensitivity=0,
    clarity=19,
    surrogates=(_CONVNEXT, _VIT, _DINO, _SIGLIP),
    ensemble="in-turn",
    branch_gradient=0.75,
    repel=1,
    crop=0.9,
    blurred=0.25,
    blur=2.2,
    convnet_blurred=1,
    variety=1,
    recompression=25,
    judge="timm/resnet18.a1_in1k@160",
    easing=0.25,
    max_lean=0.65,
    quality=80,
    subsampling="4:2:0",
)

# The other attacks move a tile less far, and JPEG in the loop would swallow their smaller steps.
_OTHER = replace(
    _DECOY,
    surrogates=(_CONVNEXT, _VIT, _DINO),
    blurred=0.5,
    convnet_blurred=0,
    variety=0,
    recompression=0,
    max_lean=0.75,
    quality=85,
)
_STILL = replace(_OTHER, ensemble="together", blurred=0, crop=1)
_GREEDY = Greedy(steps=24, pixels=2000, delta=6, distance=30_000)

DEFAULT_ATTACK = "decoy"
PRESETS = {
    "decoy": _DECOY,
    "fgsm": replace(_STILL, attack=Fgsm(), epsilon=24),
    "mim": replace(_OTHER, attack=Mim(steps=10, momentum=1), ensemble="together"),
    "ifgsm": replace(_OTHER, attack=Ifgsm(steps=24, delta=5)),
    "cw": replace(_OTHER, attack=Cw(steps=24, constant=5000, rate=0.4, confidence=100)),
    # A line search needs an objective that stays the same from call to call.
    "lbfgs": replace(_STILL, attack=Lbfgs(steps=12, constant=5000)),
    "greedy": replace(_OTHER, attack=_GREEDY, epsilon=24, alpha=1, mask=0),
    "combined": replace(_OTHER, attack=_GREEDY, epsilon=24, space="yuv", centre="activation"),
    "jsma": replace(_OTHER, attack=Jsma(steps=24, pixels=50), epsilon=40),
    "minimal": replace(_OTHER, attack=Minimal(steps=20), least=True),
}
# An attack that is not tuned for tiles above starts from its own defaults.
PRESETS |= {name: replace(_OTHER, attack=kind()) for name, kind in ATTACKS.items() if name not in PRESETS}
