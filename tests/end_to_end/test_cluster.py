"""The peer search on a dask cluster of worker processes on loopback."""

import os
import signal
import socket
import threading
import time
from pathlib import Path

import dask
import pytest
from distributed import LocalCluster

import kgprep
from kgprep.proximity import blocks
from toys import debris, family_triples, files_of, frame


@pytest.mark.parametrize("budget", [1e11, 100])
def test_two_workers_give_the_same_bytes_even_if_one_is_killed(monkeypatch, budget):
    graph = frame(family_triples())
    alone = kgprep.build(graph, out="alone", budget=budget)
    monkeypatch.setattr(blocks, "MOST_BLOCKS", 24)
    monkeypatch.setattr(blocks, "STEPS_A_BLOCK", 10)
    monkeypatch.setattr(blocks.exact, "search", None)  # this process must search nothing itself
    monkeypatch.setattr(blocks.bounded, "search", None)
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options, silence_logs=50, local_directory="dask") as cluster:
        victim, killed = cluster.workers[0].pid, threading.Event()

        def kill():
            deadline = time.monotonic() + 120
            while len([*Path().glob(".shared.blocks/*/*.npz")]) < 30 and time.monotonic() < deadline:
                time.sleep(0.005)
            os.kill(victim, signal.SIGKILL)
            killed.set()

        threading.Thread(target=kill, daemon=True).start()
        shared = kgprep.build(graph, out="shared", budget=budget, scheduler=cluster.scheduler_address)
        assert killed.is_set()
    assert files_of(shared.path) == files_of(alone.path)
    assert not [path for path in debris() if "shared" in path.name]


def test_an_absent_scheduler_is_named(cli):
    frame(family_triples()).write_csv("graph.csv")
    with socket.socket() as silent, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        assert "no dask scheduler answers" in cli("kgprep", "build", "graph.csv", "--scheduler", address, fails=True)
