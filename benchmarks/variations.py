"""Audit the default recipe's ablations and every attack's preset on the same sources, as a Markdown table.

usage: python -m benchmarks.variations PHOTOS [--sources 36]

The judge's bar is lifted, so that no row is flattered by the tiles that it would lose.
"""

import argparse
import tempfile
from pathlib import Path

from msgspec.structs import replace
from sqlalchemy import func, select

from captcha_server.audit.approval import judge_recipe
from captcha_server.audit.auditing import audit
from captcha_server.audit.report import ADAPTIVE, OFF_THE_SHELF, percent
from captcha_server.corpus.importing import import_corpus
from captcha_server.db import open_database
from captcha_server.db.schema import tiles
from captcha_server.pool.generator import Generator
from captcha_server.pool.recipe_book import activate_recipe, save_recipe
from captcha_server.recipes import DEFAULT_ATTACK, PRESETS, vary
from captcha_server.settings import read_settings

CHANGES = (("alpha", 0), ("alpha", 1), ("mask", 0), ("sensitivity", 1), ("epsilon", 4))
RECIPES = PRESETS | {
    f"{name}-{value}": vary(PRESETS[DEFAULT_ATTACK], {name: value}) for name, value in CHANGES
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--sources", type=int, default=36)
    arguments, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as folder:
        settings = replace(read_settings(), data_dir=Path(folder), database_url=None)
        import_corpus(engine := open_database(settings), arguments.photos)
        generator = Generator(engine, settings)
        for name, recipe in RECIPES.items():
            activate_recipe(engine, saved := save_recipe(engine, name, replace(recipe, max_lean=4)))
            sum(generator.generate(arguments.sources))
            with engine.connect() as connection:
                within = select(func.count()).where(
                    tiles.c.recipe_id == saved.id, tiles.c.lean <= recipe.max_lean
                )
                rows.append([name, percent(connection.scalar(within) / arguments.sources)])
            rows[-1].append(f"{judge_recipe(engine, settings, saved).evidence:.0%}")
        reports = audit(engine, settings, sample_size=arguments.sources)
    print("| Recipe | Admissible | Gate | Off the shelf | Adaptive | Any model | Clarity | Colour noise |")
    for row, report in zip(rows, reports, strict=True):
        rates = [str(report.result(solver).rate) for solver in (OFF_THE_SHELF, ADAPTIVE)]
        looks = [f"{report.clarity:.1f}", f"{report.colour_noise:.1f}"]
        print(f"| {' | '.join([*row, *rates, str(report.strongest.rate), *looks])} |")


if __name__ == "__main__":
    main()
