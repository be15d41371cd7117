"""A bot that remembers the sources of the challenges that it passes."""

import math
import random
from statistics import fmean, median

from captcha_server.audit.report import Memory
from captcha_server.balance import GRID_SIZE
from captcha_server.challenges.limits import SITE_SECONDS_A_FAILURE

_RUNS = 15
_ATTEMPTS_ON_SCENES = 10_000
_LARGEST_SIMULATED = 3000  # By then attempts grow in proportion to the corpus, so larger ones are scaled.


def attempts_to_learn(sources: int, questions: int, grids: int, accuracy: float = 0.5) -> int:
    """Attempts until it passes half, if it gets an unknown tile right with this accuracy."""
    simulated = min(sources, _LARGEST_SIMULATED)
    runs = [_learn(simulated, questions, grids, accuracy, random.Random(seed)) for seed in range(_RUNS)]
    return round(median(runs) * sources / simulated)


def memory_row(sources: int, questions: int, solver_rate: float) -> Memory:
    accuracies = 0.5, max(0.5, solver_rate ** (1 / GRID_SIZE))
    attempts = (attempts_to_learn(sources, questions, grids, a) for a in accuracies for grids in (1, 2))
    return Memory(sources, *attempts)


def _learn(sources: int, questions: int, grids: int, accuracy: float, rng: random.Random) -> int:
    """Failures teach nothing, so it skips from pass to pass. Passes fall on the questions it knows best."""
    pool, unknown, attempts = 2 * sources / questions, [1.0] * questions, 0
    while True:
        chances = [(1 - share * (1 - accuracy)) ** GRID_SIZE for share in unknown]
        if (chance := fmean(chances) ** grids) >= 0.5:
            return attempts
        attempts += math.ceil(rng.expovariate(-math.log1p(-chance)))
        for question in rng.choices(range(questions), chances, k=grids):
            was_unknown = unknown[question] * accuracy / (1 - unknown[question] * (1 - accuracy))
            for _ in range(sum(rng.random() < was_unknown for _ in range(GRID_SIZE))):
                for asked in (question, (question + rng.randrange(1, questions)) % questions):
                    unknown[asked] = max(0, unknown[asked] - 1 / pool)


def gain_on_scenes(pool: int, solver_rate: float, tiles_an_hour: float) -> float:
    """What a bot that keeps every revealed label adds to its pass rate by the end of 10,000 attempts.

    It is the better of two bots. One is slow enough for its site to stay at one grid a challenge. The other
    is so quick that the generator replaces nothing, and gets two grids.
    """
    accuracy = max(0.5, solver_rate ** (1 / GRID_SIZE))
    slow = tiles_an_hour * SITE_SECONDS_A_FAILURE / 3600
    return max(_gain(pool, accuracy, 1, slow), _gain(pool, accuracy, 2, 0))


def _gain(pool: int, accuracy: float, grids: int, replaced_an_attempt: float) -> float:
    """Follows the expected number of labels that the bot knows among the scenes in service."""
    known, shown = 0.0, GRID_SIZE * grids
    for _ in range(_ATTEMPTS_ON_SCENES):
        by_solver = (1 - known / pool) * accuracy
        right = known / pool + by_solver
        known = max(0, known + right**shown * shown * by_solver / right - replaced_an_attempt)
    return float(right**shown - accuracy**shown)
