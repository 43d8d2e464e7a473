"""The import rules, and the commands as separate programs."""

import ast
import subprocess
import sys
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path
from pkgutil import resolve_name

import pytest

import kgprep
from toys import frame

ROOT = Path(__file__).parents[2]
FORBIDDEN = {
    "shared/kgcore": {"kgprep", "kgtrain", "torch", "transformers", "polars", "numba", "scipy"},
    "preprocess/kgprep": {"kgtrain", "torch", "transformers"},
    "train/kgtrain": {"kgprep", "polars"},
}


def imports_of(path):
    """Each as the parts of its dotted name."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = node.module.split(".") if isinstance(node, ast.ImportFrom) else []
            yield from ([*prefix, *alias.name.split(".")] for alias in node.names)


@pytest.mark.parametrize("package", FORBIDDEN)
def test_import_rules(package):
    imported = {name[0] for path in (ROOT / package).rglob("*.py") for name in imports_of(path)}
    assert "kgcore" in imported
    assert not imported & (FORBIDDEN[package] | {"pickle"})


@pytest.mark.parametrize("package", FORBIDDEN)
def test_no_two_parts_of_a_package_need_each_other(package):
    root, needs = ROOT / package, defaultdict(set)
    for path in root.rglob("*.py"):
        part = path.relative_to(root).parts[0].removesuffix(".py")
        needs[part] |= {name[1] for name in imports_of(path) if name[0] == root.name and name[1:]} - {part}
    needs["checks"].discard("artifact")  # only to name its type
    assert len([*TopologicalSorter(needs).static_order()]) > 10  # a cycle raises


def test_the_benchmarks_import_only_what_exists():
    names = [name for path in ROOT.glob("benchmarks/*.py") for name in imports_of(path) if name[0].startswith("kg")]
    assert len([resolve_name(".".join(name)) for name in names]) > 20  # a missing one raises


def run_without(modules, program, *arguments):
    code = f"""
import sys
class Absent:
    def find_spec(self, name, *_):
        if name in {modules!r}:
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, Absent())
from {program}.cli import main
sys.exit(main())
"""
    return subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True)


@pytest.mark.parametrize("program", ["kgprep", "kgtrain"])
def test_help_needs_no_heavy_import(program):
    result = run_without(["numpy", "pyarrow", "polars", "numba", "torch"], program, "--help")
    assert (result.returncode, result.stderr) == (0, "")
    assert "COMMAND" in result.stdout


def test_names_print_in_any_locale_and_control_characters_do_not(monkeypatch):
    kgprep.build(frame([("a", "r", "x"), ("Zoë\x1b[2J", "r", "x")]), out="g")
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert "Zoë\\x1b[2J" in run_without([], "kgprep", "neighbors", "g", "a").stdout


def test_a_missing_extra_prints_the_install_line(toy):
    result = run_without(["torch"], "kgtrain", "run", toy.path)
    assert result.returncode == 1
    assert 'pip install ".[train]"' in result.stderr
    assert "Traceback" not in result.stderr


def test_training_needs_neither_kgprep_nor_polars(toy):
    result = run_without(["kgprep", "polars"], "kgtrain", "run", toy.path, "--epochs", 1, "--dim", 4)
    assert result.returncode == 0, result.stderr
    assert "mrr" in result.stdout
    assert "triples/s" in result.stderr
