"""Mapped columns, the manifest and atomic writing."""

import json
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kgprep
from kgcore import columns
from kgcore.artifact import Artifact
from kgcore.atomic import exclusive, publish
from kgcore.errors import KGError
from kgcore.schema import VIEWS
from toys import build_toy, frame, named


def mapped_file_at(address):
    for line in Path("/proc/self/maps").read_text().splitlines():
        low, high = (int(end, 16) for end in line.split()[0].split("-"))
        if low <= address < high:
            return line.split()[-1]


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux's list of mappings")
def test_opening_copies_no_numeric_table():
    ring = [(f"e{n}", f"r{n % 3}", f"e{(n * 7 + 1) % 20_000}") for n in range(20_000)]
    kgprep.build(frame(ring), out="ring", train_on_all=True)
    arrow_before = pa.total_allocated_bytes()
    tracemalloc.start()
    artifact = Artifact("ring")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    arrays = [(name, array) for name, (part,) in artifact.parts.items() for array in part.values() if len(array)]
    assert sum(array.nbytes for _, array in arrays) > 20e6
    assert peak + pa.total_allocated_bytes() - arrow_before < 300e3
    for name, array in arrays:
        assert mapped_file_at(array.ctypes.data) == str(Path("ring", f"{name}.parquet").resolve())
        assert not array.flags.writeable


def test_polars_reads_every_table_as_it_is_mapped(toy):
    for name, table in toy.manifest.tables.items():
        read = pl.read_parquet(toy.path / table.parts[0].path)
        assert read.height == table.parts[0].rows > 0
        for column, values in toy.parts.get(name, [{}])[0].items():
            assert np.array_equal(read[column].to_numpy(), values)
    assert pl.read_parquet(toy.path / "entities.parquet")["id"].to_list() == toy.entities.ids


@pytest.mark.parametrize("rows", [0, 1, 7, 100_000])
def test_columns_round_trip(rows):
    written = {dtype: np.arange(rows).astype(dtype) * 3 for dtype in columns.PHYSICAL_TYPES}
    columns.write_columns(Path("t.parquet"), written)
    mapped = columns.map_columns(Path("t.parquet"), {dtype: dtype for dtype in written}, rows)
    assert all(np.array_equal(mapped[name], values) for name, values in written.items())


@pytest.mark.parametrize("options", [{}, {"use_dictionary": False, "compression": "none", "max_rows_per_page": 500}])
def test_a_rewritten_table_is_refused_not_misread(options):
    schema = pa.schema([pa.field("x", pa.int32(), nullable=False)])
    pq.write_table(pa.table({"x": range(1000)}, schema), "t.parquet", write_statistics=False, **options)
    with pytest.raises(KGError, match="not one plain page"):
        columns.map_columns(Path("t.parquet"), {"x": "int32"}, 1000)


def test_large_peer_tables_are_cut_into_parts(toy, monkeypatch):
    monkeypatch.setattr(columns, "MAX_ROWS", 700)
    cut = build_toy("cut")
    assert len(cut.parts["peers_e_high"]) > 3
    assert cut.manifest.fingerprint == toy.manifest.fingerprint
    subjects = np.arange(toy.manifest.entities)[::-1]
    for view in VIEWS:
        assert np.array_equal(cut.peers(view, subjects, 7), toy.peers(view, subjects, 7))


def test_equal_inputs_give_equal_bytes_at_any_thread_count(toy):
    for threads in (1, 3):
        again = build_toy(f"other/place{threads}", threads=threads)
        assert all((again.path / file.name).read_bytes() == file.read_bytes() for file in toy.path.iterdir())


def edit_manifest(folder, change):
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[40] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: (f / "manifest.json").unlink(), "not an artifact"),
        (lambda f: (f / "manifest.json").write_text("{"), "damaged"),
        (lambda f: edit_manifest(f, lambda m: m.update(version=99)), "version 99.*Upgrade"),
        (lambda f: edit_manifest(f, lambda m: m["tables"]["train"]["parts"][0].update(path="../x.parquet")), "damaged"),
        (lambda f: (f / "anchors.parquet").unlink(), "anchors.parquet is damaged"),
        (lambda f: (f / "entities.parquet").write_bytes(b"PAR1"), "entities.parquet is damaged"),
        (lambda f: flip_a_bit(f / "train.parquet"), "train.parquet is damaged: its SHA-256"),
    ],
)
def test_damage_is_named(toy, damage, message):
    damage(Path(shutil.copytree(toy.path, "copy")))
    with pytest.raises(KGError, match=message):
        Artifact("copy").check_digests()


def test_a_rebuild_does_not_disturb_an_open_artifact(toy):
    opened = build_toy("live")
    kgprep.build(frame([("a", "r", "b")]), out="live")
    assert named(opened, "train") == named(toy, "train")
    assert named(Artifact("live"), "train") == {("a", "r", "b")}


def test_a_failed_write_leaves_the_old_result_and_no_debris():
    target = Path("folder", "target")
    (target / "inner").mkdir(parents=True)
    with pytest.raises(ZeroDivisionError), publish(target) as draft:
        draft.mkdir()
        raise ZeroDivisionError
    assert [path.name for path in Path("folder").rglob("*")] == ["target", "inner"]


def test_a_writer_killed_between_its_renames_is_undone():
    Path(".target.draft-x/old/inner").mkdir(parents=True)
    with pytest.raises(ZeroDivisionError), publish(Path("target")):
        raise ZeroDivisionError
    assert [path.name for path in Path().rglob("*")] == ["target", "inner"]


def test_a_second_writer_is_turned_away():
    with exclusive(Path("busy").resolve()), pytest.raises(KGError, match="another process"):
        build_toy("busy")
