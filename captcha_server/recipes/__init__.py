"""The tables of attacks and their typed settings. Flags follow from them; they need no torch or database."""

from captcha_server.recipes.perturbations import PERTURBATIONS
from captcha_server.recipes.presets import DEFAULT_ATTACK, PRESETS
from captcha_server.recipes.schema import Perturbation, Recipe
from captcha_server.recipes.variation import settings_of, vary

__all__ = ["DEFAULT_ATTACK", "PERTURBATIONS", "PRESETS", "Perturbation", "Recipe", "settings_of", "vary"]
