"""Evidence from Jaccard peers: what the head's peers answer, and how like the anchors a candidate is."""

from numba import njit

from kgcore.paths import Edges
from kgcore.ragged import Array
from kgtrain.evidence.lookups import PeerTable, find_pair, peers_of, tails_of
from kgtrain.evidence.sheet import Sheet, add, claim

MOST_PEERS = 50
MOST_VOTES = 300  # a peer with more answers than this does not vote
MOST_ANCHORS, MOST_PEERS_OF_AN_ANCHOR = 16, 20


@njit(cache=True, nogil=True)
def add_votes(sheet: Sheet, column: int, edges: Edges, table: PeerTable, subject: int, relation: int) -> None:
    """The similarity-weighted share of peers that have each answer. For a pair's peers, `relation` is -1."""
    peers, similarities = peers_of(table, subject)
    total = similarities[:MOST_PEERS].sum()
    for peer, similarity in zip(peers[:MOST_PEERS], similarities):
        if similarity > 0:
            tails = tails_of(edges, find_pair(edges, peer, relation) if relation >= 0 else peer)
            if 0 < len(tails) <= MOST_VOTES:
                add(sheet, tails, column, similarity / total)


@njit(cache=True, nogil=True, inline="always")
def some_anchors(anchors: Array) -> Array:
    return anchors[:: (len(anchors) - 1) // MOST_ANCHORS + 1] if len(anchors) else anchors


@njit(cache=True, nogil=True)
def add_likeness(sheet: Sheet, column: int, table: PeerTable, anchors: Array) -> None:
    """The mean similarity of the anchors to each of their peers."""
    row_of, entity_of, values, size = sheet
    anchors = some_anchors(anchors)
    for anchor in anchors:
        peers, similarities = peers_of(table, anchor)
        for peer, similarity in zip(peers[:MOST_PEERS_OF_AN_ANCHOR], similarities):
            if similarity > 0:
                values[claim(row_of, entity_of, size, peer), column] += similarity / len(anchors)


@njit(cache=True, nogil=True, inline="always")
def kinship(table: PeerTable, candidate: int, is_anchor: Array) -> float:
    """The similarity-weighted share of the candidate's own peers that are anchors."""
    peers, similarities = peers_of(table, candidate)
    among = total = 0.0
    for slot in range(min(len(peers), MOST_PEERS)):
        among += similarities[slot] * is_anchor[peers[slot]]
        total += similarities[slot]
    return among / (total + 1e-9)
