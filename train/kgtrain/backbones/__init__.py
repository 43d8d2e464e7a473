"""The backbones, by model name. Adding one here enrols it in the commands and the tests."""

from kgtrain.backbones.base import Backbone, Family
from kgtrain.backbones.bilinear import CP, ComplEx, DistMult
from kgtrain.backbones.distance import HAKE, PairRE, RotatE, TransE
from kgtrain.backbones.frozen import Frozen
from kgtrain.backbones.rgcn import ERGCN, RGCN
from kgtrain.backbones.simkgc import SimKGC
from kgtrain.settings.config import Config

BACKBONES: dict[str, type[Backbone]] = {
    "transe": TransE,
    "rotate": RotatE,
    "pairre": PairRE,
    "hake": HAKE,
    "cp": CP,
    "distmult": DistMult,
    "complex": ComplEx,
    # These four differ only in their default terms and negatives.
    "simkgc": SimKGC,
    "raa-kgc": SimKGC,
    "inskgc": SimKGC,
    "pmd": SimKGC,
    "frozen": Frozen,
    "rgcn": RGCN,
    "ergcn": ERGCN,
}


def family_of(config: Config) -> Family:
    return BACKBONES[config.model].family
