"""What an audit finds. Rates are shares of whole challenges."""

from msgspec import Struct

OFF_THE_SHELF, ADAPTIVE, TRAINED, VISION_LANGUAGE = "off-the-shelf", "adaptive", "trained", "vision-language"
FINE_TUNED, CEILING = "fine-tuned", "ceiling"


class Rate(Struct, frozen=True):
    """With its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{percent(self.value)} ({percent(self.low)} to {percent(self.high)})"


class Result(Struct, frozen=True):
    solver: str
    strategy: str
    """The best of those that the solver tried."""
    rate: Rate
    categories: dict[str, Rate]
    clean: Rate | None = None
    """The same solver on the sources, with no noise."""
    seen: bool = False
    """These very weights crafted or judged the tiles."""


class Memory(Struct, frozen=True):
    """Attempts until a bot that remembers the sources of its passes wins half its challenges."""

    sources: int
    guesser_one_grid: int
    guesser_two_grids: int
    solver_one_grid: int
    solver_two_grids: int


class Report(Struct, frozen=True, kw_only=True):
    recipe: str
    corpus: str
    sources: int
    in_service: int
    questions: int
    grids: int
    guessing: float
    clarity: float
    least_clarity: float
    colour_noise: float
    solvers: list[Result]
    models: list[Result]
    """Each model alone, off the shelf and adaptive."""
    memory: list[Memory]
    """For a corpus."""
    memory_gain: float | None = None
    """For scenes: what keeping every revealed label adds to the best solver's rate, over 10,000 attempts."""

    def result(self, solver: str) -> Result | None:
        return next((result for result in self.solvers if result.solver == solver), None)

    @property
    def strongest(self) -> Result:
        """The best solver that anyone can download, seen or not."""
        by_model = (OFF_THE_SHELF, ADAPTIVE, VISION_LANGUAGE)
        results = [result for result in (*self.solvers, *self.models) if result.solver in by_model]
        return max(results, key=lambda result: result.rate.value)


def percent(share: float) -> str:
    return (
        f"{share:.0%}"
        if share >= 0.0995 or not share
        else f"{share:.1%}"
        if share >= 0.00995
        else f"{share:.2%}"
    )
