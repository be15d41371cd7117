"""The off-the-shelf, adaptive and trained solvers. Each yields a play for every strategy that it has."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from scipy.special import log_softmax

from captcha_server.audit.playing import Grids, Marks, Play, Scores
from captcha_server.audit.views import PLAIN, Features, ModelFeatures

_LOGITS_A_COSINE = 30
_RIDGES = (0.1, 1)


def off_the_shelf(table: Grids, sight: ModelFeatures) -> Iterator[Play]:
    for head, scores in _heads(table, [sight]).items():
        yield from table.cuts(head, scores[PLAIN])


def adaptive(table: Grids, sight: ModelFeatures) -> Iterator[Play]:
    for head, scores in _heads(table, [sight]).items():
        yield from _filtered(table, head, scores)


def all_together(table: Grids, sights: Sequence[ModelFeatures]) -> Iterator[Play]:
    heads = _heads(table, sights)
    for kind in ("cosine", "softmax"):
        voters = [scores for head, scores in heads.items() if head.endswith(kind)]
        votes = {
            view: np.sum([voter[view] / voter[PLAIN].std().clip(1e-12) for voter in voters], 0)
            for view in voters[0]
        }
        yield from _filtered(table, f"all models together, {kind}", votes)


def trained(table: Grids, sights: Sequence[ModelFeatures]) -> Iterator[Play]:
    """Ridge regression on labelled tiles. Each half of the sources is scored by a fit on the other half."""
    first_half = np.argsort(np.lexsort((table.decoy, table.category))) % 2 == 0
    labels = np.where(table.category[:, None] == np.arange(len(table.names)), 1.0, -1.0 * table.asked)
    inputs = {f"{sight.model} features": sight.views[PLAIN] for sight in sights}
    inputs["all features"] = np.hstack([view for sight in sights for view in sight.views.values()])
    for ridge in _RIDGES:
        for name, features in inputs.items():
            yield from table.cuts(f"ridge on {name}", _cross_fitted(features, labels, first_half, ridge))
            by_question = np.zeros_like(labels)
            for question, pool in enumerate(table.asked.T):
                fit = _cross_fitted(features[pool], labels[pool, question], first_half[pool], ridge)
                by_question[pool, question] = fit
            yield from table.cuts(f"ridge on {name}, a question at a time", by_question)
        yield from table.cuts(
            "ridge on every model's scores", _stacked(table, sights, labels, first_half, ridge)
        )


def _heads(table: Grids, sights: Sequence[ModelFeatures]) -> dict[str, Mapping[str, Scores]]:
    heads: dict[str, Mapping[str, Scores]] = {}
    for sight in sights:
        for head, scores in sight.scores(table.category).items():
            heads[f"{head}, cosine"] = scores
            heads[f"{head}, softmax"] = {
                view: log_softmax(_LOGITS_A_COSINE * s, 1) for view, s in scores.items()
            }
    return heads


def _filtered(table: Grids, head: str, scores: Mapping[str, Scores]) -> Iterator[Play]:
    for view, filtered in scores.items():
        yield from table.cuts(f"{head}, {view}", filtered, either_way=True)
        if view != PLAIN:
            yield from table.cuts(f"{head}, {view} minus plain", filtered - scores[PLAIN], either_way=True)


def _stacked(
    table: Grids, sights: Sequence[ModelFeatures], labels: Scores, first_half: Marks, ridge: float
) -> Scores:
    """One weighting of all models and filters for every question, which few labelled tiles can teach."""
    scores = np.stack([s for views in _heads(table, sights).values() for s in views.values()], -1)
    scores -= scores.mean(0, where=table.asked[..., None])
    rows, stacked = scores[table.asked], np.zeros_like(labels)
    halves = first_half[table.asked.nonzero()[0]]
    stacked[table.asked] = _cross_fitted(rows / rows.std(0).clip(1e-12), labels[table.asked], halves, ridge)
    return stacked


def _cross_fitted(features: Features, labels: Scores, first_half: Marks, ridge: float) -> Scores:
    predicted = np.zeros_like(labels)
    for known in (first_half, ~first_half):
        centred = features - features[known].mean(0)
        kernel = centred @ centred[known].T
        damping = ridge * max(np.trace(kernel[known]) / known.sum(), 1e-12) * np.eye(known.sum())
        predicted[~known] = kernel[~known] @ np.linalg.solve(kernel[known] + damping, labels[known])
    return predicted
