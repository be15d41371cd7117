"""Code that runs on a GPU machine keeps to Python 3.12, and ruff holds all of it there."""

import ast
import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def held_files():
    table = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["ruff"]["per-file-target-version"]
    for pattern in [pattern for pattern, version in table.items() if version == "py312"]:
        before, choices, after = re.fullmatch(r"([^{]*)\{?([^}]*)\}?(.*)", pattern).groups()
        for choice in choices.split(","):
            found = [path for path in ROOT.glob(before + choice + after) if path.suffix == ".py"]
            assert found, f"{pattern} names no file for {choice}"
            yield from found


def imported_files(path):
    """The project's files that importing this one runs, its packages' __init__.py among them."""
    names = [".".join(path.relative_to(ROOT).parent.parts)]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    for module in [Path(*name.split(".")) for name in names]:
        for part in (module, *module.parents):
            yield from (file for file in (ROOT / f"{part}.py", ROOT / part / "__init__.py") if file.is_file())


def test_everything_that_it_imports_is_held_too():
    held = set(held_files())
    assert {ROOT / "benchmarks/device.py", ROOT / "captcha_server/adversarial/devices.py"} <= held
    assert {(path, file) for path in held for file in imported_files(path) if file not in held} == set()


def test_no_annotation_depends_on_an_import_that_never_runs():
    """Python 3.12 evaluates annotations at once, unless they are quoted. Ruff does not find these."""
    for path in held_files():
        nodes = list(ast.walk(ast.parse(path.read_text())))
        guarded = [n for n in nodes if isinstance(n, ast.If) and ast.unparse(n.test) == "TYPE_CHECKING"]
        imports = [n for block in guarded for n in block.body if isinstance(n, ast.Import | ast.ImportFrom)]
        never_run = {alias.asname or alias.name for node in imports for alias in node.names}
        assert never_run.isdisjoint(node.id for node in nodes if isinstance(node, ast.Name)), path
