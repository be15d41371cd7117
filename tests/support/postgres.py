"""A throwaway PostgreSQL cluster from the system's package, on a Unix socket."""

import os
import shutil
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest

_USER = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.


def missing(what):
    """Skip for want of a program, except in CI, which installs them all."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")


def _run(folder, program, *arguments):
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    initdb = Path(shutil.which("initdb") or (debian or [missing("PostgreSQL")])[-1])
    command = [initdb.with_name(program), "-D", f"{folder}/cluster", *arguments]
    subprocess.run(command, user=_USER, cwd=folder, check=True, stdout=subprocess.DEVNULL)


def start_postgres(folder):
    _run(folder, "pg_ctl", "start", "-l", f"{folder}/log", "-o", f"-k {folder} -h '' -c fsync=off -N 500")


def crash_postgres(folder):
    _run(folder, "pg_ctl", "stop", "-m", "immediate")


@contextmanager
def running_postgres():
    with tempfile.TemporaryDirectory() as folder:
        if _USER:
            shutil.chown(folder, _USER)
        _run(
            folder,
            "initdb",
            "--username=captcha",
            "--auth=trust",
            "--encoding=UTF8",
            "--locale=C",
            "--no-sync",
        )
        start_postgres(folder)
        try:
            yield folder
        finally:
            crash_postgres(folder)


def fresh_database(socket_folder):
    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(
        host=socket_folder, user="captcha", dbname="postgres", autocommit=True
    ) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"postgresql://captcha@/{name}?host={socket_folder}"
