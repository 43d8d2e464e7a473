"""The manual against the product."""

import re
from pathlib import Path

import kgprep
from kgtrain.settings.config import Config
from kgtrain.settings.overrides import flatten
from toys import frame, toy_triples

DOCS = Path(__file__).parents[2] / "docs"


def run_python_of(page):
    (code,) = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    exec(code, {})


def test_the_guides_python_runs(capsys):
    frame(toy_triples()).write_csv("facts.csv")
    run_python_of("guide.md")
    assert "probability" in capsys.readouterr().out


def test_the_format_pages_python_runs(capsys):
    kgprep.build(dataset="brick")
    run_python_of("artifact.md")
    assert "peer" in capsys.readouterr().out


def test_every_setting_is_documented():
    page = (DOCS / "settings.md").read_text()
    assert [key for key in flatten(Config()) if f"`{key}`" not in page] == []
