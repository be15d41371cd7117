"""The files in a folder, a zip or a tar. Nothing is ever extracted to disk."""

import io
import lzma
import os
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO

from captcha_server.errors import CaptchaError, UnusableError

MAX_FILE_BYTES = 64 * 2**20
TOO_LARGE = f"larger than {MAX_FILE_BYTES // 2**20} MB"

_SYSTEM_FILES = {"__macosx", "thumbs.db", "ehthumbs.db", "desktop.ini", "@eadir", "icon\r"}
_READ_ERRORS = (
    OSError,
    EOFError,
    RuntimeError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    tarfile.TarError,
)
_ZIP_UTF8_FLAG = 0x800


@dataclass(frozen=True)
class Entry:
    path: PurePosixPath
    open: Callable[[], IO[bytes] | None] = lambda: None
    fault: str | None = None
    listed_size: int = 0

    def read(self) -> bytes:
        try:
            file = None if self.fault else self.open()
            if file is None:
                raise UnusableError(self.fault)
            with file:
                # Asking for the limit at once would map that much fresh memory for every file.
                data = file.read(min(self.listed_size, MAX_FILE_BYTES) + 1)
                if len(data) > self.listed_size:
                    data += file.read(MAX_FILE_BYTES + 1 - len(data))
        except _READ_ERRORS as error:
            raise UnusableError(f"cannot be read: {error}") from error
        if len(data) > MAX_FILE_BYTES:
            raise UnusableError(TOO_LARGE)
        return data


@contextmanager
def open_entries(path: Path) -> Iterator[list[Entry]]:
    """Every entry but the operating system's own, in the order that is quickest to read."""
    require_present(path)
    if path.is_dir():
        yield _visible(_folder_entries(path))
    else:
        with _open_archive(path) as archive:
            yield _visible(
                _tar_entries(archive) if isinstance(archive, tarfile.TarFile) else _zip_entries(archive)
            )


def require_present(path: Path) -> None:
    if not (path.is_dir() or path.is_file()):
        raise CaptchaError(f"There is no folder or archive at {path}.")


def _open_archive(path: Path) -> tarfile.TarFile | zipfile.ZipFile:
    try:
        # Without ignore_zeros, one damaged header would silently end the archive.
        return tarfile.open(path, ignore_zeros=True) if tarfile.is_tarfile(path) else zipfile.ZipFile(path)
    except (*_READ_ERRORS, UnicodeDecodeError) as error:
        raise CaptchaError(
            f"{path} is not a folder, or a zip or tar archive that opens ({error})."
        ) from error


def _visible(entries: Iterator[Entry]) -> list[Entry]:
    return [entry for entry in entries if not is_hidden(entry.path)]


def is_hidden(path: PurePosixPath) -> bool:
    return any(map(_is_hidden, path.parts))


def _is_hidden(name: str) -> bool:
    return (name.startswith(".") and name != "..") or name.lower() in _SYSTEM_FILES


def _folder_entries(root: Path) -> Iterator[Entry]:
    root = root.resolve()
    unreadable: list[OSError] = []
    for folder, folders, files in os.walk(root, onerror=unreadable.append):
        folders[:] = sorted(name for name in folders if not _is_hidden(name))
        here = Path(folder)
        within = PurePosixPath(here.relative_to(root))
        for name in [*sorted(files), *(name for name in folders if (here / name).is_symlink())]:
            yield _folder_entry(within / name, here / name, root)
    for error in unreadable:
        yield Entry(PurePosixPath(Path(error.filename).relative_to(root)), fault=error.strerror)


def _folder_entry(path: PurePosixPath, file: Path, root: Path) -> Entry:
    with suppress(OSError):
        if file.is_symlink() and not Path(os.path.realpath(file)).is_relative_to(root):
            return Entry(path, fault="a link that leads outside the folder")
        if stat.S_ISREG((status := file.stat()).st_mode):
            return Entry(path, partial(io.FileIO, file), listed_size=status.st_size)
    return Entry(path, fault="not a readable, ordinary file")


def _zip_entries(archive: zipfile.ZipFile) -> Iterator[Entry]:
    for member in archive.infolist():
        name = member.filename
        if not member.flag_bits & _ZIP_UTF8_FLAG:
            with suppress(UnicodeError):  # macOS and Info-ZIP write UTF-8 names without saying so.
                name = name.encode("cp437").decode()
        if not name.endswith(("/", "\\")):
            ordinary = not stat.S_ISLNK(member.external_attr >> 16)
            yield _archived(name, partial(archive.open, member), member.file_size, ordinary)


def _tar_entries(archive: tarfile.TarFile) -> Iterator[Entry]:
    try:
        for member in archive:
            if not member.isdir():
                yield _archived(
                    member.name, partial(archive.extractfile, member), member.size, member.isfile()
                )
    except _READ_ERRORS as error:
        yield Entry(PurePosixPath("the rest of the archive"), fault=f"damaged: {error}")


def _archived(name: str, opener: Callable[[], IO[bytes] | None], size: int, ordinary: bool) -> Entry:
    path = PurePosixPath(name.replace("\\", "/"))
    fault = None
    if path.is_absolute() or ".." in path.parts or PureWindowsPath(name).is_absolute():
        fault = "its path leads outside the archive"
    elif not ordinary:
        fault = "a link or a device, not an ordinary file"
    elif size > MAX_FILE_BYTES:
        fault = TOO_LARGE
    return Entry(path, opener, fault, size)
