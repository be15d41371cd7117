"""Run us and our peers side by side, and print ratios with their spread. It takes about 25 minutes.

usage: python -m benchmarks DATA [ROW...]

DATA holds nips2017/ and photos/CATEGORY/. Install the peers with `pip install -e ".[bench]"` and
`pip install --no-deps adv-lib`, whose plotting dependency, visdom, no longer builds.
"""

import argparse
import multiprocessing
from importlib import import_module
from pathlib import Path

ROWS = {
    "fgsm": "attacks",
    "mim": "attacks",
    "cw": "attacks",
    "search": "attacks",
    "tile": "tiles",
    "around_crafting": "tiles",
    "flows": "serving",
    "scale": "serving",
    "postgresql": "serving",
    "contention": "serving",
    "startup": "commands",
    "importing": "commands",
    "large_imports": "commands",
    "suggestions": "suggestions",
}

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("data", type=Path)
parser.add_argument("rows", nargs="*", metavar="ROW", help=f"Any of {', '.join(ROWS)}. All, if none.")
arguments = parser.parse_args()
if unknown := set(arguments.rows) - set(ROWS):
    parser.error(f"There is no row {min(unknown)}.")
for row in arguments.rows or ROWS:
    # A process each, so that no row inherits another's memory or allocator settings.
    process = multiprocessing.get_context("fork").Process(
        target=lambda row=row: getattr(import_module(f"benchmarks.{ROWS[row]}"), row)(arguments.data)
    )
    process.start()
    process.join()
    if process.exitcode:
        parser.exit(1, f"The row {row} failed.\n")
