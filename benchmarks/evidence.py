"""What the ranker costs: ranking a test split with it and without, and one explained query on a loaded run."""

import argparse

import numpy as np

import kgtrain
from kgtrain.answers.evaluation import rank_split
from kgtrain.ranking import rank
from measure import header, row, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", metavar="RUN")
    header("Run", "Bare ranking", "With the ranker", "Ratio", "One explained query: median", "99th percentile")
    for path in parser.parse_args().runs:
        run = kgtrain.Run(path)
        queries = run.artifact.triples("test").with_inverses()
        entities, relations = run.artifact.entities.ids, run.artifact.relations.ids

        def ask(head, relation, run=run, entities=entities, relations=relations):
            end = {"tail" if relation % 2 else "head": entities[head]}
            return seconds(lambda: kgtrain.predict(run, **end, relation=relations[relation // 2], explain=True))

        sample = queries.take(np.random.default_rng(0).permutation(queries.size)[:320])
        times = np.array([*map(ask, sample.head, sample.relation)][20:])  # the first ones load the kernels
        bare = seconds(lambda run=run, queries=queries: rank(run.scorer, queries, [run.model.mix.tolist()]), 3)
        whole = seconds(lambda run=run: rank_split(run, "test"), 3)
        latencies = (f"{1000 * time:.1f} ms" for time in np.quantile(times, [0.5, 0.99]))
        row(run.path.name, f"{bare:.2f} s", f"{whole:.2f} s", f"{whole / bare:.1f}x", *latencies)


if __name__ == "__main__":
    main()
