from pathlib import Path
from typing import Any

import click
from msgspec.structs import asdict
lazy from tqdm import tqdm

from captcha_server.adversarial.attacks import ATTACKS
from captcha_server.cli.setting_flags import given_settings, setting_flags
from captcha_server.cli.shared import echo_json, json_option
from captcha_server.errors import CaptchaError
from captcha_server.recipes import PERTURBATIONS, vary
from captcha_server.settings import read_settings
lazy from captcha_server.adversarial import picture_files
lazy from captcha_server.adversarial.classifiers import load_classifier
lazy from captcha_server.adversarial.devices import choose_device

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def _list_attacks(context: click.Context, _: click.Parameter, wanted: bool) -> None:
    """Print the table that docs/attacks.md shows."""
    if not wanted:
        return
    click.echo("| Attack | Method | Its own settings, with their defaults |\n| --- | --- | --- |")
    for name, kind in ATTACKS.items():
        flags = [f"`--{key.replace('_', '-')} {value:.10g}`" for key, value in asdict(kind()).items()]
        click.echo(f"| `{name}` | {kind.__doc__} | {', '.join(flags) or 'None'} |")
    context.exit()


@click.command()
@click.argument("pictures", metavar="PICTURE...", nargs=-1, required=True, type=_FILE)
@click.option("--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="Gets STEM.png.")
@click.option("--model", default="resnet50", help="A timm classifier.")
@click.option("--attack", type=click.Choice(list(PERTURBATIONS), case_sensitive=False), default="minimal")
@click.option(
    "--list-attacks",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_list_attacks,
    help="Describe each attack and exit.",
)
@click.option("--target", help="A class to reach, by name or index. Otherwise any wrong class will do.")
@click.option(
    "--spend-distance",
    type=click.FloatRange(0, 1e6, min_open=True),
    help="Go on past success to this perceptual distance, for each 32x32 pixels.",
)
@click.option("--robust", is_flag=True, help="Spend it against noise, JPEG, blur, contrast and brightness.")
@click.option(
    "--as-is",
    is_flag=True,
    help="For a picture of the model's own size, fool the model only without timm's resize and crop.",
)
@click.option("--sheet", type=click.Path(dir_okay=False, path_type=Path), help="A PNG that shows the noise.")
@json_option
@setting_flags(PERTURBATIONS.values())
def perturb(
    pictures: tuple[Path, ...],
    out: Path,
    model: str,
    attack: str,
    target: str | None,
    spend_distance: float | None,
    robust: bool,
    as_is: bool,
    sheet: Path | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Save each PICTURE with the least noise that fools a model."""
    changes = given_settings(flags)
    vary(PERTURBATIONS[attack], changes)  # A bad setting is refused before PyTorch loads.
    if sheet and sheet.resolve() in {
        p.resolve() for path in pictures for p in (path, out / f"{path.stem}.png")
    }:
        raise CaptchaError(f"The sheet would overwrite {sheet}. Choose another name.")

    settings, sizes = read_settings(), picture_files.check_pictures(pictures, out)
    classifier = load_classifier(model, choose_device(settings.device), settings.models_dir)
    aim = None if target is None else classifier.class_called(target)
    changes |= {"attack": attack, "spend_distance": spend_distance, "robust": robust}
    results = picture_files.perturb_files(classifier, sizes, out, aim, as_is=as_is, **changes)
    reports, rows = [], []
    for report, row in tqdm(results, total=len(sizes), unit="picture", leave=False, disable=None):
        reports.append(report)
        rows += [row] if sheet else []
        if not as_json:
            tqdm.write(str(report))
    if sheet:
        sheet.parent.mkdir(parents=True, exist_ok=True)
        picture_files.sheet(rows, picture_files.SHEET_SIDE).save(sheet, "PNG")
    if as_json:
        echo_json([vars(report) for report in reports])
    if failures := sum(not report.fooled for report in reports):
        raise CaptchaError(f"{attack} could not fool {model} on {failures} of {len(reports)} pictures.")
