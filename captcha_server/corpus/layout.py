"""Which folder in a path names the picture's category, and which ones only package a data set."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePosixPath

from captcha_server.corpus.ambiguity import AmbiguousError
from captcha_server.corpus.entries import SUFFIXES
from captcha_server.corpus.names import name_key, printable

_SPLITS = {
    *("train", "training", "trainval", "val", "valid", "validation", "test", "testing", "dev", "eval"),
    *("evaluation", "holdout", "pred", "predict", "prediction", "unlabeled", "unlabelled", "unsorted"),
}
_PICTURES = {"image", "images", "img", "imgs", "photos", "pics", "pictures", "jpeg", "jpg", "png"}
_FILLERS = _PICTURES | {
    "batch",
    "data",
    "dataset",
    "datasets",
    "final",
    "fold",
    "part",
    "raw",
    "set",
    "split",
}
_ALWAYS_ANNOTATIONS = {"annotation", "annotations", "trimaps", "groundtruth"}
_ANNOTATIONS = _ALWAYS_ANNOTATIONS | {
    "gt",
    "label",
    "labels",
    "mask",
    "masks",
    "segmentation",
    "segmentations",
}
_DEEPEST = 32
_NAMES_SHOWN = 4


@dataclass(eq=False)
class _Folder:
    """A folder that has pictures somewhere inside it."""

    name: str
    children: dict[str, _Folder] = field(default_factory=dict)
    """By the keys of their names."""
    pictures: int = 0
    """How many it holds, at any depth."""
    annotations: set[str] = field(default_factory=set)
    """The keys of its folders of masks and the like, which are not among `children`."""

    @cached_property
    def words(self) -> frozenset[str]:
        """The words of its name, without numbers: "JPEGImages_2" has "jpeg" and "images"."""
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", self.name)
        return frozenset(re.findall(r"[^\W\d_]+", spaced.casefold()))

    @property
    def subject(self) -> frozenset[str]:
        """Its words, less those that only describe packaging."""
        return self.words - _SPLITS - _FILLERS

    @property
    def is_nested(self) -> bool:
        return 2 * _count(self.children.values()) > self.pictures

    @property
    def subjects_inside(self) -> set[str]:
        """The keys of its folders that could be categories."""
        return {key for key, child in self.children.items() if child.subject} if self.is_nested else set()


def category_folders(
    paths: Sequence[PurePosixPath], level: int | None = None
) -> dict[PurePosixPath, str | None]:
    """Give each path its category, or None if it is outside every one. Annotations are left out.

    Folders inside a category belong to it. With `level`, the category is that folder of each path, from 1.
    """
    root = _tree([path for path in paths if path.suffix.lower() in SUFFIXES] or paths)
    _set_annotations_apart(root)
    found = set(_categories_in(root, 0)) if level is None else set()
    found |= set(_namesakes(root, found, {name_key(folder.name) for folder in found}))
    categories: dict[tuple[str, ...], str | None] = {}
    for names in {path.parts[:-1] for path in paths}:
        folder, category = root, names[level - 1] if level and level <= len(names) else None
        for name in names[:_DEEPEST]:
            if name_key(name) in folder.annotations:
                break
            # A folder whose files lack a picture's extension is a category if its neighbours are.
            child = folder.children.get(name_key(name))
            if category is None and (
                child in found if child else not found.isdisjoint(folder.children.values())
            ):
                category = name
            folder = child or _Folder(name)
        else:
            categories[names] = category
    return {path: categories[names] for path in paths if (names := path.parts[:-1]) in categories}


def level_choices(paths: Sequence[PurePosixPath]) -> dict[str, str]:
    """Name some of the folders at each level that has several."""
    folders, choices = [_tree(paths)], {}
    for level in range(1, _DEEPEST):
        folders = [child for folder in folders for child in folder.children.values()]
        if len(folders) > 1:
            choices[str(level)] = _some_names(folders)
    return choices


def _tree(pictures: Sequence[PurePosixPath]) -> _Folder:
    root = _Folder("", pictures=len(pictures))
    for names, count in Counter(path.parts[:-1] for path in pictures).items():
        folder = root
        for name in names[:_DEEPEST]:
            folder = folder.children.setdefault(name_key(name), _Folder(name))
            folder.pictures += count
    return root


def _set_annotations_apart(folder: _Folder) -> None:
    """A folder called "masks" holds annotations only where it accompanies pictures. Else it is a category."""
    children = folder.children.values()
    own = folder.pictures - _count(children)
    beside_images = any(child.words & _PICTURES and not child.subject for child in children)
    accompanies = beside_images or (own and len(children) == 1)
    for key, child in list(folder.children.items()):
        is_only_that = child.subject <= _ANNOTATIONS | {"class", "object"}
        if (
            child.words & _ANNOTATIONS
            and is_only_that
            and (accompanies or child.words & (_ALWAYS_ANNOTATIONS | _SPLITS))
        ):
            folder.annotations.add(key)
            del folder.children[key]
        else:
            _set_annotations_apart(child)
    folder.pictures = own + _count(children)


def _categories_in(parent: _Folder, depth: int) -> list[_Folder]:
    packaging = _packaging_in(parent, depth)
    named = [child for child in parent.children.values() if child not in packaging]
    packaged = [found for child in packaging for found in _categories_in(child, depth + 1)]
    if _are_wrappers(named, depth):
        named = [found for child in named for found in _categories_in(child, depth + 1)]
    if len(named) == 1 and _count(named) < _count(packaging):
        return packaged
    # Beside a data set lie its figures and samples, and beside categories a folder of odd pictures.
    return max(packaged, named, key=_count)


def _packaging_in(parent: _Folder, depth: int) -> set[_Folder]:
    """Find the splits of a data set, the folders called "images" or the like, and nested copies."""
    children = parent.children.values()
    splits = Counter(child.subject for child in children if child.words & _SPLITS)
    parts = Counter(child.words for child in children if child.words & _FILLERS)
    packaging = {
        child
        for child in children
        if (child.words and not child.subject)
        or (child.words & _SPLITS and splits[child.subject] > 1)  # As in seg_train and seg_test.
        or (child.words & _SPLITS and child.name == parent.name)
        or parts[child.words] > 1  # As in skin_images_1 and skin_images_2.
        or sum(key in parent.children for key in child.children) > 1  # It repeats its neighbours.
    }
    # "Train" is a vehicle too.
    train, others = parent.children.get("train"), [child for child in children if child not in packaging]
    if train and len(others) >= splits[train.subject] and not train.children.keys() & parent.children.keys():
        if len(train.subjects_inside) > 1 and not any(other.subjects_inside for other in others):
            raise _which_level([train, *others], depth)
        packaging.remove(train)
    return packaging


def _are_wrappers(folders: Sequence[_Folder], depth: int) -> bool:
    """Say whether the categories are inside these folders, though their names do not say so."""
    nested = [folder for folder in folders if folder.is_nested]
    if len(folders) == 1 or not nested:
        return bool(nested)
    if len(nested) == len(folders) and all(map(_is_initial, folders)):
        return True
    shared = Counter(key for folder in nested for key in folder.subjects_inside)
    if sum(count > 1 and 2 * count > len(folders) for count in shared.values()) < 2:
        return False
    if len({folder.words for folder in folders}) == 1:  # They differ only in a number or a date.
        return True
    raise _which_level(folders, depth)


def _is_initial(folder: _Folder) -> bool:
    """Say whether it is a letter that holds the categories which begin with it, as in a/abbey."""
    return len(folder.name) == 1 and all(
        child.subject and key.startswith(name_key(folder.name)) for key, child in folder.children.items()
    )


def _namesakes(folder: _Folder, found: Collection[_Folder], keys: Collection[str]) -> Iterator[_Folder]:
    """Find the other folders that have the name of a category, and hold no category themselves."""
    for key, child in folder.children.items():
        if child not in found:
            if key in keys and not child.children:
                yield child
            yield from _namesakes(child, found, keys)


def _which_level(folders: Sequence[_Folder], depth: int) -> AmbiguousError:
    inner = [child for folder in folders for child in folder.children.values()]
    choices = {str(depth + 1): _some_names(folders), str(depth + 2): _some_names(inner)}
    return AmbiguousError("level", "It is not clear which folders are the categories.", choices)


def _some_names(folders: Sequence[_Folder]) -> str:
    names = sorted({printable(folder.name) for folder in folders})
    return ", ".join(names[:_NAMES_SHOWN]) + (", ..." if len(names) > _NAMES_SHOWN else "")


def _count(folders: Collection[_Folder]) -> int:
    return sum(folder.pictures for folder in folders)
