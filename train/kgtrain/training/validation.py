"""Validation during training."""

import numpy as np
import torch

from kgtrain import team
from kgtrain.backbones.rgcn import RGCN
from kgtrain.model import Model
from kgtrain.ranking import metrics, rank
from kgtrain.scorer import Scorer


def validate(model: Model) -> float | None:
    """The MRR on a fixed sample of validation queries, or None without any. It also sets the model's best mix."""
    if isinstance(model.backbone, RGCN):
        return _accuracy(model.backbone)
    queries = model.graph.held_out("valid").with_inverses()
    if not queries.size:
        return None
    sample = np.random.default_rng(0).permutation(queries.size)[: model.config.train.validation_queries]
    with team.in_step():
        scorer, parts = Scorer(model, only=model.graph.candidates("valid")), team.shares(len(sample))
    mixes = model.mix_choices()
    ranks = team.gather_columns(rank(scorer, queries.take(sample[team.mine(parts)]), mixes), parts)
    mrrs = [metrics(by_mix)["mrr"] for by_mix in ranks]
    model.mix.copy_(torch.tensor(mixes[int(np.argmax(mrrs))]))
    return max(mrrs)


@torch.no_grad()
def _accuracy(classifier: RGCN) -> float | None:
    ids, labels = classifier.labelled("valid")
    if not len(ids):
        return None
    return float((classifier.class_logits(classifier.all_entities(), ids).argmax(1).cpu().numpy() == labels).mean())
