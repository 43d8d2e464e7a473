"""The ranker against a slow reference and against PyKEEN's evaluator."""

import numpy as np
import pytest
import torch

from kgcore.errors import KGError
from kgcore.schema import SPLITS
from kgtrain import ranking
from kgtrain import scorer as scorer_module
from kgtrain.ranking import metrics, rank
from kgtrain.scorer import Scorer
from toys import answers


@pytest.fixture
def tied(make_model):
    """Small whole numbers, so that scores are exact and often tie."""
    model = make_model("distmult", dim=3)
    torch.manual_seed(0)
    for parameter in model.parameters():
        parameter.data = torch.randint(-2, 3, parameter.shape).float()
    return model


@pytest.mark.parametrize("scores_at_once", [1, 500, 2**23])
def test_ranks_match_a_slow_reference(tied, toy, monkeypatch, scores_at_once, device):
    for limit in ("SCORES_AT_ONCE", "MOST_SCORES", "SCORES_IN_CACHE"):
        monkeypatch.setattr(scorer_module, limit, scores_at_once)
    monkeypatch.setattr(ranking, "MOST_SHARING", scores_at_once // 30 + 1)
    scorer, queries, known = Scorer(tied.to(device)), toy.triples("test").with_inverses(), answers(toy, SPLITS)
    expected = []
    for scores, head, relation, tail in zip(scorer.scores(queries.head, queries.relation).tolist(), *queries):
        rivals = [score for entity, score in enumerate(scores) if entity not in known[head, relation]]
        expected.append(1 + sum(score > scores[tail] for score in rivals) + rivals.count(scores[tail]) / 2)
    assert rank(scorer, queries, [[1]])[0].tolist() == expected
    assert any(value % 1 for value in expected)


def test_metrics_match_pykeen_on_the_same_scores(tied, toy):
    pytest.importorskip("pykeen")
    from pykeen.evaluation import RankBasedEvaluator
    from pykeen.models import FixedModel
    from pykeen.triples import KGInfo

    scorer = Scorer(tied)

    class Same(FixedModel):
        def score_t(self, hr_batch, **_):
            return scorer.scores(hr_batch[:, 0].numpy(), 2 * hr_batch[:, 1].numpy())

        def score_h(self, rt_batch, **_):
            return scorer.scores(rt_batch[:, 1].numpy(), 2 * rt_batch[:, 0].numpy() + 1)

    train, valid, test = (torch.tensor(np.stack(toy.triples(split), 1) // [1, 2, 1]) for split in SPLITS)
    model = Same(triples_factory=KGInfo(toy.manifest.entities, toy.manifest.relations, create_inverse_triples=False))
    theirs = RankBasedEvaluator().evaluate(model, test, 16, additional_filter_triples=[train, valid], use_tqdm=False)
    for name, value in metrics(rank(scorer, toy.triples("test").with_inverses(), [[1]])[0]).items():
        assert value == pytest.approx(theirs.get_metric(f"both.realistic.{name}"))


def test_a_collapsed_model_scores_like_chance_and_a_diverged_one_fails(tied, toy):
    queries = toy.triples("test").with_inverses()
    tied.backbone.entity.weight.data.zero_()
    assert rank(Scorer(tied), queries, [[1]]).min() > toy.manifest.entities / 3
    tied.backbone.entity.weight.data[5, 0] = torch.nan
    with pytest.raises(KGError, match="non-finite"):
        rank(Scorer(tied), queries, [[1]])
