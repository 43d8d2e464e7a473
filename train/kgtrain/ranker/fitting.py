"""Fitting the ranker on validation triples. Each is scored by the fold that never saw it, and test triples by none."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from kgcore.artifact import pair_key
from kgcore.ragged import Array, find_sorted
from kgtrain.evidence.candidates import TRAITS
from kgtrain.evidence.gather import Evidence
from kgtrain.evidence.sheet import COLUMNS
from kgtrain.graph import Answers, Graph
from kgtrain.hardware import keep_freed_memory
from kgtrain.losses import MASKED
from kgtrain.optimizer import Optimizer, rate_at
from kgtrain.ranker.network import FOLDS, Network, fold_of
from kgtrain.ranker.shortlist import LOG_PROBABILITY, PER_MODEL, Judge, shortlist
from kgtrain.scorer import chunks
from kgtrain.settings.config import TrainConfig

FEWEST_TRIPLES = 50
FEWEST_LINKED = 5
RATE, BATCH, EPOCHS, FEWEST_STEPS, MOST_STEPS = 0.01, 48, 10, 300, 4000
MANY_QUERIES = 8000
HOPELESS = 0.2  # q of a generalised cross-entropy, which cares less than the usual one for answers far down the list


class Fit(NamedTuple):
    network: Network
    mrr: float  # out of fold, counting an answer that is not shortlisted as 0
    bare_mrr: float  # the first model's, counted in the same way


class _Examples(NamedTuple):
    inputs: Tensor  # [queries, slots, n]
    context: Tensor
    relations: Tensor
    true: Tensor  # bool [queries, slots]
    false: Tensor
    rivals: Tensor  # the false ones that the fit may learn from
    fold: Tensor  # [queries, slots]


def links_are_held_out(graph: Graph) -> bool:
    """Whether validation has triples between entities that training links. If not, it cannot say what a link means."""
    valid = graph.artifact.triples("valid")
    valid, train = valid.take(valid.head != valid.tail), graph.artifact.triples("train")
    wanted = np.unique(pair_key(np.minimum(valid.head, valid.tail), np.maximum(valid.head, valid.tail)))
    linked = find_sorted(wanted, pair_key(np.minimum(train.head, train.tail), np.maximum(train.head, train.tail)))
    return len(np.unique(linked[linked >= 0])) >= FEWEST_LINKED


def fit(evidence: Evidence, judges: Sequence[Judge], most_queries: int, seed: int) -> Fit | None:
    """None if no validation answer is shortlisted."""
    keep_freed_memory()
    examples, answers = _examples(evidence, judges, most_queries, np.random.default_rng(seed))
    if not len(examples.true):
        return None
    # Few examples need a strong decay or a weak one, and only trying tells which.
    shapes = [(64, 0.1)] if len(examples.true) >= MANY_QUERIES else [(32, 3.0), (32, 0.3)]
    networks = [_train(examples, evidence.graph.relations, len(judges), *shape, seed) for shape in shapes]
    sums = [_reciprocal_ranks(examples, network.scores(*examples[:3])) for network in networks]
    bare = _reciprocal_ranks(examples, examples.inputs[..., COLUMNS + TRAITS, None].expand(-1, -1, FOLDS))
    return Fit(networks[int(np.argmax(sums))].eval(), max(sums) / answers, bare / answers)


def _examples(
    evidence: Evidence, judges: Sequence[Judge], most: int, rng: np.random.Generator
) -> tuple[_Examples, int]:
    graph = evidence.graph
    valid, seen = graph.held_out("valid").with_inverses(), Answers(graph.seen.with_inverses())
    answers, first = Answers(valid), np.unique(pair_key(valid.head, valid.relation), return_index=True)[1]
    asked, parts = valid.take(np.sort(rng.permutation(first)[:most])), []
    for rows in chunks(asked.size, graph.entities):
        heads, relations = asked.head[rows], asked.relation[rows]
        found = shortlist(evidence, [judge.logits(heads, relations) for judge in judges], heads, relations)
        shape = found.candidates.shape
        offered = asked.take(rows).with_tails(found.candidates)
        true, listed = answers.holds(offered).reshape(shape), found.candidates >= 0
        if graph.seen.size:
            listed &= ~seen.holds(offered).reshape(shape)
        # Where no linked pair is held out, every linked candidate is false, and a fit would learn to bury them.
        rivals = listed & ~true & (evidence.sources.links | ~found.linked)
        folds = fold_of(heads[:, None], found.candidates.clip(0))
        arrays: list[Array] = [relations.astype(np.int64), true, listed & ~true, rivals, folds]
        useful = torch.from_numpy(true.any(1))
        parts.append(
            [part[useful] for part in (found.inputs.cpu(), found.context.cpu(), *map(torch.from_numpy, arrays))]
        )
    return _Examples(*map(torch.cat, zip(*parts))), len(answers.of(asked.head, asked.relation).values)


def _train(examples: _Examples, relations: int, judges: int, width: int, decay: float, seed: int) -> Network:
    inputs, context, relation, true, false, rivals, fold = examples
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        network = Network(inputs.shape[2], context.shape[1], relations, width)
        steps = int(np.clip(EPOCHS * len(true) // BATCH, FEWEST_STEPS, MOST_STEPS))
        # A query with many answers is drawn more often, and each of its answers then counts for less.
        weight = true.sum(1).float().sqrt()
        batches = torch.multinomial(weight, steps * BATCH, replacement=True).view(steps, BATCH)
    sample = batches.flatten()[:2000]
    network.spread, network.mean = torch.std_mean(inputs[sample][(true | false)[sample]], 0, correction=0)
    network.context_spread, network.context_mean = torch.std_mean(context, 0, correction=0)
    network.spread += 0.05
    network.context_spread += 0.05
    own = COLUMNS + TRAITS + LOG_PROBABILITY + PER_MODEL * torch.arange(judges)
    network.linear.data[own] = 0.8 / judges * network.spread[own, None]  # it starts as the models' mean

    decayed = [weights.detach() for weights in network.parameters() if weights is not network.linear]
    optimizer = Optimizer(network, config := TrainConfig(optimizer="adam", rate=RATE, warmup_steps=10))
    for step, rows in enumerate(batches):
        scores = network(inputs.index_select(0, rows), context[rows], relation[rows])
        against = scores.masked_fill(~rivals[rows, :, None], MASKED).logsumexp(1)
        row, slot = true[rows].nonzero().T
        losses = -torch.expm1(-HOPELESS * F.softplus(against[row] - scores[row, slot])) / HOPELESS
        seen = fold[rows[row], slot, None] != torch.arange(FOLDS)
        ((losses * seen / weight[rows[row], None]).sum() / BATCH).backward()
        rate = rate_at(config, step, steps)
        torch._foreach_mul_(decayed, 1 - rate * decay)
        optimizer.step(rate)
    return network


def _reciprocal_ranks(examples: _Examples, scores: Tensor) -> float:
    """Their sum, over the shortlisted answers."""
    row, slot = examples.true.nonzero().T
    scores = scores[row, :, examples.fold[row, slot]]
    signs = (scores - scores.gather(1, slot[:, None])).sign()
    return (1 / (1 + ((signs + 1) / 2 * examples.false[row]).sum(1))).sum().item()
