"""Results kept as they are made, so that an interrupted run resumes."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

Results = dict[str, Tensor]


def journalled(folder: Path, inputs: object, compute: Callable[[], Results]) -> Results:
    """`inputs` must spell out, in its repr, everything that the results depend on."""
    path = folder / "journal" / f"{hashlib.sha256(repr(inputs).encode()).hexdigest()[:20]}.safetensors"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        results = {name: value.cpu().contiguous().clone() for name, value in compute().items()}
        save_file(results, partial := path.with_suffix(".partial"))
        partial.replace(path)
    return load_file(path)


def joined(parts: Sequence[Results]) -> Results:
    keys = dict.fromkeys(key for part in parts for key in part)
    return {key: torch.cat([part[key] for part in parts if key in part]) for key in keys}
