import csv
import io
import tarfile
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from captcha_server.adversarial.classifiers import Classifier
from captcha_server.adversarial.tensors import to_images, to_pictures
from captcha_server.recipes import PERTURBATIONS, vary
from captcha_server.reproduction import cw_iterates, cw_readings, enhancement, robustness, small_networks
from tests.support.classifiers import pictures, small_convnet
from tests.support.pictures import encoded, picture

CPU = torch.device("cpu")


def table(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def interrupt_after(monkeypatch, owner, name, calls):
    """Press Ctrl-C once, and count the calls."""
    real, made = getattr(owner, name), []

    def counted(*arguments):
        made.append(arguments)
        if len(made) == calls + 1:
            raise KeyboardInterrupt
        return real(*arguments)

    monkeypatch.setattr(owner, name, counted)
    return made


def test_enhancement_resumes_and_writes_all_63_cells(cli, tmp_path, monkeypatch):
    """One tiny network stands in for the three, which take minutes a picture."""
    model = small_convnet()
    model.pretrained_cfg = {"input_size": (3, 12, 12), "mean": (0, 0, 0), "std": (1, 1, 1)}
    classifier = Classifier(model, [])
    monkeypatch.setattr(enhancement, "load_classifier", lambda *_, **__: classifier)
    for name in enhancement.NETWORKS:
        monkeypatch.setitem(enhancement.NETWORKS, name, "tiny")
    monkeypatch.setattr(cw_iterates, "SETTINGS", cw_iterates.Settings(iterations=12, runs=3))
    (tmp_path / "nips2017/images").mkdir(parents=True)
    lines = ["ImageId,TrueLabel", "absent,1"]
    for index, image in enumerate(to_pictures(pictures(3))):
        image.save(tmp_path / f"nips2017/images/{index}.png")
        label = classifier(to_images([image], CPU)).argmax().item()
        lines.append(f"{index},{label + 1 + (index == 2)}")
    (tmp_path / "nips2017/images.csv").write_text("\n".join(lines))
    command = "reproduce", "enhancement", "--data", tmp_path, "--out", tmp_path / "out", "--pictures", 3
    batches = interrupt_after(monkeypatch, enhancement, "_measure_batch", calls=1)
    cli(*command, fails=True)
    assert "the paper reports 22%" in cli(*command).stdout
    assert batches[1][1:] == batches[2][1:], "The interrupted piece is the first to run again."
    assert len({repr(batch[1:]) for batch in batches}) == len(batches) - 1

    cells = [row for row in table(tmp_path / "out/table1.csv") if row["paper_l2"]]
    assert len(cells) == 63
    assert {(row["pictures"], row["fooled_percent"]) for row in cells} == {("2", "100.0")}
    means = {row["method"]: row for row in table(tmp_path / "out/reductions.csv") if row["cell"] == "mean"}
    assert float(means["the paper's method"]["paper"]) == pytest.approx(22, abs=0.1)
    l2 = np.array([float(row["l2"]) for row in cells]).reshape(7, 9)
    reduction = 100 * (1 - l2[1:].min(0) / l2[0]).mean()
    assert float(means["the paper's method"]["l2_reduction"]) == pytest.approx(reduction, abs=0.5)
    colour = np.array([float(row["colour_noise"]) for row in cells]).reshape(7, 9)
    assert (colour[-1] < 0.2 * colour[0]).all()
    assert len(table(tmp_path / "out/cw_readings.csv")) == len(cw_readings.READINGS)
    assert {row["noise"] for row in table(tmp_path / "out/rescaled.csv")} >= {"cw 1", "cw 50", "mim"}
    assert all(Image.open(tmp_path / f"out/figure{number}.png").width > 48 for number in (1, 2, 3))


@pytest.fixture
def toy_data(tmp_path):
    """Ten classes that a network learns in a few steps, in the data sets' formats."""
    random, labels = np.random.default_rng(0), np.arange(130) % 10

    def pixels(side):
        plain = np.stack([np.asarray(picture(label, (side, side))) for label in labels])
        return (plain + random.normal(0, 25, plain.shape)).clip(0, 255).astype(np.uint8)

    digits = pixels(28)[..., 0]
    np.savez(
        tmp_path / "mnist.npz",
        train_x=digits[:120],
        train_y=labels[:120],
        test_x=digits[120:],
        test_y=labels[120:],
    )
    with tarfile.open(tmp_path / "cifar10.tar.xz", "w:xz") as archive:
        for index, image in enumerate(pixels(32)):
            member = tarfile.TarInfo(f"{'train' if index < 120 else 'test'}/c{labels[index]}/{index}.jpg")
            member.size = len(data := encoded(Image.fromarray(image), "JPEG"))
            archive.addfile(member, io.BytesIO(data))
    return tmp_path


def test_robustness_trains_once_and_writes_its_tables(cli, toy_data, monkeypatch):
    for name, design in small_networks.DESIGNS.items():  # Narrow networks keep this quick.
        monkeypatch.setitem(small_networks.DESIGNS, name, replace(design, filters=4, hidden=32))
    for name in ("greedy", "ifgsm", "jsma"):
        faster = {"steps": 80} | ({"pixels": 60} if name == "jsma" else {"delta": 12})
        monkeypatch.setitem(PERTURBATIONS, name, vary(PERTURBATIONS[name], faster))
    options = "--data", toy_data, "--epochs", 25
    steps = interrupt_after(monkeypatch, small_networks, "cross_entropy", calls=4)
    cli("reproduce", "train", *options, fails=True)
    assert cli("reproduce", "train", *options).stdout.count("of test pictures right") == 3
    cli("reproduce", "robustness", *options, "--out", toy_data / "out", "--pictures", 2)
    assert len(steps) == 3 * 25 + 1

    distances = {(row["network"], row["attack"]): row for row in table(toy_data / "out/distances.csv")}
    assert distances["mnist", "greedy"]["paper"] == "44.78"
    assert (
        0
        < float(distances["cifar10", "greedy"]["distance"])
        < float(distances["cifar10", "ifgsm"]["distance"])
    )
    rows = table(toy_data / "out/table2.csv")
    assert len(rows) == 6 * len(robustness.TRANSFORMATIONS)
    assert [row["paper"] for row in rows if (row["attack"], row["transformation"]) == ("greedy", "jpeg")] == [
        "76.0"
    ]
    assert len(table(toy_data / "out/yuv.csv")) == 4
    assert all(Image.open(toy_data / f"out/figure{number}.png").width > 100 for number in range(1, 6))


def test_missing_or_wrong_data_is_named(cli, tmp_path):
    assert (
        "images.csv does not exist" in cli("reproduce", "enhancement", "--data", tmp_path, fails=True).stderr
    )
    np.savez(tmp_path / "mnist.npz", x_train=[0])
    assert "train_x" in cli("reproduce", "robustness", "--data", tmp_path, fails=True).stderr
