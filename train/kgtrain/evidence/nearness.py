"""Evidence from short random walks that ignore relations."""

import numpy as np
from numba import njit

from kgcore.paths import Edges
from kgtrain.evidence import sheet as s
from kgtrain.evidence.lookups import neighbors_of
from kgtrain.evidence.sheet import Sheet, claim

FARTHEST = 6
MOST_NEIGHBORS = 500  # a walk ends at a larger hub
MOST_EDGES = 2000  # in one hop; the last hop that fits is the farthest


@njit(cache=True, nogil=True, fastmath=True)
def add_nearness(sheet: Sheet, edges: Edges, head: int, links: bool) -> None:
    """Past two hops a walk may pass through its own end, which a direct link would favour; those need `links`."""
    row_of, entity_of, values, size = sheet
    frontier, masses, count = np.empty(MOST_EDGES, np.uint32), np.empty(MOST_EDGES, np.float32), 1
    arrived, rows = np.zeros(min(size[0] + FARTHEST * MOST_EDGES, len(values)), np.float32), frontier.copy()
    frontier[0], masses[0] = head, 1.0
    for hop in range(1, (FARTHEST if links else 2) + 1):
        work = reached = 0
        for at in range(count):
            neighbors = neighbors_of(edges, frontier[at])
            if len(neighbors) > MOST_NEIGHBORS or work + len(neighbors) > MOST_EDGES:
                continue
            work += len(neighbors)
            for neighbor in neighbors:
                if neighbor != head and neighbor != frontier[at]:
                    row = claim(row_of, entity_of, size, np.uint32(neighbor))
                    rows[reached] = row
                    reached += arrived[row] == 0
                    arrived[row] += masses[at] / len(neighbors)
        count = reached
        for at in range(count):
            row = rows[at]
            frontier[at], masses[at], arrived[row] = entity_of[row], arrived[row], 0
            if hop > 1:
                values[row, s.COMMON_NEIGHBORS if hop == 2 else s.FAR_WALKS] += masses[at]
            if links:
                values[row, s.HOPS_SAVED] = max(values[row, s.HOPS_SAVED], (FARTHEST + 1 - hop) ** 2)
        if 2 * work > MOST_EDGES and hop > 2:
            break
