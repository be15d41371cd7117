"""Which folder in a path names the picture's category."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from captcha_server.corpus.categories import category_key
from captcha_server.corpus.framing import SUFFIXES

_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}


def category_folders(paths: Sequence[PurePosixPath]) -> dict[PurePosixPath, str | None]:
    """The top folder of each path, below any that wrap the whole corpus or split a data set.

    Folders inside a category belong to it. A file outside every category has None.
    """
    folders = {path: path.parts[:-1] for path in paths}
    pictures = [path for path in paths if path.suffix.lower() in SUFFIXES]
    while wrappers := _wrappers([folders[path] for path in pictures if folders[path]]):
        folders = {
            path: parts[1:] if parts and category_key(parts[0]) in wrappers else ()
            for path, parts in folders.items()
        }
    return {path: parts[0] if parts else None for path, parts in folders.items()}


def _wrappers(nested: Sequence[tuple[str, ...]]) -> set[str]:
    tops = {category_key(parts[0]) for parts in nested}
    mostly_deeper = 2 * sum(len(parts) > 1 for parts in nested) > len(nested)
    return tops if mostly_deeper and (len(tops) == 1 or tops <= _SPLITS) else set()
