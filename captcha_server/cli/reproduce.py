from pathlib import Path

import click

from captcha_server.settings import read_settings
lazy from captcha_server.adversarial.devices import choose_device
lazy from captcha_server.reproduction import enhancement, enhancement_report, robustness, robustness_report
lazy from captcha_server.reproduction.small_networks import paper_networks

data_option = click.option(
    "--data",
    required=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The folder with nips2017/, mnist.npz and cifar10.tar.xz.",
)
out_option = click.option(
    "--out",
    default="reproduction",
    type=click.Path(file_okay=False, path_type=Path),
    help="Gets the results.",
)
epochs_option = click.option(
    "--epochs", type=click.IntRange(1, 1000), help="Of training, in place of 2 on MNIST and 6 on CIFAR-10."
)


@click.group()
def reproduce() -> None:
    """Rerun a paper's experiments. An interrupted run resumes when given the same --out."""


@reproduce.command("enhancement")
@data_option
@out_option
@click.option("--pictures", default=16, type=click.IntRange(min=1), help="The paper used 1,000.")
def reproduce_enhancement(data: Path, out: Path, pictures: int) -> None:
    """Aksoy and Temizel: chroma scaling and the Gaussian mask."""
    settings = read_settings()
    measured = enhancement.measure(data, out, pictures, choose_device(settings.device), settings.models_dir)
    click.echo(enhancement_report.write_report(measured, out))


@reproduce.command("robustness")
@data_option
@out_option
@click.option("--pictures", default=500, type=click.IntRange(min=1), help="The paper used 10,000.")
@epochs_option
def reproduce_robustness(data: Path, out: Path, pictures: int, epochs: int | None) -> None:
    """Luo et al.: perceptual distance and robustness. Trains the networks if they are not cached."""
    settings = read_settings()
    networks = paper_networks(data, settings.data_dir / "networks", choose_device(settings.device), epochs)
    click.echo(robustness_report.write_report(networks, robustness.measure(networks, out, pictures), out))


@reproduce.command()
@data_option
@epochs_option
def train(data: Path, epochs: int | None) -> None:
    """Train and cache Luo et al.'s two networks, and a third on YUV."""
    settings = read_settings()
    networks = paper_networks(data, settings.data_dir / "networks", choose_device(settings.device), epochs)
    for name, trained in networks.items():
        click.echo(f"{name}: {trained.accuracy:.2%} of test pictures right. {trained.weights}")
