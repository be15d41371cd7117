import os
import subprocess
import sys
import zipfile
from pathlib import Path

import requests

from tests.support.servers import serving


def test_the_wheel_migrates_and_serves_outside_the_checkout(tmp_path):
    checkout = Path(__file__).parents[2]
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, checkout]
    subprocess.run(build, check=True, capture_output=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    elsewhere = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    where = [sys.executable, "-c", "from captcha_server.resources import STATIC; print(STATIC)"]
    assert subprocess.check_output(where, text=True, **elsewhere).startswith(str(tmp_path))
    with serving("--no-generator", **elsewhere) as server:
        for path in (
            "/demo",
            "/1/api.js",
            "/widget/frame",
            "/static/languages/ar.js",
            "/widget/work.js",
        ):
            assert requests.get(server.url + path).status_code == 200
