"""Recipes and their typed settings, from which flags and forms follow. They need no torch or database."""

from captcha_server.recipes.presets import DEFAULT_ATTACK, PRESETS
from captcha_server.recipes.schema import PERTURBATIONS, Perturbation, Recipe
from captcha_server.recipes.variation import settings_of, vary

__all__ = ["DEFAULT_ATTACK", "PERTURBATIONS", "PRESETS", "Perturbation", "Recipe", "settings_of", "vary"]
