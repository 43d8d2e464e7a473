"""Commands killed at random moments, and on a full disk. KG_KILLS=200 gives the long run.

Afterwards the old result is whole or the new one is, and the same command finishes the job and clears the debris.
"""

import io
import multiprocessing
import os
import random
import resource
import shutil
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path

import pytest
from torch.testing import assert_close

import kgprep
import kgtrain
from kgcore.store import Store
from kgtrain.training.checkpoints import load_tensors
from toys import debris, family_triples, files_of, frame

KILLS = int(os.environ.get("KG_KILLS", 16))
PROCESSES = multiprocessing.get_context("forkserver")  # so that a child's time goes on its job, not on imports
PROCESSES.set_forkserver_preload(["kgprep.pipeline", "kgprep.sharing", "kgtrain.training.start", "torch._dynamo"])


def call(folder, command, begun=None, largest_file=None):
    """Run in a child. `begun` is set when the command first writes, which is where a kill can do harm."""
    from kgcore import atomic

    os.chdir(folder)
    if begun is not None:
        for owner, name in ((atomic, "clear_drafts"), (Store, "_put")):
            real = getattr(owner, name)
            setattr(owner, name, lambda *arguments, real=real: begun.set() or real(*arguments))
    if largest_file is not None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    sys.stdout = open(os.devnull, "w")  # noqa: SIM115
    sys.stderr = said = io.StringIO()
    status = import_module(f"{command[0]}.cli").main(command[1:])
    sys.exit(status if not status or "space" in said.getvalue() else 99)


def start(command, **options):
    (child := PROCESSES.Process(target=call, args=(os.getcwd(), command), kwargs=options)).start()
    return child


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
    rng, cut_short, lasts = random.Random(0), 0, None
    for _ in range(KILLS // 4 + 1):
        job.reset()
        child = start(job.command, begun=(begun := PROCESSES.Event()))
        assert begun.wait(120)
        started = time.monotonic()
        child.join(None if lasts is None else rng.uniform(0, lasts))  # the first is timed, not killed
        lasts = lasts or 0.9 * (time.monotonic() - started)
        child.kill()
        child.join()
        cut_short += child.exitcode != 0
        job.recover()
    assert cut_short


def test_when_no_file_may_grow(job):
    for largest_file in (0, 9000):
        job.reset()
        (child := start(job.command, largest_file=largest_file)).join()
        assert child.exitcode == 1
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
    from kgtrain.training import loop, start

    def train(out):
        return kgtrain.run("live", epochs=3, dim=4, saca=True, settings={"ranker.enabled": False}, out=out)

    def rebuild_before(real):
        return lambda *arguments: kgprep.build(frame([("a", "r", "b")]), out="live") and real(*arguments)

    first = kgprep.build(frame(family_triples(families=20)), out="live")
    calm = train("calm")
    monkeypatch.setattr(start, "create_run", rebuild_before(start.create_run))
    monkeypatch.setattr(loop, "validate", rebuild_before(loop.validate))
    disturbed = train("disturbed")
    assert_close(disturbed.weights(), calm.weights(), atol=0, rtol=0)
    assert disturbed.trained_on.manifest == first.manifest
