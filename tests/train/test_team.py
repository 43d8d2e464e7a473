"""Two ranks on loopback against one process with the joint batch."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

import kgtrain
from kgcore.artifact import Artifact
from kgtrain import team
from kgtrain.backbones import table
from kgtrain.batches import Epoch
from kgtrain.graph import Graph
from kgtrain.model import Model
from kgtrain.optimizer import Optimizer
from kgtrain.planning.resolve import resolve
from kgtrain.training import loop
from kgtrain.training.teachers import attach

TERMS = {"saca.enabled": True, "raa.enabled": True, "train.precision": "float32", "train.batch": 65}
CASES = {
    "softmax": {"model": "complex", "dim": 6, "relation_prediction.weight": 1, "loss.kind": "softmax"},
    "sampled": {"model": "complex", "dim": 6, "loss.kind": "sampled", "loss.negatives": 20, "loss.weighting": "degree"},
    "adversarial": {"model": "rotate", "dim": 6, "loss.negatives": 20},
    "text": {"model": "raa-kgc", "text.encoder": "bert", "text.hard_negatives": 1, "text.pre_batches": 1},
    "frozen": {"model": "frozen", "text.encoder": "bert"},
}


def gradients(artifact, case):
    table.SPARSE_FROM_ROWS, before = 10, table.SPARSE_FROM_ROWS
    graph = Graph(Artifact(artifact))
    model = Model(config := resolve(CASES[case] | TERMS, graph, False), graph).train()
    attach(model, None)
    (optimizer := Optimizer(model, config.train)).step = lambda rate: None
    loss = loop.train_step(model, optimizer, Epoch(graph, 65, config.train.group, 0, 0).batch(0), 0)
    table.SPARSE_FROM_ROWS = before
    found = {name: weight.grad.to_dense() for name, weight in model.named_parameters() if weight.grad is not None}
    return {"loss": loss, **{name: grad.contiguous() for name, grad in found.items()}}


def train(artifact, case, out, **options):
    return kgtrain.run(artifact, settings=CASES[case] | TERMS, epochs=2, out=out, device="cpu", **options)


def as_a_rank(rank, artifact):
    dist.init_process_group("gloo", f"file://{Path('rendezvous').resolve()}", rank=rank, world_size=2)
    for case in CASES:
        save_file(gradients(artifact, case), f"{case}-{rank}.safetensors")
    real = loop.train_step
    for case in ("sampled", "text"):
        train(artifact, case, f"{case}-whole")
        steps = iter(range(10**6))
        # Only one rank is told to stop.
        loop.train_step = lambda *a, steps=steps: (
            next(steps) == 9 and rank and os.kill(os.getpid(), signal.SIGTERM),
            real(*a),
        )[1]
        with pytest.raises(KeyboardInterrupt):
            train(artifact, case, f"{case}-cut")
        loop.train_step = real
        team.anyone()
        found = kgtrain.evaluate(train(artifact, case, f"{case}-cut", resume=True))
        Path(f"{case}-{rank}.json").write_text(json.dumps(found))
    dist.destroy_process_group()


def test_two_ranks_give_the_gradients_of_the_joint_batch_and_resume(toy):
    from toys import save_tiny_bert

    save_tiny_bert("bert", layers=2, dropout=0)
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    ranks = [subprocess.Popen([sys.executable, __file__, str(rank), toy.path], env=environment) for rank in range(2)]
    try:
        assert [rank.wait(240) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    for case in CASES:
        first, second = (load_file(f"{case}-{rank}.safetensors") for rank in range(2))
        assert_close(first, second, atol=0, rtol=0)
        assert_close(first, gradients(toy.path, case), atol=2e-5, rtol=1e-3)
    for case in ("sampled", "text"):
        assert_close(kgtrain.Run(f"{case}-cut").weights(), kgtrain.Run(f"{case}-whole").weights(), atol=0, rtol=0)
        alone = kgtrain.evaluate(f"{case}-cut")["mrr"]
        assert all(
            json.loads(Path(f"{case}-{rank}.json").read_text())["mrr"] == pytest.approx(alone) for rank in range(2)
        )


if __name__ == "__main__":
    torch.set_num_threads(1)
    as_a_rank(int(sys.argv[1]), sys.argv[2])
