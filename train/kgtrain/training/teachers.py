"""Which model must be trained before this one: PMD's chain, and InsKGC's first model."""

from kgtrain.backbones.textual import Textual
from kgtrain.model import Model
from kgtrain.scorer import Scorer
from kgtrain.settings.config import Config
from kgtrain.settings.overrides import apply
from kgtrain.terms.distillation import Distillation
from kgtrain.text.pretrained import pmd_stages
from kgtrain.training.hard_negatives import hard_negative_sampler


def needs_teacher(config: Config) -> bool:
    return config.distill.enabled or (config.text.hard_negatives > 0 and config.text.hard_pool != "two-hop")


def teacher_config(config: Config) -> Config:
    config = apply(config, {"ranker.enabled": False})
    if not config.distill.enabled:
        return apply(config, {"model": "simkgc", "text.hard_negatives": 0})
    stages = pmd_stages(config.text.encoder)
    own = config.text.layers or stages[0][0], config.text.mask_rate
    if earlier := [stage for stage in stages if stage > own]:
        return apply(config, dict(zip(["text.layers", "text.mask_rate"], earlier[-1])))
    return apply(config, {"model": "simkgc", "distill.enabled": False, "text.layers": None, "text.mask_rate": 0.0})


def attach(model: Model, teacher: Scorer | None) -> None:
    """Give the model what it learns from besides the graph."""
    if isinstance(model.backbone, Textual) and model.config.text.hard_negatives:
        model.backbone.hard_negatives = hard_negative_sampler(model.config.text, model.graph, teacher)
    if isinstance(distillation := model.terms.get("distill"), Distillation):
        assert teacher is not None
        distillation.learn_from(teacher.backbone, model.backbone)
