"""Our attacks against exact answers and against other people's implementations."""

import itertools
import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from skimage.metrics import structural_similarity
from torchattack import MIFGSM

from captcha_server.adversarial.attacks import Fgsm, Greedy, Ifgsm, Jsma, Lbfgs, Mim, bind
from captcha_server.adversarial.distances import perceptual_distance, sensitivity_map, similarity
from captcha_server.adversarial.goals import SAFE_MARGIN, Goal
from captcha_server.adversarial.least.ladders import Schedule, schedule_of
from captcha_server.adversarial.least.problem import Problem
from captcha_server.adversarial.least.search import weakest_strengths
from captcha_server.adversarial.perturbing import perturb
from captcha_server.adversarial.tensors import each, gradient, l2, to_images
from captcha_server.recipes.schema import Shaping
from tests.support.classifiers import linear_classifier, pictures, small_convnet
from tests.support.smooth import picture

with warnings.catch_warnings(action="ignore"):
    import foolbox

IMAGES = pictures(8)


def problem_of(network, images=IMAGES, **shaping):
    return Problem.of(Goal(network, network(images).argmax(1)), images, Shaping(**shaping), eight_bit=False)


def boundary(network):
    """A two-class linear model's normal, and how far each picture's logits are from a safe success."""
    logits = network(IMAGES)
    return network[1].weight[0] - network[1].weight[1], (logits[:, 0] - logits[:, 1]).abs() + SAFE_MARGIN


@pytest.mark.parametrize(
    ("attack", "settings", "slack"),
    [("minimal", {}, 1.01), ("lbfgs", {}, 1.45), ("cw", {"steps": 300, "constant": 2}, 1.03)],
)
def test_least_l2_on_a_linear_model_is_the_distance_to_its_boundary(attack, settings, slack):
    network = linear_classifier()
    normal, shortfall = boundary(network)
    outcome = perturb(network, IMAGES, attack, eight_bit=False, **settings)
    ratio = l2(outcome.images - IMAGES) / (shortfall / normal.norm())
    assert outcome.fooled.all()
    assert 0.999 < ratio.min() <= ratio.max() < slack


def test_minimal_finds_the_best_whole_levels_on_a_linear_model():
    """Buying one-level changes by gain for cost is exact, up to the last one bought."""
    network = linear_classifier()
    normal, shortfall = boundary(network)
    costs = (2 * torch.arange(60.0) + 1).expand(len(normal), -1)
    gains = (normal.abs()[:, None] / 255).expand_as(costs)
    order = (gains / costs).flatten().argsort(descending=True)
    bought = torch.searchsorted(gains.flatten()[order].cumsum(0), shortfall)
    best = costs.flatten()[order].cumsum(0)[bought].sqrt() / 255
    ratio = l2(perturb(network, IMAGES).images - IMAGES) / best
    assert 0.98 < ratio.min() <= ratio.max() < 1.02


def test_minimal_finds_the_least_grey_noise_on_a_linear_model():
    network = linear_classifier()
    normal, shortfall = boundary(network)
    best = shortfall / (normal.view(3, -1).sum(0).norm() / 3**0.5)
    noise = perturb(network, IMAGES, alpha=0, eight_bit=False).images - IMAGES
    assert l2(noise).tolist() == pytest.approx(best.tolist(), rel=0.01)


def test_fgsm_search_ends_on_the_first_strength_past_the_boundary():
    network = linear_classifier()
    normal, shortfall = boundary(network)
    problem = problem_of(network)
    expected = (shortfall / normal.abs().sum() / (0.025 / 255)).ceil()
    assert weakest_strengths(problem, schedule_of(problem, Fgsm())).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (Fgsm(), foolbox.attacks.FGSM()),
        (Ifgsm(steps=6, delta=1), foolbox.attacks.LinfBasicIterativeAttack(abs_stepsize=1 / 255, steps=6)),
    ],
)
def test_sign_attacks_give_foolboxs_noise(ours, theirs):
    network, epsilon = small_convnet(), 4 / 255
    problem = problem_of(network)
    _, expected, _ = theirs(
        foolbox.PyTorchModel(network, (0, 1), "cpu"), IMAGES, problem.goal.labels, epsilons=epsilon
    )
    noise = bind(ours)(problem.objective(Goal.log_odds), IMAGES, epsilon)
    assert ((IMAGES + noise - expected).abs() < 1e-5).float().mean() > 0.995


def test_mim_gives_torchattacks_noise():
    """Foolbox's MIM leaves out the L1 normalisation."""
    network, epsilon = small_convnet(), 4 / 255
    problem = problem_of(network)
    theirs = MIFGSM(network, lambda images: images, torch.device("cpu"), eps=epsilon, steps=5)
    noise = bind(Mim(steps=5, momentum=1))(problem.objective(Goal.log_odds), IMAGES, epsilon)
    assert ((IMAGES + noise - theirs(IMAGES, problem.goal.labels)).abs() < 1e-5).float().mean() > 0.995


def test_cw_gives_foolboxs_distances():
    network = small_convnet()
    theirs = foolbox.attacks.L2CarliniWagnerAttack(1, 100, 0.005, initial_const=1, abort_early=False)
    model = foolbox.PyTorchModel(network, (0, 1), "cpu")
    expected, _, fooled = theirs(model, IMAGES, network(IMAGES).argmax(1), epsilons=None)
    outcome = perturb(network, IMAGES, "cw", eight_bit=False, steps=100, rate=0.005, constant=1)
    assert fooled.all()
    assert l2(outcome.images - IMAGES).tolist() == pytest.approx(l2(expected - IMAGES).tolist(), rel=0.08)


def test_lbfgs_reaches_scipys_minimum_on_the_edge_of_the_box():
    network, epsilon = small_convnet(), 0.01
    problem = problem_of(network, IMAGES[:1])
    objective = problem.objective(Goal.log_likelihood)

    def loss_and_slope(values):
        noise = torch.tensor(values, dtype=torch.float32).view_as(problem.images).requires_grad_()
        loss = noise.square().sum() - objective(problem.images + noise).sum()
        return loss.item(), torch.autograd.grad(loss, noise)[0].flatten().double().numpy()

    start = np.zeros(problem.images.numel())
    theirs = minimize(
        loss_and_slope, start, jac=True, method="L-BFGS-B", bounds=[(-epsilon, epsilon)] * len(start)
    )
    ours = bind(Lbfgs(steps=40, constant=1))(objective, problem.images, epsilon).flatten().numpy()
    assert 0.1 < (np.abs(ours) > 0.999 * epsilon).mean() < 1
    assert loss_and_slope(ours)[0] == pytest.approx(theirs.fun, rel=0.01)


def test_jsma_picks_the_pair_that_papernots_saliency_map_does():
    network, image, target = small_convnet(), IMAGES[:1], 3
    jacobian = torch.autograd.functional.jacobian(lambda x: network(x).softmax(1)[0], image).flatten(1)
    own, others = jacobian[target], jacobian.sum(0) - jacobian[target]
    own, others = own[:, None] + own, others[:, None] + others
    saliency = (-own * others * (own > 0) * (others < 0)).fill_diagonal_(0)
    goal = Goal(network, torch.tensor([target]), targeted=True)
    noise = bind(Jsma(steps=1, pixels=2))(lambda x: goal.log_odds(network(x)), image, 1)
    assert noise.flatten().nonzero()[:, 0].tolist() == sorted(divmod(saliency.argmax().item(), len(own)))
    assert ((image + noise)[noise > 0] == 1).all()


def test_greedy_moves_the_values_of_highest_priority_and_stops_within_its_distance():
    weights = torch.randn(IMAGES.shape, generator=torch.Generator().manual_seed(0))

    def run(**settings):
        return bind(Greedy(pixels=20, delta=2.55, **settings))(
            lambda x: (x * weights).sum((1, 2, 3)), IMAGES, 1
        )

    priority = (weights.abs() / sensitivity_map(IMAGES)).flatten(1)
    chosen = (priority >= priority.topk(20).values[:, -1:]).view_as(weights)
    assert torch.allclose(run(steps=1, distance=70), 0.01 * weights.sign() * chosen)
    spent = perceptual_distance(IMAGES, IMAGES + run(steps=500, distance=70))
    assert 67 < spent.min() <= spent.max() <= 70


def test_the_gap_is_equation_8_and_keeps_its_gradient_when_probabilities_saturate():
    goal = Goal(None, torch.tensor([1, 1]), targeted=True)

    def exact(logits):
        p = logits.double().softmax(1)
        return p[:, 1] - (100 * p[:, [0, 2]]).exp().sum(1).log() / 100

    logits = torch.tensor([[1.0, 0.5, 0.9], [25.0, 2.0, 1.0]])
    assert goal.gap(logits).tolist() == pytest.approx(exact(logits).tolist(), abs=1e-3)
    assert torch.cosine_similarity(gradient(goal.gap, logits), gradient(exact, logits), eps=0).min() > 0.999
    assert gradient(goal.gap, 20 * logits)[1, 0] < -1e-5


def linear_walk(succeeds, start, stride, top):
    """Aksoy and Temizel's Algorithm 1, for one picture."""
    strength = start
    while not succeeds(strength):
        if strength == top:
            return 0
        strength = min(top, strength + stride)
    while strength > 1 and succeeds(strength - 1):
        strength -= 1
    return strength


@pytest.mark.parametrize(
    ("attack", "start", "stride"), [(Fgsm(), 400, 200), (Mim(steps=10, momentum=1), 18, 54)]
)
def test_the_search_ends_where_the_papers_walk_does_in_a_fraction_of_the_attacks(attack, start, stride):
    problem = problem_of(small_convnet(), alpha=0.2, mask=0.635, in_loop=False)
    schedule, probes = schedule_of(problem, attack), []

    def counted(rows, strengths):
        probes.extend(rows.tolist())
        return schedule.noise(rows, strengths)

    found = weakest_strengths(problem, replace(schedule, noise=counted))
    for row in torch.arange(len(problem)).split(1):

        def succeeds(strength, row=row):
            return problem[row].solved(schedule.noise(row, torch.tensor([strength]))).item()

        assert found[row].item() == linear_walk(succeeds, start, stride, schedule.top) > 0
    assert len(probes) <= 12 * len(problem)


def test_the_mim_schedule_starts_on_a_linear_models_answer_and_gives_the_attacks_own_noise():
    problem, attack = problem_of(linear_classifier()), Mim(steps=10, momentum=1)
    schedule = schedule_of(problem, attack)
    assert torch.equal(schedule.start, weakest_strengths(problem, schedule).clamp(max=18))
    problem, rows = problem_of(small_convnet()), torch.tensor([1, 0])
    alone = bind(attack)(problem[rows].objective(Goal.log_odds), problem[rows].origin, 0.03)
    assert torch.allclose(schedule_of(problem, attack).noise(rows, torch.tensor([30, 30])), alone)


@given(st.lists(st.lists(st.booleans(), min_size=30, max_size=30), min_size=1, max_size=4))
def test_where_success_is_not_monotone_the_search_still_ends_on_an_edge(patterns):
    table = torch.tensor([[False, *pattern] for pattern in patterns])
    images = torch.zeros(len(table), 3, 2, 2)
    goal = Goal(
        lambda x: torch.stack([0.5 - x[:, 0, 0, 0], 0 * x[:, 0, 0, 0]], 1), torch.zeros(len(table)).long()
    )
    schedule = Schedule(
        lambda rows, strengths: each(table[rows, strengths].float()), start=10, stride=10, top=30
    )
    found = weakest_strengths(Problem.of(goal, images, Shaping(), eight_bit=False), schedule)
    for outcomes, strength in zip(table.tolist(), found.tolist(), strict=True):
        edges = [
            index + 1 for index, pair in enumerate(itertools.pairwise(outcomes)) if pair == (False, True)
        ]
        assert strength in edges if any(outcomes[10::10]) else strength == 0


def test_ssim_agrees_with_scikit_image():
    clean = to_images([picture(seed, (128, 128)) for seed in range(2)], torch.device("cpu"))
    tiles = (clean + 0.05 * torch.randn(clean.shape, generator=torch.Generator().manual_seed(0))).clamp(0, 1)
    options = {"channel_axis": 0, "data_range": 1, "gaussian_weights": True, "use_sample_covariance": False}
    expected = [
        structural_similarity(a.numpy(), b.numpy(), **options) for a, b in zip(clean, tiles, strict=True)
    ]
    assert similarity(clean, tiles).tolist() == pytest.approx(expected, abs=0.002)
