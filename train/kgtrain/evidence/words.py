"""Evidence from the words that two entities' texts share. Only runs with a text model use it."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import njit

from kgcore.artifact import Artifact, pair_key
from kgcore.ragged import Array, offsets_of
from kgtrain.evidence import sheet as s
from kgtrain.evidence.sheet import Sheet, claim

STEM_LETTERS = 4
MOST_WORDS = 40  # of a text
MOST_HOLDERS = 600  # a commoner word is not looked up


class Weighted(NamedTuple):
    """A sparse matrix, by rows."""

    offsets: Array  # int64 [rows + 1]
    columns: Array  # uint32
    weights: Array  # float32

    @classmethod
    def of(cls, rows: Array, columns: Array, weights: Array, size: int) -> "Weighted":
        order, offsets = np.argsort(rows, kind="stable"), offsets_of(np.bincount(rows, minlength=size))
        return cls(offsets, columns[order].astype(np.uint32), weights[order].astype(np.float32))


class Words(NamedTuple):
    """Pairs of matrices, entities × words and words × entities. A column of evidence is the product of a pair."""

    of_head: tuple[Weighted, ...]
    holders: tuple[Weighted, ...]

    @classmethod
    def of(cls, artifact: Artifact | None, entities: int) -> "Words":
        """With no artifact, there are no words."""
        if artifact is None:
            none = np.empty(0, np.int64)
            nothing = (Weighted.of(none, none, none, entities + 1),) * 4
            return cls(nothing, nothing)
        table = artifact.entities.table
        names = pc.if_else(pc.equal(table["name"], table["id"]), "", table["name"])
        texts = pa.chunked_array([*names.chunks, *table["description"].fill_null("").chunks], pa.large_string())
        text, word, position = _words(texts.combine_chunks())
        count, entity, in_name = int(word.max(initial=-1)) + 1, text % entities, text < entities
        rarity = np.log1p(2 * entities / np.bincount(word).clip(1))[word]

        def normalised(power: int) -> Array:
            return rarity / np.bincount(text, rarity**power)[text] ** (1 / power)

        early = 1 / np.sqrt(1 + position / 4)  # a definition names the broader thing first
        name_share, mention, unit = (in_name, normalised(1)), (~in_name, early), normalised(2)
        pairs = [(mention, name_share), (name_share, mention), ((in_name, unit),) * 2, ((~in_name, unit),) * 2]
        return cls(
            tuple(Weighted.of(entity[used], word[used], weight[used], entities + 1) for (used, weight), _ in pairs),
            tuple(Weighted.of(word[used], entity[used], weight[used], count) for _, (used, weight) in pairs),
        )


def split_words(texts: pa.Array) -> pa.ListArray:
    return pc.list_slice(pc.split_pattern_regex(pc.utf8_lower(texts), r"[^\pL\pN]+"), 0, MOST_WORDS)


def _words(texts: pa.Array) -> tuple[Array, Array, Array]:
    """The text, number and first position of each distinct word and stem of each text."""
    lists = split_words(texts)
    text, words = pc.list_parent_indices(lists).to_numpy(), pc.list_flatten(lists)
    position = np.arange(len(text)) - lists.offsets.to_numpy()[text]
    singular = pc.replace_substring_regex(words, r"(...)s$", r"\1").dictionary_encode()
    stems = pc.utf8_slice_codeunits(words, 0, STEM_LETTERS).dictionary_encode()
    word = np.concatenate([singular.indices.to_numpy(), stems.indices.to_numpy() + len(singular.dictionary)])
    real = np.flatnonzero(np.tile(pc.binary_length(words).to_numpy() > 0, 2))
    text, word, position = np.tile(text, 2)[real], word[real], np.tile(position, 2)[real]
    first = np.unique(pair_key(text, word), return_index=True)[1]
    return text[first], word[first], position[first]


@njit(cache=True, nogil=True)
def add_words(sheet: Sheet, words: Words, head: int) -> None:
    row_of, entity_of, values, size = sheet
    for kind in range(len(words.of_head)):
        own, (offsets, holders, weights) = words.of_head[kind], words.holders[kind]
        for at in range(own.offsets[head], own.offsets[head + 1]):
            first, end = offsets[own.columns[at]], offsets[own.columns[at] + 1]
            if end - first <= MOST_HOLDERS:
                for held in range(first, end):
                    if holders[held] != head:
                        row = claim(row_of, entity_of, size, holders[held])
                        values[row, s.NAMED_BY_HEAD + kind] += own.weights[at] * weights[held]
