"""The stage cache: what a rebuild redoes, and that it ends in the bytes of a fresh build."""

from pathlib import Path

import pytest

import kgprep
from kgprep import derive
from kgprep.sources import files
from toys import files_of, frame, named, toy_triples, write


@pytest.fixture
def redone(monkeypatch):
    """Rebuild after a first build, and list the stages that ran."""
    frame(toy_triples()).write_csv("graph.csv")
    write("names.csv", "id,name,description\np0,Ada,first\n")
    kgprep.build("graph.csv", entities="names.csv", out="graph")
    ran = []

    def watch(module, name, label):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *arguments: ran.append(label or arguments[0]) or real(*arguments))

    for stage in [(files, "_read", "read"), (derive, "find_peers", None), (derive, "predictive_paths", "paths")]:
        watch(*stage)

    def rebuild(**options):
        kgprep.build("graph.csv", entities="names.csv", out="graph", **options)
        stages = [*ran]
        kgprep.build("graph.csv", entities="names.csv", out="fresh", **options)
        assert files_of("graph") == files_of("fresh")
        return stages

    return rebuild


EVERYTHING = ["read", "er_first", "e_first", "er_high", "e_high", "paths"]


@pytest.mark.parametrize(
    ("options", "stages"),
    [
        ({}, []),
        ({"threads": 1, "exact": True}, []),
        ({"hops": 3}, ["read", "er_high", "e_high"]),
        ({"neighbors": 10}, ["read", "e_first", "e_high"]),
        ({"header": True}, ["read"]),
        ({"seed": 1}, EVERYTHING),
        ({"holdout": 0.2}, EVERYTHING),
        ({"keep": 0.5}, EVERYTHING),
    ],
)
def test_a_setting_redoes_only_what_depends_on_it(redone, options, stages):
    assert redone(**options) == stages


def test_new_descriptions_redo_no_search(redone):
    write("names.csv", "id,name,description\np0,Ada,other\n")
    assert redone() == ["read"]


def test_new_triples_redo_everything(redone):
    write("graph.csv", Path("graph.csv").read_text() + "p0,knows,stranger\n")
    assert redone() == EVERYTHING


def test_a_damaged_table_is_made_again(redone):
    content = bytearray(Path("graph/peers_e_high.parquet").read_bytes())
    content[100] ^= 1
    write("graph/peers_e_high.parquet", bytes(content))
    assert redone() == ["read", "e_high"]


def test_a_named_dataset_is_read_again_only_when_a_file_changes(caplog):
    Path("data/kinship").mkdir(parents=True)
    for split in ("train", "valid", "test"):
        write(f"data/kinship/{split}.txt", f"a\t{split}\tb\n")
    caplog.set_level("INFO", "kgcomplete")
    for _ in range(2):
        kgprep.build(dataset="kinship", data_dir="data")
    write("data/kinship/test.txt", "a\ttest\tc\n")
    assert named(kgprep.build(dataset="kinship", data_dir="data"), "test") == {("a", "test", "c")}
    assert caplog.text.count("is up to date") == 1


def test_keep_thins_training_alone_and_by_seed(toy):
    half, quarter = (kgprep.build(frame(toy_triples()), out=f"keep{share}", keep=share) for share in (0.5, 0.25))
    assert named(quarter, "train") < named(half, "train") < named(toy, "train")
    assert half.manifest.triples["train"] == round(toy.manifest.triples["train"] / 2)
    assert (named(half, "test"), half.entities.ids) == (named(toy, "test"), toy.entities.ids)
