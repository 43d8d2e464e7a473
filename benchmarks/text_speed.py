"""A training step of the text models beside a plain Transformers loop, at equal model, batch, loss and precision.

The plain loop tokenises each batch, pads to the longest text, and makes separate passes for the query, the tail,
the head and each anchor slot. Where its activations would not fit in memory, it uses gradient checkpointing.
"""

import argparse
import gc
from contextlib import suppress
from copy import deepcopy
from functools import partial

import torch
from torch.nn import functional as F

from kgcore.artifact import Artifact
from kgtrain.anchors import draw_anchors
from kgtrain.batches import Epoch
from kgtrain.graph import Graph
from kgtrain.hardware import mixed_precision, total_memory
from kgtrain.losses import info_nce
from kgtrain.model import Model
from kgtrain.optimizer import Optimizer
from kgtrain.planning.resolve import resolve
from kgtrain.text.pretrained import load_architecture, load_network, load_tokenizer
from kgtrain.text.tokens import entity_text
from kgtrain.training.loop import train_step
from measure import header, in_own_process, row, seconds, waiter

MINILM, BERT = "sentence-transformers/all-MiniLM-L6-v2", "google-bert/bert-base-uncased"


def our_step(config, graph, device, compiled=False):
    model = Model(config, graph).to(device).train()
    if compiled:
        model.compile_step()
    optimizer = Optimizer(model, config.train)
    return lambda batch: train_step(model, optimizer, batch, config.train.rate)


def plain_step(config, graph, device, checkpointing=False):
    text, entities = config.text, graph.artifact.entities
    tokenizer, query_encoder = load_tokenizer(text.encoder), load_network(text.encoder, None).to(device).train()
    if checkpointing:
        query_encoder.gradient_checkpointing_enable()
    entity_encoder, log_scale = deepcopy(query_encoder), torch.tensor(3.0, device=device, requires_grad=True)
    parameters = [*query_encoder.parameters(), *entity_encoder.parameters(), log_scale]
    optimizer = torch.optim.AdamW(parameters, config.train.rate, weight_decay=config.train.weight_decay)
    descriptions, phrases = (
        entities.table["description"].to_pylist(),
        graph.artifact.relations.table["phrase"].to_pylist(),
    )
    neighbors = [sorted(set(graph.neighbors.row(entity).tolist()))[:10] for entity in range(graph.entities)]

    def describe(entity, hide):
        padding = neighbors[entity] if len((descriptions[entity] or "").split()) < 20 else []
        return " ".join(
            [
                entity_text(entities.names[entity], descriptions[entity]),
                *(entities.names[n] for n in padding if n != hide),
            ]
        )

    def encode(encoder, first, second=None, length=text.max_tokens):
        inputs = tokenizer(first, second, padding=True, truncation=True, max_length=length, return_tensors="pt").to(
            device
        )
        return F.normalize(
            (encoder(**inputs).last_hidden_state * inputs["attention_mask"][..., None]).sum(1).float(), dim=-1
        )

    def step(batch):
        heads, tails = [*map(describe, batch.heads, batch.tails)], [*map(describe, batch.tails, batch.heads)]
        relations = ["inverse " * (relation % 2) + phrases[relation // 2] for relation in batch.relations.tolist()]
        false = torch.from_numpy(graph.answer_mask(batch.pairs, batch.tails)).to(device)
        own_head = torch.from_numpy(graph.answer_mask(batch.pairs, batch.heads).diagonal()[:, None].copy()).to(device)
        margin = text.margin * torch.eye(len(heads), device=device)
        with mixed_precision(device, config.train.precision):
            query, tail, head = (
                encode(query_encoder, heads, relations),
                encode(entity_encoder, tails),
                encode(entity_encoder, heads),
            )
            logits = torch.cat([query @ tail.T - margin, (query * head).sum(1, keepdim=True)], 1)
            loss = info_nce(logits * log_scale.exp(), torch.cat([false, own_head], 1))
            if config.raa.enabled:
                total = torch.zeros_like(query)
                for slot in draw_anchors(graph, batch.heads, batch.relations, config.raa.anchors, 0, batch.tails).T:
                    second = [
                        r if a < 0 else f"{r} [SEP] {describe(a, t)}" for r, a, t in zip(relations, slot, batch.tails)
                    ]
                    vectors = encode(query_encoder, heads, second, text.max_tokens + text.anchor_tokens + 1)
                    total = total + vectors * torch.from_numpy(slot >= 0).to(device)[:, None]
                anchored = F.normalize(torch.where(total.any(1, keepdim=True), total, query), dim=-1)
                loss = loss + config.raa.weight * info_nce((anchored @ tail.T - margin) * log_scale.exp(), false)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, config.train.clip)
        optimizer.step()
        optimizer.zero_grad()

    return step


def step_seconds(make_step, artifact, model, encoder, batch, steps, device):
    graph, device = Graph(Artifact(artifact)), torch.device(device)
    config = resolve({"model": model, "text.encoder": encoder, "train.batch": batch}, graph, device.type == "cuda")
    step, epoch = make_step(config, graph, device), Epoch(graph, batch, 1, 0, 0)
    batches = [epoch.batch(index % (len(epoch.cuts) - 1)) for index in range(steps)]
    # On a CPU a step takes long enough that a small one warms everything up.
    for warm in batches[:3] if device.type == "cuda" else [Epoch(graph, 4, 1, 0, 0).batch(0)]:
        step(warm)
    return seconds(lambda: [step(each) for each in batches], wait=waiter(device.type)) / steps


def plain_seconds(artifact, model, encoder, batch, steps, device):
    """The time, and whether it took gradient checkpointing to fit."""
    arguments, shape = (artifact, model, encoder, batch, steps, device), load_architecture(encoder)
    # Main memory gives no error when it runs out, so there an estimate decides.
    needed = (7 if model == "raa-kgc" else 3) * batch * 60 * shape.num_hidden_layers * shape.hidden_size * 100
    if device == "cuda" or needed < 0.75 * total_memory(torch.device(device)):
        with suppress(torch.OutOfMemoryError):
            return step_seconds(plain_step, *arguments), False
        gc.collect()
    return step_seconds(partial(plain_step, checkpointing=True), *arguments), True


def compare(artifact, cases, device, call=in_own_process):
    """Each case is a label, an encoder, a batch size and the number of steps to time."""
    header("Encoder", "Batch", "Model", "kgtrain, s a step", "Plain loop", "Ratio")
    for label, encoder, batch, steps in cases:
        for model in ("simkgc", "raa-kgc"):
            arguments = artifact, model, encoder, batch, steps, device
            ours, (plain, checkpointed) = call(step_seconds, our_step, *arguments), call(plain_seconds, *arguments)
            row(
                label,
                batch,
                model,
                f"{ours:.3g}",
                f"{plain:.3g}" + ", checkpointed" * checkpointed,
                f"{plain / ours:.1f}x",
            )
            gc.collect()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("artifact")
    cases = [("MiniLM", MINILM, 1024, 1), ("MiniLM", MINILM, 128, 1), ("bert-base", BERT, 32, 1)]
    compare(parser.parse_args().artifact, cases, "cpu")
