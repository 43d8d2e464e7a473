"""The peer search and the whole build, beside similaripy.

Our time runs from the graph to the peers, contexts included. similaripy is handed a finished float32 matrix.
For the two-hop views it searches a random share of the rows, and only its time per row is scaled up.
"""

import argparse
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from kgcore.artifact import Artifact
from kgcore.schema import VIEWS
from kgprep.graph import inverse_graph
from kgprep.proximity.peers import find_peers
from kgprep.proximity.views import Views
from measure import command, header, in_own_process, row, seconds

THREADS = len(os.sched_getaffinity(0))


def context_matrix(artifact, view):
    """Subjects by context elements, straight from the definitions, with nothing merged."""
    head, relation, tail = (column.astype(np.int64) for column in artifact.triples("train").with_inverses())
    entities = artifact.manifest.entities

    def matrix(rows, keys):
        columns = np.unique(keys, return_inverse=True)[1]
        return sp.csr_array((np.ones(len(rows), bool), (rows.astype(np.int32), columns.astype(np.int32))))

    pairs, pair = np.unique(head * 2**32 + relation, return_inverse=True)
    tails = sp.csr_array((np.ones(len(pair), bool), (pair, tail)), shape=(len(pairs), tail.max() + 1))
    first = matrix(head, relation * entities + tail)
    if view in ("e_first", "er_first"):
        return first if view == "e_first" else tails
    high = tails @ first
    if view == "er_high":
        return high
    blocks = []
    for one in np.unique(relation):
        own = np.flatnonzero(pairs % 2**32 == one)
        block = high[own].tocoo()
        columns = np.unique(block.col, return_inverse=True)[1]
        shape = first.shape[0], columns.max() + 1
        blocks.append(sp.csr_array((block.data, ((pairs[own] >> 32)[block.row], columns)), shape=shape))
    return sp.hstack(blocks, format="csr")


def theirs(path, view, share):
    import similaripy

    artifact = Artifact(path)
    found = context_matrix(artifact, view)
    indices, offsets = found.indices.astype(np.int32), found.indptr.astype(np.int32)
    matrix = sp.csr_array((np.ones(found.nnz, np.float32), indices, offsets), shape=found.shape)
    del found
    matrix.sort_indices()

    def search(rows):
        k = artifact.peer_slots(view) + 1  # it counts a row as its own neighbour
        similaripy.jaccard(matrix, k=k, target_rows=rows, verbose=False, num_threads=THREADS)

    if view.endswith("first"):
        return seconds(lambda: search(None), 5)
    count = matrix.shape[0]
    sample = np.sort(np.random.default_rng(0).choice(count, max(int(share * count), 2), replace=False)).astype(np.int32)
    setup = seconds(lambda: search(sample[:1]), 2)
    return setup + max(seconds(lambda: search(sample)) - setup, 0) * count / len(sample)


def ours(path, view):
    artifact = Artifact(path)
    graph = inverse_graph(artifact.triples("train"), artifact.manifest.entities)
    settings = artifact.manifest.settings
    with ThreadPoolExecutor(THREADS) as pool:

        def search():
            with tempfile.TemporaryDirectory() as scratch:
                contexts = Views(graph, settings, True, pool).get(view)
                blocks, _ = find_peers(view, contexts, settings, Path(scratch), pool, None)
                blocks.of(slice(0, len(contexts.row_of_subject)))

        return seconds(search, 5 if view.endswith("first") else 3)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", default="fb15k237")
    parser.add_argument("--share", type=float, default=0.1, help="of the rows that similaripy searches at two hops")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "artifact")
        command("kgprep", "build", "--dataset", "brick", "--out", path)  # kernels compile once
        total, peak = command("kgprep", "build", "--dataset", options.dataset, "--out", path)
        header("View", "kgprep", "similaripy", "Ratio")
        peer_times = {}
        for view in VIEWS:
            mine, peer_times[view] = in_own_process(ours, path, view), in_own_process(theirs, path, view, options.share)
            row(view, f"{mine:.2f} s", f"{peer_times[view]:.2f} s", f"{peer_times[view] / mine:.1f}x")
        ratio = peer_times["er_high"] / total
        row(f"whole build, peak {peak / 1e9:.2f} GB", f"{total:.1f} s", "its er_high alone", f"{ratio:.1f}x")


if __name__ == "__main__":
    main()
