"""Train a model on an artifact, then rank, predict and score with it."""

from typing import TYPE_CHECKING

from kgcore.command import lazy_exports

if TYPE_CHECKING:
    from kgtrain.answers.evaluation import evaluate
    from kgtrain.answers.prediction import missing_facts, predict, predict_queries
    from kgtrain.answers.scoring import score
    from kgtrain.answers.vectors import export, nearest
    from kgtrain.runs.fusion import fuse
    from kgtrain.runs.run import Run
    from kgtrain.training.start import run

__all__ = [
    "Run",
    "evaluate",
    "export",
    "fuse",
    "missing_facts",
    "nearest",
    "predict",
    "predict_queries",
    "run",
    "score",
]
__getattr__ = lazy_exports(
    __name__,
    {
        "Run": "runs.run",
        "fuse": "runs.fusion",
        "run": "training.start",
        "evaluate": "answers.evaluation",
        "score": "answers.scoring",
        **dict.fromkeys(["predict", "predict_queries", "missing_facts"], "answers.prediction"),
        **dict.fromkeys(["export", "nearest"], "answers.vectors"),
    },
)
