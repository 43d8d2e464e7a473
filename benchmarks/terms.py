"""Where the terms help: test MRR of three backbones on four small graphs, as mean ± spread of three seeds.

Every weight gets the same tuning: the default search on validation, at seed 0. SaCa and RAA are each added to the best
regulariser, as `--saca` and `--raa` do by default.
"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

from measure import header, row

GRAPHS, BACKBONES, SEEDS = ["kinship", "umls", "wn18rr_v1", "fb237_v1"], ["complex", "rotate", "transe"], 3
SEARCHED = {"n3.weight": "N3", "relation_prediction.weight": "RP", "saca.strength": "strength", "raa.weight": "α"}
PLAIN = {"n3.weight": 0, "dura.weight": 0, "relation_prediction.weight": 0}


def train(artifact, settings, recipe):
    import kgtrain

    with tempfile.TemporaryDirectory() as scratch:
        settings = settings | {"train.precision": "float32", "ranker.enabled": False}
        run = kgtrain.run(artifact, settings=settings, recipe=recipe, device="cpu", out=Path(scratch, "run"))
        return kgtrain.evaluate(run)["mrr"], {
            key: value for key, value in run.record.choices.items() if key in SEARCHED
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("artifacts", type=Path, help=f"a folder that holds {', '.join(GRAPHS)}")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = os.environ["NUMBA_NUM_THREADS"] = "1"
    with (
        ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool,
        ThreadPoolExecutor(128) as waiters,
    ):

        def start(graph, settings, recipe=None):
            return pool.submit(train, options.artifacts / graph, settings, recipe)

        def cell(first, graph, settings, recipe=None, seeds=SEEDS):
            mrr, chosen = first.result()
            others = [start(graph, settings | chosen | {"seed": seed}, recipe) for seed in range(1, seeds)]
            mrrs = [mrr, *(other.result()[0] for other in others)]
            spread = f" ± {statistics.stdev(mrrs):.3f}" if seeds > 1 else ""
            weights = ", ".join(f"{SEARCHED[key]} {value:.3g}" for key, value in chosen.items())
            return f"{statistics.mean(mrrs):.3f}{spread}" + (f" ({weights})" if weights else "")

        def later(graph, settings, recipe=None, seeds=SEEDS):
            return waiters.submit(lambda: cell(start(graph, settings, recipe), graph, settings, recipe, seeds))

        def line(graph, model):
            first = start(graph, {"model": model})
            tuned = {"model": model} | first.result()[1]
            terms = [later(graph, tuned | {f"{term}.enabled": True}) for term in ("saca", "raa")]
            plain = later(graph, {"model": model} | PLAIN)
            best = cell(first, graph, {"model": model})
            return graph, model, plain.result(), best, *(term.result() for term in terms)

        lines = [waiters.submit(line, graph, model) for model in BACKBONES for graph in GRAPHS]
        alone = later("fb237_v1", {}, "complex-saca")
        others = {
            (g, m): later(g, {"model": m, "saca.enabled": True}, seeds=1) for g in GRAPHS[:2] for m in ("cp", "pairre")
        }
        header("Graph", "Backbone", "Plain", "Best regulariser", "+ SaCa", "+ RAA")
        for future in lines:
            row(*future.result())
        print(f"\nThe recipe complex-saca on fb237_v1: {alone.result()}")
        for (graph, model), future in others.items():
            print(f"{model} --saca on {graph}, one seed: {future.result()}")


if __name__ == "__main__":
    main()
