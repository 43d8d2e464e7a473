"""The named datasets, and whom they belong to."""

from typing import NamedTuple

from kgcore.errors import unknown


class Dataset(NamedTuple):
    name: str
    about: str
    credit: str
    texts: str  # the key of its text loader
    inductive: bool = False


_WORDNET = "Dettmers et al. 2018, Bordes et al. 2013; WordNet licence"
_FREEBASE = "Toutanova and Chen 2015, texts Xie et al. 2016, Yao et al. 2019, Wang et al. 2021; non-commercial use"
_WIKIDATA, _RDF = "Wang et al. 2021", "Ristoski et al. 2016, Schlichtkrull et al. 2018"
_CODEX = "Safavi and Koutra 2020; MIT"

_LISTED = [
    Dataset("brick", "Building-equipment ontology; the demo, no download", "Brick Consortium; BSD-3", "brick"),
    Dataset("fb15k237", "Freebase facts, with first-sentence descriptions", _FREEBASE, "freebase"),
    Dataset("wn18rr", "WordNet, with glosses", _WORDNET, "wordnet"),
    Dataset("umls", "Medical semantic network", "McCray 2003, Kok and Domingos 2007; NLM terms", "kg-bert"),
    Dataset("kinship", "Alyawarra kinship terms; no text", "Denham 1973, Kok and Domingos 2007", "none"),
    Dataset("codex-s", "Wikidata facts, small; types but no entity names", _CODEX, "codex"),
    Dataset("codex-m", "Wikidata facts, medium; types but no entity names", _CODEX, "codex"),
    Dataset("wiki27k", "Wikidata facts, with short descriptions", "Lv et al. 2022; Wikidata CC0", "kg-bert"),
    Dataset(
        "hetionet-5k", "Biomedical sample; split here", "Himmelstein et al. 2017; partly non-commercial", "hetionet"
    ),
    Dataset("litwd1k-wikidata5m-layout", "LitWD1K in Wikidata5M's layout", "Gesese et al. 2021; CC0", "wikidata5m"),
    Dataset(
        "yago3-10", "A million YAGO facts; ids are names", "Mahdisoltani et al. 2015, Dettmers et al. 2018", "yago"
    ),
    Dataset("wikidata5m", "20 million Wikidata facts, with Wikipedia text", _WIKIDATA, "wikidata5m"),
    Dataset("wikidata5m-ind", "The same, with new entities held out", _WIKIDATA, "wikidata5m", inductive=True),
    Dataset("aifb", "A research institute; people labelled by group", "Bloehdorn and Sure 2007, " + _RDF, "labelled"),
    Dataset("mutag", "Molecules labelled as mutagenic or not", "DL-Learner, " + _RDF, "labelled"),
    *(
        Dataset(f"{parent}_v{version}{suffix}", f"GraIL split, {about}", f"Teru et al. 2020; as {whole}", texts)
        for parent, whole, texts in [("wn18rr", "wn18rr", "wordnet"), ("fb237", "fb15k237", "freebase")]
        for version in range(1, 5)
        for suffix, about in [("", "to train on"), ("_ind", "new entities to evaluate on")]
    ),
]
DATASETS = {dataset.name: dataset for dataset in _LISTED}


def find_dataset(name: str) -> Dataset:
    if name not in DATASETS:
        raise unknown("dataset", name, DATASETS)
    return DATASETS[name]


def datasets() -> list[Dataset]:
    """Every dataset that `build(dataset=...)` knows."""
    return list(DATASETS.values())
