import sys

import click
import msgspec
lazy from tqdm import tqdm

from captcha_server.audit.report import ADAPTIVE, OFF_THE_SHELF, percent
from captcha_server.balance import MIN_PAIRS
from captcha_server.cli.shared import echo_json, json_option, open_install, pictures_option, share_bar
lazy from captcha_server.audit import auditing
lazy from captcha_server.audit.report import Report
lazy from captcha_server.pool.device_lock import locked_for_command
lazy from captcha_server.pool.recipe_book import find_recipe
lazy from captcha_server.pool.supplies import SUPPLIES

_SMALLEST_POOL = 2 * MIN_PAIRS


@click.command()
@click.option("--recipe", help="Audit only NAME or NAME:VERSION, not every recipe that has tiles.")
@click.option(
    "--sample", default=240, type=click.IntRange(_SMALLEST_POOL, 2400), help="Most sources a recipe."
)
@click.option(
    "--vlm-sample",
    type=click.IntRange(0, 2400),
    help="Sources shown to the vision-language model, which is slow. 0 leaves it out. "
    "It is 12 for your own pictures, and for scenes it is left out unless --ceiling is given.",
)
@pictures_option
@click.option(
    "--fine-tune", is_flag=True, help="Train three solvers on scenes, once: 30 minutes on two cores."
)
@click.option(
    "--ceiling", is_flag=True, help="Also train one on 5,000 new tiles of scenes, which takes longer."
)
@json_option
def audit(
    recipe: str | None,
    sample: int,
    vlm_sample: int | None,
    pictures: str | None,
    fine_tune: bool,
    ceiling: bool,
    as_json: bool,
) -> None:
    """Play solvers against the pool, offline. CAPTCHA_SOLVERS names their models."""
    engine, settings = open_install()
    recipe_id = find_recipe(engine, recipe).id if recipe else None
    with locked_for_command(settings), share_bar() as progress:
        reports = auditing.audit(
            engine,
            settings,
            sample_size=sample,
            asked_in_words=vlm_sample,
            recipe_id=recipe_id,
            supply=pictures,
            fine_tune=fine_tune,
            ceiling=ceiling,
            progress=progress,
            first_verdict=lambda verdict: tqdm.write(verdict, sys.stderr),
        )
    if as_json:
        echo_json({"recipes": msgspec.to_builtins(reports)})
    else:
        click.echo("\n\n".join("\n".join(_lines(report)) for report in reports))


def _lines(report: Report) -> list[str]:
    strongest = report.strongest
    lines = [
        f"The best solver that anyone can download passes {strongest.rate}: {strongest.strategy}.",
        f"Recipe {report.recipe} on {SUPPLIES[report.corpus].title}: "
        f"{report.sources} of {report.in_service} sources, {report.questions} questions, "
        f"{report.grids:,} grids.",
        f"Clarity {report.clarity:.1f} dB at the median and {report.least_clarity:.1f} at the least. "
        f"Colour noise {report.colour_noise:.1f}.",
        "",
        f"{'Solver':<23} {'Passes (95% interval)':<24} {'Clean':<6} Its best strategy",
        f"{'guessing':<23} {percent(report.guessing)}",
    ]
    for result in [*report.solvers, None, *report.models]:
        if result is None:
            lines += ["", "Each model alone"]
            continue
        clean = percent(result.clean.value) if result.clean else ""
        seen = " (SEEN by the recipe)" * result.seen
        lines.append(f"{result.solver:<23} {result.rate!s:<24} {clean:<6} {result.strategy}{seen}")
    columns = [result for solver in (OFF_THE_SHELF, ADAPTIVE) if (result := report.result(solver))]
    lines += ["", f"{'Category':<23} {''.join(f'{result.solver:<25}' for result in columns)}".rstrip()]
    for name in columns[0].categories:
        lines.append(f"{name:<23} {''.join(f'{r.categories[name]!s:<25}' for r in columns)}".rstrip())
    if report.memory_gain is not None:
        gain = f"{100 * report.memory_gain:.1f} points"
        memory = f"Keeping every revealed label gains the best solver {gain} in 10,000 attempts."
        return [*lines, "", memory, "That counts on the generators running now to replace revealed scenes."]
    lines += [
        "",
        "Attempts until a bot that remembers its passes wins half",
        f"{'Sources':>9} {'Guessing':>12} {'on two grids':>14} {'Best solver':>13} {'on two grids':>14}",
    ]
    for row in report.memory:
        lines.append("{:>9,} {:>12,} {:>14,} {:>13,} {:>14,}".format(*msgspec.structs.astuple(row)))
    return lines
