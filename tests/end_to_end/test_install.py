"""Installed outside the checkout, from a wheel and from a git URL, both commands run on brick."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def call(*command, **options):
    result = subprocess.run([str(part) for part in command], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_commands_run_on_brick(source, tmp_path):
    copy = tmp_path / "copy"
    for folder in ("shared", "preprocess", "train"):
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    if source == "wheel":
        call(sys.executable, "-m", "build", "--wheel", "--no-isolation", copy)
        (target,) = copy.glob("dist/*.whl")
    else:
        for arguments in (["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "All"]):
            call("git", *arguments, cwd=copy)
        target = f"git+{copy.as_uri()}"

    # The new environment borrows this one's libraries, but not its editable kgcomplete.
    call(sys.executable, "-m", "venv", "--without-pip", "env")
    environment = os.environ | {"PYTHONPATH": ""}
    (site,) = Path("env").glob("lib/*/site-packages")
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    install = ["install", "--no-deps", "--no-build-isolation", "--ignore-installed", target]
    call("env/bin/python", "-m", "pip", *install, env=environment)
    shutil.rmtree(copy)

    assert str(site) in call("env/bin/python", "-c", "import kgtrain; print(kgtrain.__file__)", env=environment)
    call("env/bin/kgprep", "build", "--dataset", "brick", env=environment)
    training = ["--recipe", "complex-saca", "--epochs", 3, "--dim", 32, "--set", "search=false", "--out", "run"]
    training += ["--set", "ranker.enabled=false"]  # its kernels would take a minute to compile in each new place
    call("env/bin/kgtrain", "run", "artifacts/brick", *training, env=environment)
    assert json.loads(call("env/bin/kgtrain", "evaluate", "run", "--json", env=environment))["mrr"] > 0.05
    assert (site / "kgprep/sources/files.sha256").exists()
    assert (site / "kgtrain/py.typed").exists()
    assert (site / "kgtrain/reporting/page.html").exists()
