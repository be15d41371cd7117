"""The off-the-shelf, adaptive and trained solvers. Each yields a play for every strategy that it has."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from scipy.special import log_softmax

from captcha_server.audit.playing import Grids, Indices, Play, Scores
from captcha_server.audit.views import PLAIN, Features, ModelFeatures

_LOGITS_A_COSINE = 30
_RIDGES = (0.1, 1)
_LABELLED_TILES = 120


def off_the_shelf(grids: Grids, seen: ModelFeatures) -> Iterator[Play]:
    for head, scores in _heads(grids, [seen]).items():
        yield from grids.cuts(head, scores[PLAIN])


def adaptive(grids: Grids, seen: ModelFeatures) -> Iterator[Play]:
    for head, scores in _heads(grids, [seen]).items():
        yield from filtered(grids, head, scores)


def all_together(grids: Grids, models: Sequence[ModelFeatures]) -> Iterator[Play]:
    heads = _heads(grids, models)
    for kind in ("cosine", "softmax"):
        voters = [scores for head, scores in heads.items() if head.endswith(kind)]
        votes = {
            view: np.sum([voter[view] / voter[PLAIN].std().clip(1e-12) for voter in voters], 0)
            for view in voters[0]
        }
        yield from filtered(grids, f"all models together, {kind}", votes)


def trained(grids: Grids, models: Sequence[ModelFeatures]) -> Iterator[Play]:
    """Ridge regression on labelled tiles. Each fold of the sources is scored by a fit on the next."""
    order = np.lexsort((grids.decoy, grids.category))
    folds = np.argsort(order) % max(2, round(len(order) / _LABELLED_TILES))
    labels = np.where(grids.category[:, None] == np.arange(len(grids.names)), 1.0, -1.0 * grids.asked)
    inputs = {f"{seen.model} features": seen.views[PLAIN] for seen in models}
    inputs["all features"] = np.hstack([view for seen in models for view in seen.views.values()])
    for ridge in _RIDGES:
        for name, features in inputs.items():
            yield from grids.cuts(f"ridge on {name}", _cross_fitted(features, labels, folds, ridge))
            by_question = np.zeros_like(labels)
            for question, pool in enumerate(grids.asked.T):
                fit = _cross_fitted(features[pool], labels[pool, question], folds[pool], ridge)
                by_question[pool, question] = fit
            yield from grids.cuts(f"ridge on {name}, a question at a time", by_question)
        yield from grids.cuts("ridge on every model's scores", _stacked(grids, models, labels, folds, ridge))


def _heads(grids: Grids, models: Sequence[ModelFeatures]) -> dict[str, Mapping[str, Scores]]:
    heads: dict[str, Mapping[str, Scores]] = {}
    for seen in models:
        for head, scores in seen.scores(grids.category).items():
            heads[f"{head}, cosine"] = scores
            heads[f"{head}, softmax"] = {
                view: log_softmax(_LOGITS_A_COSINE * s, 1) for view, s in scores.items()
            }
    return heads


def filtered(grids: Grids, head: str, scores: Mapping[str, Scores]) -> Iterator[Play]:
    for view, each in scores.items():
        yield from grids.cuts(f"{head}, {view}", each, either_way=True)
        if view != PLAIN:
            yield from grids.cuts(f"{head}, {view} minus plain", each - scores[PLAIN], either_way=True)


def _stacked(
    grids: Grids, models: Sequence[ModelFeatures], labels: Scores, folds: Indices, ridge: float
) -> Scores:
    """One weighting of all models and filters for every question, which few labelled tiles can teach."""
    scores = np.stack([s for views in _heads(grids, models).values() for s in views.values()], -1)
    scores -= scores.mean(0, where=grids.asked[..., None])
    rows, stacked = scores[grids.asked], np.zeros_like(labels)
    their_folds = folds[grids.asked.nonzero()[0]]
    stacked[grids.asked] = _cross_fitted(
        rows / rows.std(0).clip(1e-12), labels[grids.asked], their_folds, ridge
    )
    return stacked


def _cross_fitted(features: Features, labels: Scores, folds: Indices, ridge: float) -> Scores:
    predicted = np.zeros_like(labels)
    present = np.unique(folds)
    for fold, following in zip(present, np.roll(present, -1), strict=True):
        scored, known = folds == fold, folds == following
        if fold == following:
            break
        centred = features - features[known].mean(0)
        kernel = centred @ centred[known].T
        damping = ridge * max(np.trace(kernel[known]) / known.sum(), 1e-12) * np.eye(known.sum())
        predicted[scored] = kernel[scored] @ np.linalg.solve(kernel[known] + damping, labels[known])
    return predicted
