"""Commands killed at random moments, and on a full disk. KG_KILLS=200 gives the long run.

Afterwards the old result is whole or the new one is, and the same command finishes the job and clears the debris.
"""

import os
import random
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from torch.testing import assert_close

import kgprep
import kgtrain
from children import in_a_child
from kgtrain.tensor_files import load_tensors
from kgtrain.training import job as running
from kgtrain.training import loop
from toys import debris, family_triples, files_of, frame

KILLS = int(os.environ.get("KG_KILLS", 16))


class Build:
    command = ("kgprep", "build", "../new.csv", "--out", "graph")

    def prepare(self):
        shutil.copytree("../old", "graph")

    def result(self):
        kgprep.verify("graph")
        return files_of("graph")


class Pull(Build):
    command = ("kgprep", "pull", "../store", "new", "--out", "graph")


class Push:
    command = ("kgprep", "push", "../new", "store", "--name", "graph")

    def prepare(self):
        kgprep.push("../old", "store", name="graph")

    def result(self):
        kgprep.list_store("store")
        shutil.rmtree("../pulled", ignore_errors=True)
        return files_of(kgprep.pull("store", "graph", out="../pulled").path)


class Train:
    settings = ("--epochs", "6", "--dim", "8", "--saca", "--set", "search=false", "--set", "ranker.enabled=false")
    command = ("kgtrain", "run", "../new", "--out", "run", "--resume", *settings)

    def prepare(self):
        pass

    def result(self):
        for checkpoint in Path("run/checkpoints").glob("*.safetensors"):
            load_tensors(checkpoint)
        if not (Path("run").exists() and kgtrain.Run("run").record.finished):
            return None
        weights = {name: tensor.tolist() for name, tensor in kgtrain.Run("run").weights().items()}
        return weights, Path("run/metrics.jsonl").read_text()


@pytest.fixture(params=[Build, Push, Pull, Train])
def job(request, cli, monkeypatch):
    """With its old and new results, and a function that lays the scene again in the current folder."""
    for name, seed in (("old", 0), ("new", 1)):
        frame(family_triples(seed=seed)).write_csv(f"{name}.csv")
        kgprep.build(f"{name}.csv", out=name)
    kgprep.push("new", "store")
    Path("scene").mkdir()
    monkeypatch.chdir("scene")
    job = request.param()

    def reset():
        for path in Path().iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        job.prepare()

    def recover():
        assert job.result() in (job.old, job.new)
        cli(*job.command)
        assert job.result() == job.new
        assert not debris() and not [*Path().glob("store/incoming/*")]

    reset()
    job.old = job.result()
    cli(*job.command)
    job.new, job.reset, job.recover = job.result(), reset, recover
    assert job.new != job.old
    return job


def test_killed_at_random_moments(job):
    rng, kills, lasts = random.Random(0), 0, 0
    while kills < KILLS // 4:
        job.reset()
        status, lasted = in_a_child(job.command, lifetime=rng.uniform(0, lasts))  # the first is timed, not killed
        assert status in (0, -signal.SIGALRM)
        kills, lasts = kills + (status != 0), lasted or lasts
        job.recover()


def test_when_no_file_may_grow(job):
    for largest_file in (0, 9000):
        job.reset()
        assert in_a_child(job.command, largest_file=largest_file)[0] == 1
        job.recover()


def test_on_a_full_disk(job, cli, monkeypatch):
    disk = Path("../disk").resolve()
    disk.mkdir()
    if (
        not shutil.which("mount")
        or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk], capture_output=True).returncode
    ):
        pytest.skip("a small disk cannot be mounted here")
    try:
        with monkeypatch.context() as patch:
            patch.chdir(disk)
            for room in (0, 30_000, 200_000):
                job.reset()
                Path("filler").write_bytes(bytes(shutil.disk_usage(".").free - room))
                assert "space" in cli(*job.command, fails=True)
                Path("filler").unlink()
                job.recover()
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_rebuild_does_not_disturb_a_trainer(monkeypatch):
    def train(out):
        return kgtrain.run("live", epochs=3, dim=4, saca=True, settings={"ranker.enabled": False}, out=out)

    def rebuild_before(real):
        return lambda *arguments: kgprep.build(frame([("a", "r", "b")]), out="live") and real(*arguments)

    first = kgprep.build(frame(family_triples(families=20)), out="live")
    calm = train("calm")
    monkeypatch.setattr(running, "create_run", rebuild_before(running.create_run))
    monkeypatch.setattr(loop, "validate", rebuild_before(loop.validate))
    disturbed = train("disturbed")
    assert_close(disturbed.weights(), calm.weights(), atol=0, rtol=0)
    assert disturbed.trained_on.manifest == first.manifest
