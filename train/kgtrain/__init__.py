"""Train a model on an artifact, then rank, predict and explain with it."""

from typing import TYPE_CHECKING

from kgcore.command import lazy_exports

if TYPE_CHECKING:
    from kgtrain.analysis.study import analyze, compare
    from kgtrain.answers.classes import classify
    from kgtrain.answers.evaluation import evaluate
    from kgtrain.answers.missing import missing_facts
    from kgtrain.answers.prediction import predict, predict_queries
    from kgtrain.answers.scoring import score
    from kgtrain.answers.vectors import export, nearest
    from kgtrain.reporting.page import report
    from kgtrain.runs.fusion import fuse
    from kgtrain.runs.run import Run
    from kgtrain.training.start import run
    from kgtrain.training.tuning import tune

__all__ = [
    "Run",
    "analyze",
    "classify",
    "compare",
    "evaluate",
    "export",
    "fuse",
    "missing_facts",
    "nearest",
    "predict",
    "predict_queries",
    "report",
    "run",
    "score",
    "tune",
]
__getattr__ = lazy_exports(
    __name__,
    {
        "run": "training.start",
        "tune": "training.tuning",
        "Run": "runs.run",
        "fuse": "runs.fusion",
        "evaluate": "answers.evaluation",
        "score": "answers.scoring",
        "classify": "answers.classes",
        **dict.fromkeys(["predict", "predict_queries"], "answers.prediction"),
        "missing_facts": "answers.missing",
        **dict.fromkeys(["export", "nearest"], "answers.vectors"),
        **dict.fromkeys(["analyze", "compare"], "analysis.study"),
        "report": "reporting.page",
    },
)
