"""Putting exports in a folder. A failed export changes nothing, and none replaces another's data."""

import csv
import filecmp
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from captcha_server.errors import CaptchaError
from captcha_server.operations.staging import put_in_place, staging_folder

_CHALLENGES, _TRIALS, _PAYMENTS = "challenges.jsonl", "trials.csv", "payments.csv"


@contextmanager
def exporting_to(folder: Path, is_repeat: Callable[[Path, Path], bool]) -> Iterator[Path]:
    """Yield a folder to write to, whose files move to `folder` once all are written.

    They replace different files only if `is_repeat(folder, staged)` says that those are an earlier export.
    """
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with staging_folder(folder) as staged:
            yield staged
            # An index comes after the folders of files that it names.
            files = sorted(filter(Path.is_file, staged.rglob("*")), key=lambda file: -len(file.parts))
            places = {file: folder / file.relative_to(staged) for file in files}
            taken = [place for file, place in places.items() if _differs(place, file)]
            if taken and not is_repeat(folder, staged):
                raise CaptchaError(f"{taken[0]} exists, and holds other data. Choose another folder.")
            for file, place in places.items():
                place.parent.mkdir(exist_ok=True)
                put_in_place(file, place)
    except BaseException:
        if is_new:
            with suppress(OSError):
                folder.rmdir()
        raise


def holds_challenges(folder: Path, _: Path) -> bool:
    with suppress(FileNotFoundError), (folder / _CHALLENGES).open("rb") as file:
        line = file.readline(2**16)
        return line.startswith(b'{"category": ') and b'"tiles/' in line
    return False


def holds_same_study(folder: Path, staged: Path) -> bool:
    """Say whether the folder's trials or payments are of nobody, or of someone who is in the staged ones."""
    name = _PAYMENTS if (staged / _PAYMENTS).exists() else _TRIALS
    if not (folder / name).exists():
        return False
    earlier, now = _first_column(folder / name), _first_column(staged / name)
    same_heading, people = earlier[:1] == now[:1], set(earlier[1:])
    return same_heading and (not people or not people.isdisjoint(now[1:]))


def _first_column(path: Path) -> list[str]:
    with suppress(csv.Error), path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        return [row[0] for row in csv.reader(file) if row]
    return []


def _differs(place: Path, file: Path) -> bool:
    return place.exists() and not filecmp.cmp(place, file, shallow=False)
