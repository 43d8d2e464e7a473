"""Test MRR of the text models at equal steps: on the graph they trained on, and on its inductive split."""

import argparse
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from measure import header, row

VARIANTS = {
    "PMD": {"model": "pmd"},
    "SimKGC": {"model": "simkgc"},
    "RAA-KGC": {"model": "raa-kgc"},
    "RAA-KGC, paper's weights": {"model": "raa-kgc", "settings": {"raa.weight": 0.2, "raa.score_weight": 1}},
    "RAA-KGC, anchor vectors": {"recipe": "raa-kgc-vectors"},
    "SimKGC-SaCa": {"model": "simkgc", "saca": True},
    "InsKGC": {"model": "inskgc"},
}
JOBS = [("wn18rr_v1", name) for name in VARIANTS] + [("fb237_v1", name) for name in list(VARIANTS)[1:5]]


def train(artifacts, graph, name, encoder, epochs):
    import kgtrain

    def summary(result):
        parts = (result[group]["mrr"] for group in ("with_anchors", "without_anchors"))
        return "{:.3f} ({:.3f}, {:.3f})".format(result["mrr"], *parts)

    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        options = VARIANTS[name] | {"settings": VARIANTS[name].get("settings", {}) | {"ranker.enabled": False}}
        folder = kgtrain.run(
            artifacts / graph, encoder=encoder, epochs=epochs, out=Path(scratch, "run"), **options
        ).path
        while folder.exists():  # PMD keeps each teacher inside its student
            run = kgtrain.Run(folder)
            text = run.record.config.text
            label = f"{name}, {text.layers} layers, mask {text.mask_rate:g}" if text.layers else name
            if label != "PMD":
                results = kgtrain.evaluate(run), kgtrain.evaluate(run, artifact=artifacts / f"{graph}_ind")
                chosen = ", ".join(f"{key}={value:g}" for key, value in run.record.choices.items())
                rows.append([graph, label, *map(summary, results), chosen])
            folder /= "teacher"
    return rows[::-1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("artifacts", type=Path, help="a folder that holds wn18rr_v1, fb237_v1 and their _ind splits")
    parser.add_argument("--encoder", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    header("Trained on", "Model", "MRR (with anchors, without)", "On its `_ind` split", "Chosen on validation")
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        jobs = [pool.submit(train, options.artifacts, *job, options.encoder, options.epochs) for job in JOBS]
        for job in as_completed(jobs):
            for cells in job.result():
                row(*cells)


if __name__ == "__main__":
    main()
