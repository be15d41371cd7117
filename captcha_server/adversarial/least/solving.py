"""Each attack's way to its least noise."""

from dataclasses import replace

from captcha_server.adversarial.attacks import Attack, Cw, Fgsm, Greedy, Ifgsm, Jsma, Lbfgs, Minimal, bind
from captcha_server.adversarial.goals import Goal
from captcha_server.adversarial.least import ladders
from captcha_server.adversarial.least.minimal import minimal
from captcha_server.adversarial.least.problem import Problem
from captcha_server.adversarial.least.referees import march
from captcha_server.adversarial.least.search import Ladder, weakest
from captcha_server.adversarial.shaping import Shape
from captcha_server.adversarial.tensors import Images, Noise, each


def ladder_of(problem: Problem, attack: Attack) -> Ladder:
    """The attack's strengths. Unless the shaping is in the loop, one ladder serves every shaping."""
    match attack:
        case Fgsm():
            return ladders.fgsm_ladder(problem, attack)
        case Cw():
            return ladders.iteration_ladder(problem, attack)
        case Lbfgs():
            return ladders.constant_ladder(problem, attack)
        case Greedy():
            return ladders.stretch_ladder(march(problem, bind(attack), Goal.gap_from_afar))
        case Ifgsm() | Jsma():
            return ladders.stretch_ladder(march(problem, bind(attack), Goal.log_odds))
        case Minimal():
            return ladders.stretch_ladder(_unshaped_minimal(problem, attack))
    return ladders.epsilon_ladder(problem, attack)


def least_noise(problem: Problem, attack: Attack) -> Images:
    """The pictures with the least noise found. Ask the goal whether they fool: some may not."""
    if isinstance(attack, Minimal) and problem.in_loop:
        return problem.images + minimal(problem, steps=attack.steps)
    if not (problem.eight_bit and isinstance(attack, Cw | Lbfgs)):
        return _or_clean(problem, weakest(problem, ladder_of(problem, attack)))
    # These two work in fractions of a level. Scaled up, their largest changes outlast rounding.
    smooth = replace(problem, eight_bit=False)
    noise = weakest(problem, ladders.stretch_ladder(weakest(smooth, ladder_of(smooth, attack))))
    if len(rows := (~problem.solved(noise)).nonzero()[:, 0]):
        noise[rows] = weakest(problem[rows], ladder_of(problem[rows], attack))
    return _or_clean(problem, noise)


def _or_clean(problem: Problem, noise: Noise) -> Images:
    """A picture that needed no noise gets none."""
    return problem.images.where(each(problem.solved(0 * noise)), problem.finished(noise))


def _unshaped_minimal(problem: Problem, attack: Minimal) -> Noise:
    plain = Shape(alpha=1, mask=problem.shape.mask**0, yuv=False)
    noise = minimal(replace(problem, shape=plain, eight_bit=False), steps=attack.steps)
    return problem.shape.origin(problem.images + noise) - problem.origin
