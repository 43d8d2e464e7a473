"""The manual against the product."""

import re
import shlex
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import pytest

import kgprep
import kgtrain
from kgprep.sources.catalogue import DATASETS
from kgprep.sources.named import NamedDataset
from kgprep.sources.raw import RawGraph
from kgtrain.backbones import BACKBONES
from kgtrain.ranker import fitting
from kgtrain.settings.config import Config
from kgtrain.settings.overrides import flatten
from kgtrain.terms import TERMS
from toys import family_triples, frame, toy_triples, write

DOCS = Path(__file__).parents[2] / "docs"


def blocks_of(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def run_python_of(page):
    (code,) = blocks_of(DOCS / page, "python")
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


def test_the_contributors_examples_work_together():
    Path("data/village").mkdir(parents=True)
    triples = toy_triples()
    for split, part in (("train", triples[::2] + triples[1::4]), ("valid", triples[3::8]), ("test", triples[7::8])):
        frame(part).write_csv(f"data/village/{split}.txt", separator="\t", include_header=False)
    with patch.dict(BACKBONES), patch.dict(TERMS), patch.dict(DATASETS):
        for code in blocks_of(DOCS / "contributing.md", "python"):
            exec(code, {})
        village = kgprep.build(dataset="village", data_dir="data")
        run = kgtrain.run(
            village, model="quate", dim=32, saca=True, raa=True, settings={"relation_prediction.weight": 1}
        )
        assert "short_queries" in run.model.terms
        assert kgtrain.evaluate(run)["mrr"] > 0.3


def commands_of(page):
    lines = (line for block in blocks_of(page, "sh") for line in block.splitlines())
    return [words for line in lines if (words := shlex.split(line, comments=True))[0] in ("kgprep", "kgtrain")]


def test_the_readmes_commands_run(cli, encoder, monkeypatch):
    """On small stand-ins for its files, datasets and encoder."""
    facts = [(h, "worked at" if r == "lives_in" else r, t) for h, r, t in family_triples(families=50)]
    frame(facts).write_csv("facts.csv")
    write("names.csv", "id,name\nm0,Marie Curie\n")
    monkeypatch.setattr(NamedDataset, "read", lambda _: RawGraph({"train": frame(facts).to_arrow()}))
    monkeypatch.setattr(fitting, "FEWEST_STEPS", 5)
    monkeypatch.setattr(fitting, "EPOCHS", 0)
    quick = ["--epochs", 1, "--set", "search=false"]
    for command in commands_of(DOCS.parent / "README.md"):
        words = [encoder if "MiniLM" in word else word for word in command]
        assert cli(*words, *(quick if words[1] == "run" else []))
    assert "Headline" in Path("report.html").read_text()


@pytest.mark.parametrize("page", sorted(DOCS.glob("*.md")), ids=lambda page: page.name)
def test_a_pages_commands_parse_and_its_links_lead_somewhere(page, monkeypatch):
    for program, *arguments in commands_of(page):
        monkeypatch.setattr(f"{program}.cli.dispatch", lambda parser, words: parser.parse_args(words))
        assert import_module(f"{program}.cli").main(arguments).handler
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = DOCS / target if target else page
        assert linked.exists()
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in linked.read_text().lower().replace("-", " ")
