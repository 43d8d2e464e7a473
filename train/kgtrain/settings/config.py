"""Every setting of a run. docs/settings.md explains them; `defaults.py` adapts them to the model and the graph."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

FOLDS = 5

Count = Annotated[int, Meta(ge=1, lt=2**32)]
Natural = Annotated[int, Meta(ge=0, lt=2**32)]
Positive = Annotated[float, Meta(gt=0, le=1e38)]  # the bound keeps out infinity
Weight = Annotated[float, Meta(ge=0, le=1e38)]
Share = Annotated[float, Meta(ge=0, le=1)]


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class TrainConfig(Section, frozen=True):
    epochs: Count = 20
    batch: Count = 1024  # triples per step, inverses included
    group: Count = 1  # the most triples of one (h, r) that share a softmax row
    optimizer: Literal["adagrad", "adam"] = "adagrad"
    rate: Positive = 0.1
    schedule: Literal["constant", "linear", "drop"] = "linear"
    warmup_steps: Natural = 0
    weight_decay: Weight = 0.0
    clip: Weight = 0.0
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    validations: Count = 10
    validation_queries: Count = 10_000
    patience: Count = 5


class LossConfig(Section, frozen=True):
    kind: Literal["softmax", "sampled", "adversarial"] = "softmax"
    negatives: Count = 256
    popular: Share = 0.0  # of the negatives, drawn by degree; the rest are uniform
    margin: Weight = 9.0  # γ of the distance models; it also scales their first weights
    temperature: Weight = 1.0  # of self-adversarial weights
    weighting: Literal["none", "degree", "rarity"] = "none"
    modulus_weight: Positive = 1.0  # HAKE's first w_m
    phase_weight: Positive = 0.5  # HAKE's first w_p, in units of ρ


class PenaltyConfig(Section, frozen=True):
    weight: Weight = 0.0


class DuraConfig(Section, frozen=True):
    weight: Weight = 0.0
    entity: Weight = 0.5  # A
    relation: Weight = 1.5  # B


class SacaConfig(Section, frozen=True):
    enabled: bool = False
    order: Literal["both", "first", "high"] = "both"
    alpha: Weight = 0.025
    beta: Weight = 0.075
    dissimilarity: Weight = 0.05  # λ
    strength: Positive = 1.0  # multiplies the three weights above
    peers: Count = 5  # K
    draws: Count = 1  # of the K peers, per subject and step
    subject_share: Annotated[float, Meta(gt=0, le=1)] = 1.0  # of the batch
    every: Count = 1  # apply it on one step in this many, with that many times the weight
    squared: bool = False
    binary: bool = False  # SaCa-D
    same_relation: bool = False  # SaCa-S
    warmup: Annotated[float, Meta(ge=0, lt=1)] = 0.5  # the share of epochs before the two orders branch
    gamma: Share | None = None  # None: chosen on validation


class RaaConfig(Section, frozen=True):
    enabled: bool = False
    variant: Literal["IRT", "IET", "NRT", "NT"] = "IRT"
    anchors: Count = 4  # k
    weight: Positive = 0.2  # α
    source: Literal["text", "vectors"] = "vectors"
    start: Annotated[float, Meta(ge=0, lt=1)] = 0.0  # the share of training before the anchor loss starts
    score_weight: Positive | None = None  # None: chosen on validation


class TextConfig(Section, frozen=True):
    encoder: str = "google-bert/bert-base-uncased"
    layers: Count | None = None  # keep this many of the encoder's layers
    max_tokens: Annotated[int, Meta(ge=8)] = 50
    relation_tokens: Count = 20
    anchor_tokens: Count = 16
    neighbor_names: Natural = 10
    temperature: Positive = 0.05
    margin: Weight = 0.02
    self_negatives: bool = True
    pre_batches: Natural = 0
    hard_negatives: Natural = 0
    hard_pool: Literal["two-hop", "answers", "swapped-head", "nearest"] = "two-hop"
    mask_rate: Annotated[float, Meta(ge=0, lt=1)] = 0.0
    rerank_hops: Natural = 0
    rerank_weight: Weight | None = None  # None: chosen on validation
    teacher: str | None = None  # a finished run; without one, a teacher is trained first where one is needed
    memory: Weight | None = None  # GiB of activations kept per step; the rest are recomputed


class DistillConfig(Section, frozen=True):
    enabled: bool = False
    logits: Annotated[float, Meta(ge=0, lt=0.5)] = 0.1  # α
    features: Annotated[float, Meta(ge=0, le=0.5)] = 0.1  # β


class ClassifierConfig(Section, frozen=True):
    bases: Natural = 0
    penalty: Weight = 0.0
    fold: Annotated[int, Meta(ge=0, lt=FOLDS)] | None = None  # this part of the training labels is for validation


class RankerConfig(Section, frozen=True):
    enabled: bool = True
    queries: Count = 50_000  # the most validation queries to fit on


class Config(Section, frozen=True):
    model: str = "complex"
    dim: Count = 128
    seed: Natural = 0
    search: bool = True
    train: TrainConfig = TrainConfig()
    loss: LossConfig = LossConfig()
    n3: PenaltyConfig = PenaltyConfig()
    dura: DuraConfig = DuraConfig()
    relation_prediction: PenaltyConfig = PenaltyConfig()
    saca: SacaConfig = SacaConfig()
    raa: RaaConfig = RaaConfig()
    text: TextConfig = TextConfig()
    distill: DistillConfig = DistillConfig()
    classifier: ClassifierConfig = ClassifierConfig()
    ranker: RankerConfig = RankerConfig()
