"""The command line: how soon it answers, and how fast it imports."""

import os
import random
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from PIL import Image, ImageChops

from benchmarks.ratios import in_turns, print_ratio, spread


def command(data_dir: Path | str, *arguments: object) -> float:
    """Run it, and return its peak memory in MB."""
    whole = [sys.executable, "-m", "captcha_server", *map(str, arguments)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(whole, env=os.environ | {"CAPTCHA_DATA_DIR": str(data_dir)}, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    assert not status, arguments
    return usage.ru_maxrss / 1000


def startup(data: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        command(folder, "corpus", "add", data / "photos")
        lines = ("--help", "site add example.com", "corpus list")
        seconds, _ = in_turns(
            {line: lambda _, line=line: command(folder, *line.split()) for line in lines}, range(7)
        )
    for line, times in seconds.items():
        print(f"`{line}`: {spread(times)} s. Target: 0.5.")


def write_photographs(data: Path, folder: Path, count: int, size: tuple[int, int]) -> None:
    """Crops of the photographs at one size, with a sensor's grain so that they compress like real ones."""
    originals, grain = sorted((data / "photos").glob("*/*")), Image.effect_noise(size, 4).convert("RGB")

    def write(number: int) -> None:
        path, rng = originals[number % len(originals)], random.Random(number)
        with Image.open(path) as whole:
            box = [side * (edge + rng.uniform(0, 0.15)) for edge in (0, 0.85) for side in whole.size]
            picture = whole.convert("RGB").resize(size, Image.Resampling.BILINEAR, tuple(box))
        (folder / path.parent.name).mkdir(parents=True, exist_ok=True)
        ImageChops.add(picture, grain, offset=-128).save(
            folder / path.parent.name / f"{number}.jpg", quality=88
        )

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        list(threads.map(write, range(count)))


def importing(data: Path) -> None:
    """The whole command, from its start on an empty folder to its exit. It takes under a minute."""
    compare_import(data, 1000, (320, 240), 7, "0.35")


def large_imports(data: Path) -> None:
    compare_import(data, 10_000, (320, 240), 3, "0.35")
    compare_import(data, 1000, (1024, 768), 3, "1")
    compare_import(data, 100, (4000, 3000), 3, "1")


def compare_import(data: Path, count: int, size: tuple[int, int], rounds: int, target: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_photographs(data, photographs := Path(folder, "photographs"), count, size)
        os.sync()  # Or the first contender shares the machine with their writing.

        def ours(number: int) -> float:
            return command(Path(folder, str(number)), "corpus", "add", photographs)

        def pillow(_: int) -> int:
            return sum(bool(Image.open(path).load()) for path in photographs.glob("*/*"))

        seconds, results = in_turns({"ours": ours, "again": ours, "Pillow": pillow}, range(rounds))
    first, again, peer = (spread(times) for times in seconds.values())
    print(f"  ours {first} s in {max(results['ours']):.0f} MB, and {again} s again; Pillow {peer} s")
    work = f"Importing {count:,} of {size[0]}x{size[1]} against Pillow"
    print_ratio(work, seconds["Pillow"], seconds["ours"], target)
