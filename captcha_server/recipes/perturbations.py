"""Each attack's settings for finding the least noise that fools one classifier."""

from captcha_server.recipes.schema import (
    Cw,
    Decoy,
    Fgsm,
    Greedy,
    Ifgsm,
    Jsma,
    Lbfgs,
    Mim,
    Minimal,
    Perturbation,
)

_GREEDY = Greedy(steps=2000, pixels=20, delta=2.55, distance=1e6)

PERTURBATIONS = {
    "minimal": Perturbation(attack=Minimal(steps=40)),
    "fgsm": Perturbation(attack=Fgsm()),
    "mim": Perturbation(attack=Mim(steps=10, momentum=1)),
    "cw": Perturbation(attack=Cw(steps=40, constant=0.05, rate=0.002, confidence=0)),
    "greedy": Perturbation(attack=_GREEDY),
    "jsma": Perturbation(attack=Jsma(steps=400, pixels=2)),
    "ifgsm": Perturbation(attack=Ifgsm(steps=1000, delta=0.25)),
    "lbfgs": Perturbation(attack=Lbfgs(steps=15, constant=0.25)),
    "combined": Perturbation(attack=_GREEDY, alpha=0.6, mask=0.635, space="yuv"),
    "decoy": Perturbation(attack=Decoy(steps=10, momentum=0.85, stride=0.2, sparing=0.8)),
}
