"""The text path against a tokenizer call, a padded pass and hand computations."""

import math

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close
from transformers import AutoConfig, AutoModel

from kgtrain.batches import Epoch
from kgtrain.hardware import mixed_precision
from kgtrain.scorer import Scorer
from kgtrain.text import encoder as encoder_module
from kgtrain.text.encoder import Encoder
from kgtrain.text.packing import AFTER_PADDING
from kgtrain.text.pretrained import load_network
from kgtrain.text.tokens import Inputs, entity_text
from kgtrain.training.hard_negatives import mine, two_hops_away
from kgtrain.training.teachers import attach
from toys import answers, save_tiny_bert


@pytest.fixture(scope="module")
def steady(tmp_path_factory):
    """Without dropout, so that two passes agree."""
    return save_tiny_bert(tmp_path_factory.mktemp("steady"), dropout=0)


def text_of(graph, entity, hide=-1):
    table = graph.artifact.entities.table
    name, description = table["name"][entity].as_py(), table["description"][entity].as_py()
    text = entity_text(name, description)
    if len((description or "").split()) < 20:
        first_ten = sorted(set(graph.neighbors.row(entity).tolist()))[:10]
        text = " ".join([text, *(graph.artifact.entities.names[n] for n in first_ten if n != hide)])
    return text


def phrase_of(graph, relation):
    return "inverse " * (relation % 2) + graph.artifact.relations.table["phrase"][relation // 2].as_py()


def padded_states(encoder, **inputs):
    """By the library's own attention."""
    ours = encoder.network.config._attn_implementation
    encoder.network.set_attn_implementation("eager")
    states = encoder.network(**inputs).last_hidden_state
    encoder.network.set_attn_implementation(ours)
    return states


def plain(backbone, side, texts, pairs=None):
    inputs = backbone.tokenizer(
        texts, pairs, padding=True, truncation=True, max_length=backbone.text.max_tokens, return_tensors="pt"
    )
    states = padded_states(backbone.towers[0][side], **inputs)
    mask = inputs["attention_mask"][..., None]
    return F.normalize((states * mask).sum(1) / mask.sum(1), dim=-1)


def plain_vectors(backbone, batch):
    graph, ends = backbone.graph, list(zip(batch.heads.tolist(), batch.tails.tolist()))
    heads = [text_of(graph, head, tail) for head, tail in ends]
    query = plain(backbone, "query", heads, [phrase_of(graph, int(relation)) for relation in batch.relations])
    return query, plain(backbone, "entity", [text_of(graph, t, h) for h, t in ends]), plain(backbone, "entity", heads)


def by_hand(graph, batch, query, tail, scale, extra=lambda row: []):
    """InfoNCE along rows and down columns, one number at a time. `extra` lists a row's further (entity, logit)."""
    known, size, total = answers(graph.artifact), len(batch.tails), 0

    def is_answer(row, entity):
        return entity in known[batch.heads[row], batch.relations[row]]

    def logit(row, column):
        return (query[row] @ tail[column] - 0.02 * (row == column)) * scale

    for i in range(size):
        row = [logit(i, j) for j in range(size) if j == i or not is_answer(i, batch.tails[j])]
        row += [value for entity, value in extra(i) if not is_answer(i, entity)]
        column = [logit(j, i) for j in range(size) if j == i or not is_answer(j, batch.tails[i])]
        total = total + torch.stack(row).logsumexp(0) + torch.stack(column).logsumexp(0) - 2 * logit(i, i)
    return total / size


def gradients(model, loss):
    return [grad.to_dense() for grad in torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)]


@pytest.mark.parametrize("memory", [None, 0, 1e-3])
@pytest.mark.parametrize("max_tokens", [16, 50])
def test_loss_and_gradients_match_a_plain_padded_pass(make_model, graph, steady, monkeypatch, memory, max_tokens):
    monkeypatch.setitem(encoder_module.CHUNK_TOKENS, "cpu", 128)
    model = make_model("simkgc", text__encoder=steady, text__memory=memory, text__max_tokens=max_tokens).train()
    batch, scale = Epoch(graph, 24, 1, 0, 0).batch(0), model.backbone.log_scale.exp()
    query, tail, head = plain_vectors(model.backbone, batch)
    expected = by_hand(graph, batch, query, tail, scale, lambda i: [(batch.heads[i], query[i] @ head[i] * scale)])
    loss = model.loss(batch)
    assert_close(loss, expected)
    assert_close(gradients(model, loss), gradients(model, expected), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("lengths", [[3, 9, 1, 9, 5], [9] * 5])
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("architecture", [*AFTER_PADDING, "mpnet"])
def test_every_architecture_matches_its_padded_pass(architecture, precision, lengths, device):
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 2, "vocab_size": 30}
    sizes |= {"hidden_dim" if architecture == "distilbert" else "intermediate_size": 32, "initializer_range": 0.2}
    torch.manual_seed(0)
    network = AutoModel.from_config(AutoConfig.for_model(architecture, **sizes)).to(device)
    encoder, lengths = Encoder(network, 2, False, network.config.pad_token_id).eval(), np.array(lengths)
    assert encoder.packs == (architecture != "mpnet")
    tokens = np.where(np.arange(9) < lengths[:, None], np.random.default_rng(0).integers(5, 30, (5, 9)), -1)
    with mixed_precision(torch.device(device), precision):
        found = encoder(Inputs(tokens.astype(np.int32), lengths, lengths))
    ids = torch.tensor(tokens, device=device)
    states = padded_states(encoder, input_ids=ids.where(ids >= 0, encoder.pad), attention_mask=ids >= 0)
    expected, slack = (
        F.normalize((states * (ids >= 0)[..., None]).sum(1), dim=-1),
        1e-4 if precision == "float32" else 0.05,
    )
    assert_close(found, expected, atol=slack, rtol=0)
    ours, theirs = (torch.cat([*map(torch.flatten, gradients(encoder, x[:, 0].sum()))]) for x in (found, expected))
    assert (ours - theirs).norm() < slack * theirs.norm()


def test_gradient_caching_replays_dropout(make_model, graph, monkeypatch):
    monkeypatch.setitem(encoder_module.CHUNK_TOKENS, "cpu", 128)
    found, kept = [], []
    for memory in (10, 0):
        model, saved = make_model("simkgc", text__memory=memory, raa__enabled=True, raa__source="text").train(), []
        torch.manual_seed(0)
        with torch.autograd.graph.saved_tensors_hooks(lambda t, s=saved: s.append(t.numel()) or t, lambda t: t):
            loss = model.loss(Epoch(graph, 24, 1, 0, 0).batch(0))
        found.append(gradients(model, loss))
        kept.append(sum(saved))
    assert_close(*found)
    assert kept[1] < kept[0] / 10


def test_pre_batch_and_hard_negatives_by_hand(make_model, graph, steady):
    settings = {"text__pre_batches": 2, "train__batch": 16, "text__self_negatives": False}
    model = make_model("inskgc", text__encoder=steady, **settings).train()
    hard = np.array([3, 50, 60])
    model.backbone.hard_negatives = lambda batch: hard
    earlier, batch = (Epoch(graph, 16, 1, 0, 0).batch(index) for index in range(2))
    model.loss(earlier)
    old, (query, tail, _) = plain_vectors(model.backbone, earlier)[1], plain_vectors(model.backbone, batch)
    mined = plain(model.backbone, "entity", [text_of(graph, int(entity)) for entity in hard])

    def extra(i):
        return [*zip(earlier.tails, 20 * 0.5 * old @ query[i]), *zip(hard, 20 * mined @ query[i])]

    assert_close(model.loss(batch), by_hand(graph, batch, query, tail, 20, extra))


def test_anchor_loss_by_hand(make_model, graph, steady):
    settings = {"raa__enabled": True, "raa__source": "text", "raa__anchors": 99, "text__anchor_tokens": 5}
    model = make_model("raa-kgc", text__encoder=steady, **settings).train()
    backbone, batch, known = model.backbone, Epoch(graph, 12, 1, 0, 0).batch(0), answers(graph.artifact)
    query, tail, _ = plain_vectors(backbone, batch)
    tokenizer, anchored = backbone.tokenizer, []
    for own, head, relation, target in zip(
        query, *(ids.tolist() for ids in (batch.heads, batch.relations, batch.tails))
    ):
        start = tokenizer(text_of(graph, head, target), phrase_of(graph, relation), truncation=True, max_length=50)
        vectors = []
        for anchor in known[head, relation] - {target}:
            end = [
                *tokenizer(text_of(graph, anchor, target), add_special_tokens=False).input_ids[:5],
                tokenizer.sep_token_id,
            ]
            ids, types = torch.tensor([start.input_ids + end]), torch.tensor([start.token_type_ids + [1] * len(end)])
            states = padded_states(backbone.towers[0]["query"], input_ids=ids, token_type_ids=types)
            vectors.append(F.normalize(states[0].mean(0), dim=0))
        anchored.append(F.normalize(torch.stack(vectors).mean(0), dim=0) if vectors else own)
    loss = model.terms["raa"].loss(backbone, backbone.step(batch))
    assert_close(loss, 0.2 * by_hand(graph, batch, anchored, tail, 20))


def test_distillation_by_hand(make_model, graph, steady):
    teacher = make_model("simkgc", text__encoder=steady)
    student = make_model("pmd", text__encoder=steady, text__layers=2, text__mask_rate=0.3, distill__enabled=True)
    attach(student, Scorer(teacher))
    step = student.train().backbone.step(Epoch(graph, 12, 1, 0, 0).batch(0))

    def encode(model, side):
        tokens, _, second = step.inputs[side]
        ids, present = torch.tensor(tokens).long().clamp(min=0), torch.tensor(tokens >= 0)
        types = (torch.arange(ids.shape[1]) >= torch.tensor(second)[:, None]).long()
        states = padded_states(
            model.backbone.towers[0][side], input_ids=ids, attention_mask=present, token_type_ids=types
        )
        return [F.normalize((states * pool[..., None]).sum(1), dim=-1) for pool in (present, ids == 4)]

    (sq, sq_masked), (st, st_masked), (tq, tq_masked), (tt, tt_masked) = (
        encode(model, side) for model in (student, teacher) for side in ("query", "entity")
    )
    expected = 0.1 * (20 * (sq @ st.T - tq @ tt.T)).square().mean()
    expected += 0.1 * ((sq_masked - tq_masked).square().mean() + (st_masked - tt_masked).square().mean())
    assert_close(student.terms["distill"].loss(student.backbone, step), expected)
    assert_close(student.loss(Epoch(graph, 12, 1, 0, 0).batch(0)), 0.8 * step.loss + expected)
    tokens = step.inputs["query"].tokens
    assert math.isclose((tokens == 4).sum() / (tokens >= 0).sum(), 0.3, abs_tol=0.1)
    assert len(student.backbone.towers[0]["query"].network.encoder.layer) == 2
    assert not any("teacher" in name for name in student.state_dict())


def test_each_distinct_text_is_encoded_once_a_step(make_model, graph):
    model, seen = make_model("simkgc", saca__enabled=True, raa__enabled=True).train(), []
    network = model.backbone.towers[0]["entity"].network

    def note(_, args, kwargs):
        seen.extend(kwargs["input_ids"][0].tensor_split(kwargs["packing"].starts[1:-1].tolist()))

    network.register_forward_pre_hook(note, with_kwargs=True)
    model.loss(Epoch(graph, 200, 1, 0, 0).batch(0))
    texts = [tuple(row.tolist()) for row in seen]
    assert len(texts) == len(set(texts)) > 50


def test_no_kernel_is_fetched_from_the_hub(encoder):
    assert not load_network(encoder, None).train().use_kernels


def test_users_text_is_never_a_special_token_and_long_text_is_cut(make_model):
    tokens = make_model("simkgc").backbone.tokens
    outsider = np.array([tokens.describe_outsider("red [SEP] [MASK] " + "person " * 100_000)])
    row, (length,), _ = tokens.inputs(outsider, relations=np.array([0]))
    assert length == 50
    assert (row == tokens.tokenizer.sep_token_id).sum() == 2
    assert tokens.tokenizer.mask_token_id not in row


@pytest.mark.parametrize(
    ("name", "description", "text"),
    [("Oslo", "Oslo is a city", "Oslo: is a city"), ("Oslo", None, "Oslo"), ("art", "artful work", "art: artful work")],
)
def test_entity_text(name, description, text):
    assert entity_text(name, description) == text


def test_hard_negative_pools(make_model, graph):
    teacher, known = Scorer(make_model("simkgc")), answers(graph.artifact)
    pool = mine("answers", graph, teacher)
    for pair in range(0, len(pool), 7):
        head, relation = graph.pair_entity[pair : pair + 1], graph.pair_relation[pair : pair + 1]
        scores = teacher.scores(head, relation)[0]
        wrong = [entity for entity in range(graph.entities) if entity not in known[head[0], relation[0]]]
        assert_close(scores[pool[pair]], scores[wrong].topk(30).values, atol=1e-4, rtol=0)
    assert all(entity not in row for entity, row in enumerate(mine("nearest", graph, teacher)))
    starts = np.arange(graph.entities)
    for start, end in zip(starts, two_hops_away(graph, starts, np.random.default_rng(0))):
        near = graph.neighbors.row(start)
        assert end != start
        assert end in near or end in graph.neighbors.take(near).values
