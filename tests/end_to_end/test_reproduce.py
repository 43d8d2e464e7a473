"""The lists of the papers' tables, and their runner."""

import pytest

import kgprep
import reproduce
from kgprep.sources.named import NamedDataset
from kgprep.sources.raw import RawGraph
from kgtrain.settings.config import Config
from kgtrain.settings.overrides import apply
from kgtrain.training import loop
from toys import frame, toy_triples


@pytest.mark.parametrize("scale", reproduce.SCALES)
def test_every_cell_names_a_dataset_and_known_settings(scale, capsys, tmp_path):
    runner, datasets = reproduce.Runner(tmp_path, scale), {dataset.name for dataset in kgprep.datasets()}

    def measure(spec):
        assert runner.dataset(spec) in datasets and spec["measure"]
        apply(Config(), spec["run"])
        return 0.5

    runner.measure = measure
    for name in reproduce.TABLES:
        reproduce.show(runner, name)
    assert "| IRT | 0.500 (0.597) |" in capsys.readouterr().out
    wanted = [*(f"raa-{n}" for n in [*range(2, 8), *range(9, 21)]), *(f"saca-{n}" for n in (1, 2, 3, 4, 8, 9, 10, 11))]
    assert [*reproduce.TABLES] == [*wanted, "saca-fig1", "saca-fig5", "saca-fig6"]


def test_a_second_call_trains_nothing(monkeypatch, capsys):
    monkeypatch.setattr(NamedDataset, "read", lambda _: RawGraph({"train": frame(toy_triples()).to_arrow()}))
    monkeypatch.setitem(reproduce.SCALES["reduced"], "every_run", {"search": False, "train.epochs": 2, "dim": 4})
    reproduce.main(["saca-fig1"])
    first = capsys.readouterr().out
    monkeypatch.setattr(loop, "train_step", None)
    reproduce.main(["saca-fig1"])
    assert capsys.readouterr().out == first and "| ComplEx-SaCa | " in first
