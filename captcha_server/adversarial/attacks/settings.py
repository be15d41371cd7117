"""What every attack's settings class is built from."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar

from msgspec import Meta, Struct

Steps = Annotated[int, Meta(ge=1, le=2000, description="Gradient steps a picture")]
Momentum = Annotated[float, Meta(ge=0, le=1, description="Share of the running gradient kept each step")]
Delta = Annotated[float, Meta(gt=0, le=255, description="How far a step moves a value, in 8-bit levels")]
Pixels = Annotated[int, Meta(ge=1, le=3072, description="Values that a step moves, for each 32x32 pixels")]
Constant = Annotated[float, Meta(gt=0, le=1e6, description="Weight of fooling against the noise's size")]


class Attack(Struct, frozen=True, forbid_unknown_fields=True, tag_field="name", tag=str.lower):
    """The settings of one attack, which is named after the class and described by its docstring.

    The fields are the keyword arguments of `function`, and their defaults are what `perturb` uses. Stored
    recipes lack a field that is added later, so its default must leave the attack as it was.
    """

    function: ClassVar[Callable[..., Any]]
    """Takes an objective, images and epsilon, and returns noise."""
