"""The files in a folder, a zip or a tar. Nothing is ever extracted to disk."""

import io
import lzma
import os
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO

from captcha_server.corpus.ambiguity import decode_names
from captcha_server.errors import CaptchaError, UnusableError

MAX_FILE_BYTES = 64 * 2**20
SUFFIXES = {
    f".{suffix}"
    for suffix in ("avif", "bmp", "gif", "heic", "heif", "jfif", "jpeg", "jpg", "png", "tif", "tiff", "webp")
}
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
_ZIP_UNICODE_PATH = b"\x75\x70"
_NOT_ORDINARY = "a link or a device, not an ordinary file"


@dataclass(frozen=True)
class Entry:
    """A file to import. With a `fault`, it is skipped unread."""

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
def open_entries(path: Path, encoding: str | None = None) -> Iterator[list[Entry]]:
    """List every entry but the operating system's own, in the order that is quickest to read.

    `encoding` is that of the names which are not known to be UTF-8.
    """
    if path.is_dir():
        yield _named(_folder_entries(path), encoding)
    elif not path.is_file():
        raise CaptchaError(f"There is no folder or archive at {path}.")
    else:
        with _open_archive(path) as archive:
            if isinstance(archive, tarfile.TarFile):
                members = _named(_tar_entries(archive), encoding)
            else:
                members = _named(_zip_entries(archive, encoding), encoding)
            yield _visible(_checked(entry) for entry in members if not entry.path.name.endswith("\\"))


def _open_archive(path: Path) -> tarfile.TarFile | zipfile.ZipFile:
    try:
        # Without ignore_zeros, one damaged header would silently end the archive.
        return tarfile.open(path, ignore_zeros=True) if tarfile.is_tarfile(path) else zipfile.ZipFile(path)
    except (*_READ_ERRORS, ValueError) as error:
        raise CaptchaError(
            f"{path} is not a folder, or a zip or tar archive that opens ({error})."
        ) from error


def _named(entries: Iterable[Entry], encoding: str | None) -> list[Entry]:
    visible = _visible(entries)
    paths = decode_names([str(entry.path) for entry in visible], encoding)
    return [
        entry if path == str(entry.path) else replace(entry, path=PurePosixPath(path))
        for entry, path in zip(visible, paths, strict=True)
    ]


def _visible(entries: Iterable[Entry]) -> list[Entry]:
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


def _zip_entries(archive: zipfile.ZipFile, encoding: str | None) -> Iterator[Entry]:
    # zipfile reads a name of unknown encoding as cp437, which loses no byte.
    unstated = {
        member: member.orig_filename.encode("cp437")
        for member in archive.infolist()
        if not member.flag_bits & _ZIP_UTF8_FLAG and not _has_unicode_path(member)
    }
    # macOS and Info-ZIP write UTF-8 without saying so. One name can pass for it by chance, so all must.
    is_utf8 = not encoding and all(
        name.decode(errors="replace").encode() == name for name in unstated.values()
    )
    for member in archive.infolist():
        name = member.filename
        if member in unstated:
            name = unstated[member].decode("utf-8" if is_utf8 else "ascii", "surrogateescape")
        if not name.endswith("/"):
            fault = _NOT_ORDINARY if stat.S_ISLNK(member.external_attr >> 16) else None
            yield Entry(PurePosixPath(name), partial(archive.open, member), fault, member.file_size)


def _has_unicode_path(member: zipfile.ZipInfo) -> bool:
    """zipfile takes the name from this field, but does not tell whether there was one."""
    return _ZIP_UNICODE_PATH in member.extra and member.filename.encode() in member.extra


def _tar_entries(archive: tarfile.TarFile) -> Iterator[Entry]:
    try:
        for member in archive:
            if not member.isdir():
                fault = None if member.isfile() else _NOT_ORDINARY
                yield Entry(
                    PurePosixPath(member.name), partial(archive.extractfile, member), fault, member.size
                )
    except _READ_ERRORS as error:
        yield Entry(PurePosixPath("the rest of the archive"), fault=f"damaged: {error}")


def _checked(entry: Entry) -> Entry:
    """Check an archive's entry. Decode its name first, since a Japanese letter can hold a backslash."""
    path, fault = PurePosixPath(str(entry.path).replace("\\", "/")), entry.fault
    if path.is_absolute() or ".." in path.parts or PureWindowsPath(path).is_absolute():
        fault = "its path leads outside the archive"
    elif entry.listed_size > MAX_FILE_BYTES:
        fault = TOO_LARGE
    return replace(entry, path=path, fault=fault)
