"""Validation during training."""

import numpy as np
import torch

from kgtrain.model import Model
from kgtrain.ranking import metrics, rank
from kgtrain.scorer import Scorer


def validate(model: Model) -> float | None:
    """The MRR on a fixed sample of validation queries, or None without any. It also sets the model's best mix."""
    queries = model.graph.artifact.triples("valid").with_inverses()
    if not queries.size:
        return None
    sample = np.random.default_rng(0).permutation(queries.size)[: model.config.train.validation_queries]
    mixes = model.mix_choices()
    scorer = Scorer(model, only=model.graph.candidates("valid"))
    mrrs = [metrics(ranks)["mrr"] for ranks in rank(scorer, queries.take(sample), mixes)]
    model.mix.copy_(torch.tensor(mixes[int(np.argmax(mrrs))]))
    return max(mrrs)
