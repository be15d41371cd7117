"""Finding damage in an SQLite file, and clearing the way for a new one."""

import fcntl
import os
import shutil
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import BinaryIO

from captcha_server.errors import CaptchaError, first_line, is_damage


def find_damage(file: Path) -> str | None:
    """Read every page and index of the file, and return the first fault in SQLite's words."""
    with closing(sqlite3.connect(f"{file.absolute().as_uri()}?mode=rw", uri=True, timeout=30)) as connection:
        return check_integrity(connection)


def check_integrity(connection: sqlite3.Connection) -> str | None:
    try:
        [verdict] = connection.execute("PRAGMA integrity_check(1)").fetchone()
    except sqlite3.DatabaseError as error:
        if not is_damage(error):
            raise
        return first_line(error)
    except UnicodeDecodeError:  # SQLite's message quotes the damaged bytes.
        return "its schema is unreadable"
    return None if verdict == "ok" else str(verdict).splitlines()[-1]


def set_aside(file: Path) -> Path:
    """Copy a damaged database and its log to a new name, then leave it empty. Returns the copy's path.

    The file itself stays, so it keeps its owner, and a process that is just opening it gets no stale one.
    """
    copy = file.with_name(f"{file.name}.damaged-{time.strftime('%Y%m%d-%H%M%S')}")
    while copy.exists():
        copy = copy.with_name(f"{copy.name}+")
    with file.open("r+b") as damaged:
        try:
            # Every SQLite connection holds a lock on part of a file that is in WAL mode.
            fcntl.lockf(damaged, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError, PermissionError:
            # A server would keep the old keys without the record of spent tokens, and accept those again.
            raise CaptchaError(
                f"{file} is damaged and still in use. Stop the server and any generator, then restore again."
            ) from None
        _copy_durably(damaged, copy)
        with suppress(FileNotFoundError), Path(f"{file}-wal").open("rb") as log:
            _copy_durably(log, Path(f"{copy}-wal"))
        for suffix in ("-wal", "-shm", "-journal"):
            Path(f"{file}{suffix}").unlink(missing_ok=True)
        damaged.truncate(0)
    return copy


def empty_if_damaged(file: Path) -> str | None:
    """Empty a damaged file whose rows nobody needs, while others may have it open. Returns the fault."""
    if damage := file.exists() and find_damage(file):
        with closing(sqlite3.connect(file, timeout=30)) as connection:
            with suppress(sqlite3.DatabaseError):  # Trying to read the schema keeps the file in WAL mode.
                connection.execute("SELECT 1 FROM sqlite_schema")
            connection.setconfig(sqlite3.SQLITE_DBCONFIG_RESET_DATABASE)
            connection.execute("VACUUM")
    return damage or None


def _copy_durably(origin: BinaryIO, path: Path) -> None:
    path.touch(mode=0o600, exist_ok=False)
    try:
        with path.open("wb") as copy:
            shutil.copyfileobj(origin, copy)
            copy.flush()
            os.fsync(copy.fileno())
    except OSError:
        path.unlink()
        raise
