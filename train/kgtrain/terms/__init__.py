"""Terms: additions to a backbone's loss or score, each written once for every backbone."""

from kgtrain.backbones.base import Backbone
from kgtrain.terms.base import Term
from kgtrain.terms.distillation import Distillation
from kgtrain.terms.nearby import Nearby
from kgtrain.terms.penalties import N3, Dura, RelationPrediction
from kgtrain.terms.raa import Raa
from kgtrain.terms.saca import Saca

TERMS: dict[str, type[Term]] = {
    "n3": N3,
    "dura": Dura,
    "relation_prediction": RelationPrediction,
    "saca": Saca,
    "raa": Raa,
    "nearby": Nearby,
    "distill": Distillation,
}


def terms_for(backbone: Backbone) -> dict[str, Term]:
    return {name: term(backbone) for name, term in TERMS.items() if term.is_on(backbone.config)}
