"""The kernel that fills a query's sheet, proposes candidates from it, and describes each candidate."""

from typing import NamedTuple

import numpy as np
from numba import njit

from kgcore.paths import Edges, Walks
from kgcore.ragged import Array, Ragged
from kgtrain.evidence import sheet as s
from kgtrain.evidence.lookups import PeerTable, count_tails, find_pair, neighbors_of, tails_of
from kgtrain.evidence.nearness import add_nearness
from kgtrain.evidence.paths import Rules, add_paths, count_links
from kgtrain.evidence.peers import add_likeness, add_votes, kinship
from kgtrain.evidence.sheet import COLUMNS, Sheet, clear
from kgtrain.evidence.words import Words, add_words

TRAITS, QUERY_TRAITS = 6, 5


class Sources(NamedTuple):
    edges: Edges
    rules: Rules
    words: Words
    links: bool  # whether a direct link between the two ends may count
    e_first: PeerTable
    e_high: PeerTable
    er_first: PeerTable
    er_high: PeerTable


class Gathered(NamedTuple):
    candidates: Array  # int64 [queries, slots]; -1 in unused slots
    evidence: Array  # float32 [queries, slots, COLUMNS]; square roots, which spread the small values
    traits: Array  # float32 [queries, slots, TRAITS]; of the candidate, whatever the head
    linked: Array  # bool [queries, slots]; some training edge joins it to the head
    query: Array  # float32 [queries, COLUMNS + QUERY_TRAITS]; the most of each column for any new answer, and traits


class Asked(NamedTuple):
    heads: Array
    relations: Array
    hidden: Ragged
    allowed: Array  # bool [entities]; empty where all are
    fits: Array  # float32 [distinct relations, relations]
    fit_of: Array
    given: int  # slots


@njit(cache=True, nogil=True)
def gather_into(
    sources: Sources, asked: Asked, queries: Array, proposals: Array, sheet: Sheet, walks: Walks, found: Gathered
) -> None:
    edges = sources.edges
    is_anchor, taken = np.zeros((2, len(sheet.row_of)), np.bool_)
    for query in queries:
        head, relation, candidates = asked.heads[query], asked.relations[query], found.candidates[query]
        pair = find_pair(edges, head, relation)
        anchors = tails_of(edges, pair)
        hidden = asked.hidden.values[asked.hidden.offsets[query] : asked.hidden.offsets[query + 1]]
        _fill(sheet, sources, head, relation, pair, walks)

        is_anchor[anchors], taken[hidden], taken[candidates[: asked.given]] = True, True, True
        slot = asked.given
        for first, end, count in proposals:
            _propose(sheet, first, end, taken, asked.allowed, candidates[slot : slot + count])
            slot += count
        most = found.query[query]
        for row in range(1, sheet.size[0]):
            if not is_anchor[sheet.entity_of[row]]:
                for column in range(COLUMNS):
                    most[column] = max(most[column], sheet.values[row, column])
        most[:COLUMNS] = np.sqrt(most[:COLUMNS])
        most[COLUMNS], most[COLUMNS + 1] = np.log1p(len(anchors)), np.log1p(len(neighbors_of(edges, head)))
        _describe(
            sheet, sources, head, relation, is_anchor, len(anchors), asked.fits[asked.fit_of[query]], query, found
        )
        is_anchor[anchors], taken[hidden], taken[candidates] = False, False, False
        clear(sheet)


@njit(cache=True, nogil=True)
def _fill(sheet: Sheet, sources: Sources, head: int, relation: int, pair: int, walks: Walks) -> None:
    edges = sources.edges
    add_paths(sheet, edges, sources.rules, head, relation, walks)
    add_votes(sheet, s.FIRST_VOTES, edges, sources.e_first, head, relation)
    add_votes(sheet, s.HIGH_VOTES, edges, sources.e_high, head, relation)
    if pair >= 0:
        add_votes(sheet, s.FIRST_PAIR_VOTES, edges, sources.er_first, pair, -1)
        add_votes(sheet, s.HIGH_PAIR_VOTES, edges, sources.er_high, pair, -1)
        add_likeness(sheet, s.FIRST_LIKENESS, sources.e_first, tails_of(edges, pair))
        add_likeness(sheet, s.HIGH_LIKENESS, sources.e_high, tails_of(edges, pair))
    add_nearness(sheet, edges, head, sources.links)
    add_words(sheet, sources.words, head)


@njit(cache=True, nogil=True)
def _propose(sheet: Sheet, first: int, end: int, taken: Array, allowed: Array, chosen: Array) -> None:
    """Fill `chosen` with the entities not yet taken whose columns from `first` to `end` have the largest sum."""
    values, entity_of, best = sheet.values, sheet.entity_of, np.zeros(len(chosen), np.float32)
    for row in range(1, sheet.size[0]):
        strength, entity = np.float32(0), entity_of[row]
        for column in range(first, end):
            strength += values[row, np.uint64(column)]
        if strength > best[-1] and not taken[entity] and (len(allowed) == 0 or allowed[entity]):
            slot = len(best) - 1
            while slot and best[slot - 1] < strength:
                best[slot], chosen[slot] = best[slot - 1], chosen[slot - 1]
                slot -= 1
            best[slot], chosen[slot] = strength, entity
    taken[chosen] = True


@njit(cache=True, nogil=True, fastmath=True)
def _describe(
    sheet: Sheet,
    sources: Sources,
    head: int,
    relation: int,
    is_anchor: Array,
    anchors: int,
    fit: Array,
    query: int,
    found: Gathered,
) -> None:
    edges, evidence, traits = sources.edges, found.evidence[query], found.traits[query]
    first_pair, pair_relation = edges.first_pair, edges.pair_relation
    for slot, candidate in enumerate(found.candidates[query]):
        if candidate < 0:
            continue
        evidence[slot] = sheet.values[sheet.row_of[candidate]]
        along, against = count_links(edges, head, relation, candidate)
        found.linked[query, slot] = along + against > 0 and candidate != head
        if sources.links:
            evidence[slot, s.LINK_TO], evidence[slot, s.LINK_FROM] = along, against
        if is_anchor[candidate]:  # the pair's peers were chosen for holding this very answer
            evidence[slot, s.FIRST_PAIR_VOTES] = evidence[slot, s.HIGH_PAIR_VOTES] = 0
        if anchors:
            evidence[slot, s.FIRST_KINSHIP] = kinship(sources.e_first, candidate, is_anchor)
            evidence[slot, s.HIGH_KINSHIP] = kinship(sources.e_high, candidate, is_anchor)
        for column in range(COLUMNS):
            evidence[slot, column] = np.sqrt(evidence[slot, column])

        best = total = np.float32(0)
        for pair in range(first_pair[candidate], first_pair[candidate + 1]):
            if pair_relation[pair] != relation ^ 1:
                best, total = max(best, fit[pair_relation[pair]]), total + fit[pair_relation[pair]]
        traits[slot, 0] = candidate == head
        traits[slot, 1] = np.log1p(count_tails(edges, find_pair(edges, candidate, relation ^ 1)) - is_anchor[candidate])
        traits[slot, 2] = np.log1p(count_tails(edges, find_pair(edges, candidate, relation)))
        traits[slot, 3] = np.log1p(len(neighbors_of(edges, candidate)))
        traits[slot, 4] = np.sqrt(best)
        traits[slot, 5] = np.sqrt(total / max(first_pair[candidate + 1] - first_pair[candidate], 1))
