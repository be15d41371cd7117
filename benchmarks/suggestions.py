"""How many of the labels that `corpus confirm --least 0.9` accepts are right, when half have no category.

The confidence was tuned on solver-training/ for every other category, from the first, and on the first 64
pictures of nips2017/. This uses the other categories and the other pictures.
"""

import csv
import random
from itertools import batched, combinations
from pathlib import Path

import torch
from timm.data import ImageNetInfo

from captcha_server.adversarial.language import SIGLIP, name_features
from captcha_server.adversarial.networks import Network
from captcha_server.adversarial.tensors import to_images
from captcha_server.corpus.framing import frame_file
from captcha_server.lab.suggestions import choose

_LEAST = 0.9
_PICTURES_A_CATEGORY = 20


def likenesses(files: list[bytes], names: list[str]) -> torch.Tensor:
    device = torch.device("cpu")
    network = Network.load(SIGLIP, device)
    batches = (to_images(batch, device) for batch in batched(map(frame_file, files), 8, strict=False))
    return torch.cat([network.embedding(images) for images in batches]) @ name_features(SIGLIP, names).T


def other_photographs(data: Path, names: list[str]) -> list[Path]:
    """Those whose ImageNet class is not defined by one of the names, as the monarch is by "butterfly"."""
    with (data / "nips2017/images.csv").open() as file:
        classes = {row["ImageId"]: int(row["TrueLabel"]) - 1 for row in csv.DictReader(file)}
    describe = ImageNetInfo().index_to_description
    paths = sorted((data / "nips2017/images").iterdir())[64:]
    return [path for path in paths if not any(name in describe(classes[path.stem], True) for name in names)]


def suggestions(data: Path) -> None:
    folders = sorted((data / "photos").iterdir())[1::2]
    names = [folder.name for folder in folders]
    paths = [path for folder in folders for path in sorted(folder.iterdir())[:_PICTURES_A_CATEGORY]]
    paths += other_photographs(data, names)
    truth = [path.parent.name for path in paths]
    likeness, rng, mixes = likenesses([path.read_bytes() for path in paths], names), random.Random(0), []
    for asked in combinations(range(len(names)), len(names) // 2):
        offered = [names[index] for index in asked]
        inside = [row for row, name in enumerate(truth) if name in offered]
        rows = inside + rng.sample([row for row in range(len(paths)) if row not in inside], len(inside))
        confidences, choices = choose(likeness[rows][:, asked])
        confirmed = [
            truth[row] == offered[choice]
            for row, confidence, choice in zip(rows, confidences, choices, strict=True)
            if confidence >= _LEAST and choice < len(offered)
        ]
        mixes.append((sum(confirmed), len(confirmed), len(inside)))
    right, total, labellable = map(sum, zip(*mixes, strict=True))
    worst = min(mix[0] / mix[1] for mix in mixes)
    print(
        f"Confirmed labels that are right, over {len(mixes)} mixes of {len(paths)} pictures: "
        f"{right / total:.1%}, and {worst:.1%} in the worst. Target: 98%. "
        f"Of the pictures that have a category, {right / labellable:.0%} were confirmed."
    )
