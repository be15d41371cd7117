"""The table of attacks and their typed settings. Flags follow from it; it needs no torch or database."""

from captcha_server.recipes.presets import DEFAULT_ATTACK, PRESETS
from captcha_server.recipes.schema import Decoy, Fgsm, Mim, Recipe
from captcha_server.recipes.variation import settings_of, vary

__all__ = ["DEFAULT_ATTACK", "PRESETS", "Decoy", "Fgsm", "Mim", "Recipe", "settings_of", "vary"]
