"""Build time, peak memory and recall, by hops and by size. Generated graphs come from generate.py.

Recall is the share of the exact top ten's summed similarity that the stored peers hold. Where the build could seek the
exact ten only among some subjects, they are sought again here among all, unless that would take too long.
"""

import argparse
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import numpy as np

import generate
from kgcore.artifact import Artifact
from kgprep.graph import inverse_graph
from kgprep.proximity.recall import SAMPLE, held_share
from kgprep.proximity.views import Views
from measure import command, header, in_own_process, row

MOST_STEPS, MOST_SUBJECTS = 2e10, 3e6  # for one sample
CASES = {
    "fb15k237": ["--dataset", "fb15k237"],
    "fb15k237-3": ["--dataset", "fb15k237", "--hops", 3],
    "fb15k237-4": ["--dataset", "fb15k237", "--hops", 4],
    # Small enough to know the truth. The budget is so low that, as above, contexts are listed to two hops only.
    "fb237_v2-4": ["--dataset", "fb237_v2", "--hops", 4, "--budget", 1e8],
    "wn18rr-4": ["--dataset", "wn18rr", "--hops", 4],
    **{f"generated-{size}": size for size in generate.SIZES},
}


def recall(path, view, samples):
    artifact = Artifact(path)
    summary, settings = artifact.manifest.views[view], artifact.manifest.settings
    if summary.method == "exact":
        return "exact"
    stated = "not measurable" if summary.recall is None else f"{summary.recall:.1%} among {summary.recall_among:.2%}"
    if view.endswith("first") or summary.subjects > MOST_SUBJECTS:
        return stated
    if artifact.manifest.triples["train"] < 20_000:
        settings = msgspec.structs.replace(settings, budget=1e11)
    graph = inverse_graph(artifact.triples("train"), artifact.manifest.entities)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        truth = Views(graph, settings, False, pool).definition(view)
        if truth is None or (costs := truth.costs()).sum() > MOST_STEPS:
            return stated
        chosen = np.random.default_rng(0).choice(np.flatnonzero(costs), (samples, SAMPLE), replace=False)
        everyone, slots = np.arange(len(costs)), artifact.peer_slots(view)
        shares = [held_share(truth, ids, artifact.peers(view, ids, slots)[0], everyone, pool) for ids in chosen]
    return f"{np.mean(shares):.1%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}; default: all")
    parser.add_argument("--samples", type=int, default=2, help=f"of {SAMPLE} subjects")
    parser.add_argument("--keep", type=Path, help="a folder for the artifacts")
    options, views = parser.parse_args(), ["e_first", "er_first", "e_high", "er_high"]
    header("Graph", "Triples", "Time", "Peak", "On disk", *views)
    for case in options.cases or CASES:
        with tempfile.TemporaryDirectory() as scratch:
            arguments, path = CASES[case], Path(options.keep or scratch, case)
            if isinstance(arguments, str):
                in_own_process(generate.write, scratch, *generate.SIZES[arguments])
                arguments = ["--dataset", "wikidata5m", "--data-dir", scratch]
            took, peak = command("kgprep", "build", *arguments, "--out", path)
            triples = sum(Artifact(path).manifest.triples.values())
            sizes = (f"{size / 1e9:.2f} GB" for size in (peak, sum(file.stat().st_size for file in path.iterdir())))
            recalls = (in_own_process(recall, path, view, options.samples) for view in views)
            row(case, f"{triples:,}", f"{took:.0f} s", *sizes, *recalls)


if __name__ == "__main__":
    main()
