import os
import subprocess
import sys

import pytest
from PIL import ExifTags, Image

from tests.support.pictures import encoded, write_files

CAPPED_COMMAND = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9))
from captcha_server.cli import main
main()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux counts mapped memory against this cap")
def test_the_largest_pictures_import_in_a_gigabyte_on_many_cores(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    largest = encoded(Image.new("LA", (12_600, 9_450), (90, 200)), exif=exif, compress_level=1)
    # Bytes after its end make each a different file, so each is decoded.
    folder = write_files(tmp_path / "large", {f"{n}.png": largest + bytes(n) for n in range(3)})
    result = subprocess.run(
        [sys.executable, "-c", CAPPED_COMMAND, "corpus", "add", folder, "--category", "dog"],
        env=os.environ | {"PYTHON_CPU_COUNT": "64", "OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert (result.stderr, result.stdout.partition("\n")[0]) == ("", "Added 1, already present 2, skipped 0.")
