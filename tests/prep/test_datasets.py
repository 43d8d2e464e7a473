"""Named datasets, from a data folder and from a loopback server."""

import gzip
import hashlib
import io
import shutil
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import kgprep
from kgcore.errors import KGError
from kgprep.sources import download
from kgprep.sources.named import NamedDataset, freebase_phrase
from toys import named


@pytest.fixture
def server(monkeypatch, tmp_path):
    """Serves `server.files` by their paths under the download host, and lists each request in `server.asked`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.asked.append(self.path)
            content = self.server.files.get(self.path[1:])
            self.send_response(404 if content is None else 200)
            self.end_headers()
            self.wfile.write(content or b"")

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as served:
        served.files, served.asked = {}, []
        threading.Thread(target=served.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("KG_DATA_MIRROR", f"http://127.0.0.1:{served.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")
        monkeypatch.delenv("KG_DATA_DIR", raising=False)
        yield served
        served.shutdown()


def serve_kinship(server, monkeypatch):
    contents = {f"kinship/{split}.txt": f"a\t{split}\tb\n".encode() for split in ("train", "valid", "test")}
    server.files |= {download.origin(name): content for name, content in contents.items()}
    monkeypatch.setattr(download, "checksums", lambda: {n: hashlib.sha256(c).hexdigest() for n, c in contents.items()})


def test_a_dataset_downloads_once(server, monkeypatch):
    serve_kinship(server, monkeypatch)
    for _ in range(2):
        assert named(kgprep.build(dataset="kinship"), "test") == {("a", "test", "b")}
    assert len(server.asked) == 3
    assert server.asked[0].endswith("/src/pykeen/datasets/kinships/train.txt")


@pytest.mark.parametrize(("content", "cause"), [(b"x\ty\tz\n", "SHA256"), (None, "404")])
def test_a_bad_download_is_not_kept(server, monkeypatch, content, cause):
    serve_kinship(server, monkeypatch)
    server.files[download.origin("kinship/train.txt")] = content
    with pytest.raises(KGError, match=f"{cause}.*--data-dir"):
        kgprep.build(dataset="kinship")
    assert not [path for path in Path().rglob("*") if path.is_file()]


def test_converted_downloads(server):
    for name, original, converted in [
        ("fb15k237/entity2textlong.txt", "/m/a\tAsh -- A tree -- tall.\n/m/b\tBare\n", "/m/a\tA tree -- tall.\n"),
        ("wiki27k/relation2text.txt", '{"P17": "country"}', "P17\tcountry\n"),
    ]:
        server.files[download.origin(name)] = original.encode()
        assert download.locate(name, None).read_text() == converted


def test_every_dataset_downloads_to_the_same_triples(data_dir, server):
    for name in download.checksums():
        server.files[download.origin(name)] = (data_dir / name).read_bytes()
    server.files[download.origin("fb15k237/entity2textlong.txt")] = b"/m/06rf7\tA name -- A state.\n"
    server.files[download.origin("wiki27k/relation2text.txt")] = b'{"P17": "country"}'
    for name in (dataset.name for dataset in kgprep.datasets() if (data_dir / dataset.name).exists()):
        fetched, local = NamedDataset(name, None).read(), NamedDataset(name, data_dir).read()
        assert all(fetched.splits[split].equals(triples) for split, triples in local.splits.items())


def test_every_graph_folder_is_a_dataset(data_dir):
    folders = {path.parent.name for pattern in ("*/*train.txt", "*/*.gz") for path in data_dir.glob(pattern)}
    assert folders | {"brick", "yago3-10", "wikidata5m", "wikidata5m-ind"} == {
        dataset.name for dataset in kgprep.datasets()
    }


def packed(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            (member := tarfile.TarInfo(name)).size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


def test_wikidata5m_comes_from_its_archives(server, monkeypatch):
    splits = {"train": "Q1\tP1\tQ2\n", "valid": "Q3\tP1\tQ4\n", "test": "Q5\tP1\tQ6\n"}
    archives = {
        f"wikidata5m_{layout}.tar.gz": packed(
            {f"wikidata5m_{layout}_{split}.txt": text for split, text in splits.items()}
        )
        for layout in ("transductive", "inductive")
    }
    aliases = {"wikidata5m_entity.txt": "Q1\tAda\tCountess\n", "wikidata5m_relation.txt": "P1\tknows\thas met\n"}
    archives["wikidata5m_alias.tar.gz"] = packed(aliases)
    monkeypatch.setattr(download, "OTHER_DIGESTS", {n: hashlib.sha256(c).hexdigest() for n, c in archives.items()})
    archives["wikidata5m_text.txt.gz"] = gzip.compress(b'Q1\tA "poet"\tof' + b" sums" * 40 + b"\n")
    server.files |= {f"{download.WIKIDATA5M}/{name}": content for name, content in archives.items()}
    whole, inductive = (kgprep.build(dataset=name) for name in ("wikidata5m", "wikidata5m-ind"))
    assert len(server.asked) == 4
    assert (whole.manifest.settings.inductive, inductive.manifest.settings.inductive) == (False, True)
    assert named(inductive, "test") == {("Q5", "P1", "Q6")}
    assert whole.entities.table.to_pylist()[0]["description"] == 'A "poet" of' + " sums" * 27
    assert (whole.entities.names[0], whole.relations.names) == ("Ada", ["knows"])


def test_wikidata5m_from_a_folder_in_its_layout(data_dir):
    shutil.copytree(data_dir / "litwd1k-wikidata5m-layout", "data/wikidata5m")
    ours, same = (
        kgprep.build(dataset=n, data_dir=d)
        for n, d in [("wikidata5m", "data"), ("litwd1k-wikidata5m-layout", data_dir)]
    )
    assert ours.manifest.fingerprint == same.manifest.fingerprint
    assert ours.manifest.triples == {"train": 26_115, "valid": 1451, "test": 1451}


def test_yago_ids_are_its_names():
    Path("data/yago3-10").mkdir(parents=True)
    for split in ("train", "valid", "test"):
        Path(f"data/yago3-10/{split}.txt").write_text(f'"Weird_Al"_Yankovic\twasBornIn\tTown_of_{split}\n')
    yago = kgprep.build(dataset="yago3-10", data_dir="data")
    assert yago.entities.names[:2] == ['"Weird Al" Yankovic', "Town of train"]
    assert yago.relations.table["phrase"].to_pylist() == ["was Born In"]


@pytest.mark.parametrize(
    ("dataset", "counts", "labels", "leaks"),
    [("aifb", (8285, 45, 29_043), [140, 0, 36], ["member"]), ("mutag", (23_644, 23, 74_227), [272, 0, 68], [])],
)
def test_classification_datasets(data_dir, dataset, counts, labels, leaks):
    built = kgprep.build(dataset=dataset, data_dir=data_dir)
    manifest = built.manifest
    assert (manifest.entities, manifest.relations, manifest.triples["train"]) == counts
    assert [(built.column("labels", "split") == split).sum() for split in range(3)] == labels
    assert [note.split()[1].rpartition("#")[2] for note in manifest.notes if "gives the label away" in note] == leaks


def test_benchmark_texts_and_faults(data_dir):
    wordnet = kgprep.build(dataset="wn18rr_v1", data_dir=data_dir)
    assert wordnet.manifest.triples == {"train": 5410, "valid": 630, "test": 638}
    assert all(len(id_) == 8 and "_" not in name for id_, name in zip(wordnet.entities.ids, wordnet.entities.names))
    notes = "\n".join(kgprep.build(dataset="wiki27k", data_dir=data_dir).manifest.notes)
    for note in ("217 repeated", "22 valid triples are also in train", "18 test triples are also in train"):
        assert note in notes


def test_freebase_phrase():
    relation = "/soccer/football_team/current_roster./soccer/football_roster_position/position"
    assert freebase_phrase(relation) == "position football roster position current roster football team soccer"


def test_brick(cli):
    brick = kgprep.build(dataset="brick")
    assert 1800 < brick.manifest.entities < 2000
    assert 7500 < sum(brick.manifest.triples.values()) < 8000
    assert brick.entities.ids[brick.entities.find("Air Temperature Sensor")] == "brick:Air_Temperature_Sensor"
    assert not any("symmetric" in note or "inverse" in note for note in brick.manifest.notes)
    assert "brick" in cli("kgprep", "datasets")
