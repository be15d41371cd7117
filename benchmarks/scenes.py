"""What a cut-out and a scene cost on one core, and how many scenes are plain.

usage: python -m benchmarks.scenes
"""

import itertools
import time

import numpy as np
import torch

from benchmarks.ratios import spread
from captcha_server.scenes.composing import SIDE, compose
from captcha_server.scenes.names import OBJECTS
from captcha_server.scenes.rendering import render

VARIANTS, BATCH, ROUNDS = 8, 16, 8


def rendered() -> torch.Tensor:
    rng, cut_outs, milliseconds = np.random.default_rng(0), [], []
    for name in OBJECTS:
        started = time.process_time()
        cut_outs.append([render(name, rng) for _ in range(VARIANTS)])
        milliseconds.append((time.process_time() - started) * 1000 / VARIANTS)
    print(f"A cut-out: {spread(milliseconds, 0)} ms of CPU over {len(OBJECTS)} objects.")
    return torch.from_numpy(np.array(cut_outs)).permute(0, 1, 4, 2, 3).contiguous()


def composed(cut_outs: torch.Tensor, side: int) -> None:
    """Compose every pair of objects in each round."""
    pairs = torch.tensor(list(itertools.combinations(range(len(OBJECTS)), 2)))
    generator, plain, milliseconds = torch.Generator().manual_seed(side), [], []
    for _ in range(ROUNDS):
        started = time.process_time()
        plain.append(
            torch.cat([compose(cut_outs, some, generator, side).plain for some in pairs.split(BATCH)])
        )
        milliseconds.append((time.process_time() - started) * 1000 / len(pairs))
    shares = torch.stack(plain).float().mean(0)
    print(f"A scene of {side} pixels: {spread(milliseconds)} ms of CPU over {ROUNDS} rounds.")
    print(f"  {shares.mean():.1%} are plain. Of {len(pairs)} pairs, {(shares == 0).sum()} never were.")


if __name__ == "__main__":
    torch.set_num_threads(1)
    bank = rendered()
    for pixels in (SIDE, 64):
        composed(bank, pixels)
