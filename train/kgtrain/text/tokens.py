"""Every text of a graph, tokenised once. Inputs are then assembled from the arrays."""

from collections.abc import Sequence
from itertools import chain, takewhile
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from kgcore.artifact import pair_key
from kgcore.hashing import hash_ids
from kgcore.ragged import Array, Ragged, offsets_of, sorted_distinct, spans
from kgtrain.cache import remembered
from kgtrain.graph import Graph
from kgtrain.settings.config import TextConfig

FEWEST_CACHED = 5000  # entities; fewer are tokenised in a moment
SHORT_DESCRIPTION_WORDS = 20
CHARACTERS_PER_TOKEN = 32  # generous: cutting a long text here never changes the tokens that are kept


class Inputs(NamedTuple):
    tokens: Array  # int32 [inputs, longest]; -1 after the end
    lengths: Array  # [inputs]
    second: Array  # [inputs]; where the second segment starts, or the length

    def take(self, rows: Array) -> "Inputs":
        return Inputs(self.tokens[rows], self.lengths[rows], self.second[rows])


class _Pieces(NamedTuple):
    entities: Ragged  # tokens of "name: description"
    names: Ragged  # tokens of each name, as it reads after a space
    padding: Ragged  # the neighbours whose names follow a short description
    relations: Ragged
    opening: Array  # special tokens before the first segment,
    between: Array  # between two segments,
    closing: Array  # and after the last


def entity_text(name: str, description: str | None) -> str:
    rest = description or ""
    if rest.startswith(name) and not rest[len(name) : len(name) + 1].isalnum():
        rest = rest[len(name) :].strip()
    return f"{name}: {rest}" if rest else name


class Tokens:
    def __init__(self, tokenizer: Any, graph: Graph, config: TextConfig) -> None:
        self.tokenizer, self.config = tokenizer, config
        artifact, phrases = graph.artifact, graph.artifact.relations.table["phrase"].to_pylist()
        probe = tokenizer("a", "b", return_special_tokens_mask=True)
        ids, special = np.array(probe["input_ids"], np.int32), probe["special_tokens_mask"]
        before, after = (len([*takewhile(bool, marks)]) for marks in (special, special[::-1]))
        inner = slice(before, len(ids) - after)
        if graph.entities < FEWEST_CACHED or not hasattr(tokenizer, "backend_tokenizer"):
            found = self._of_entities(graph)
        else:
            how = tokenizer.backend_tokenizer.to_str(), config.max_tokens, config.neighbor_names
            found = remembered("tokens", [artifact.manifest.fingerprint, how], lambda: self._of_entities(graph))
        self.pieces = _Pieces(
            Ragged(found["text_offsets"], found["texts"]),
            Ragged(found["name_offsets"], found["names"]),
            Ragged(found["padding_offsets"], found["padding"]),
            self._tokenise([text for phrase in phrases for text in (phrase, f"inverse {phrase}")]),
            ids[:before],
            ids[inner][np.array(special[inner], bool)],
            ids[inner.stop :],
        )

    def _of_entities(self, graph: Graph) -> dict[str, Array]:
        names, descriptions = (graph.artifact.entities.table[column].to_pylist() for column in ("name", "description"))
        words = np.array([len((text or "").split(None, SHORT_DESCRIPTION_WORDS)) for text in descriptions])
        counts = self.config.neighbor_names * np.append(words < SHORT_DESCRIPTION_WORDS, False)
        found = {}
        found["text_offsets"], found["texts"] = self._tokenise([*map(entity_text, names, descriptions), ""])
        found["name_offsets"], found["names"] = self._tokenise([f" {name}" for name in names])
        found["padding_offsets"], found["padding"] = _first_neighbors(graph, counts)
        return found

    def _tokenise(self, texts: Sequence[str]) -> Ragged:
        most, lengths, values = self.config.max_tokens, list[int](), []
        for start in range(0, len(texts), 10_000):
            block = [text[: most * CHARACTERS_PER_TOKEN] for text in texts[start : start + 10_000]]
            # A "[SEP]" in a user's text is text, not a separator.
            options = {"add_special_tokens": False, "split_special_tokens": True, "return_attention_mask": False}
            rows = [row[:most] for row in self.tokenizer(block, verbose=False, **options)["input_ids"]]
            lengths += map(len, rows)
            values.append(np.fromiter(chain.from_iterable(rows), np.int32))
        return Ragged(offsets_of(np.array(lengths)), np.concatenate(values))

    def describe_outsider(self, text: str) -> int:
        """Give the spare row after the graph's entities this text, and return its number."""
        offsets, values = self.pieces.entities
        values = np.concatenate([values[: offsets[-2]], self._tokenise([text]).values])
        self.pieces = self.pieces._replace(entities=Ragged(np.append(offsets[:-1], len(values)), values))
        return len(offsets) - 2

    def inputs(
        self, entities: Array, hide: Array | None = None, relations: Array | None = None, anchors: Array | None = None
    ) -> Inputs:
        """An entity, then perhaps a relation, then perhaps an anchor. The name of `hide` pads no description."""
        config, none = self.config, np.full(len(entities), -1)
        columns = (none if ids is None else ids.astype(np.int64) for ids in (entities, hide, relations, anchors))
        budgets = config.max_tokens, min(config.relation_tokens, config.max_tokens // 2), config.anchor_tokens
        return Inputs(*_assemble(self.pieces, *columns, *budgets))

    def phrases(self, relations: Array) -> Inputs:
        """Each relation alone."""
        none, nobody = (
            np.full(len(relations), -1),
            Ragged(np.zeros(relations.max() + 2, np.int64), np.empty(0, np.int32)),
        )
        pieces = self.pieces._replace(entities=self.pieces.relations, padding=nobody)
        return Inputs(*_assemble(pieces, relations, none, none, none, self.config.max_tokens, 0, 0))

    def masked(self, inputs: Inputs, rate: float, seed: int) -> Inputs:
        """Replace about `rate` of the inner tokens with the mask token. Equal inputs stay equal."""
        position = np.arange(inputs.tokens.shape[1])
        content = (hash_ids(inputs.tokens * len(position) + position, seed) * (inputs.tokens >= 0)).sum(1)
        chosen = hash_ids(content[:, None] + position.astype(np.uint64), seed) < np.uint64(rate * 2**64)
        chosen &= (position > 0) & (position < inputs.lengths[:, None] - 1)
        return inputs._replace(tokens=np.where(chosen, np.int32(self.tokenizer.mask_token_id), inputs.tokens))


def _first_neighbors(graph: Graph, counts: Array) -> Ragged:
    links = sorted_distinct(pair_key(graph.neighbors.owners(), graph.neighbors.values))
    lengths = np.bincount(links >> 32, minlength=len(counts))
    return spans(links.astype(np.int32), offsets_of(lengths)[:-1], np.minimum(lengths, counts))


@njit(cache=True, nogil=True)
def _assemble(
    pieces: _Pieces,
    entities: Array,
    hide: Array,
    relations: Array,
    anchors: Array,
    most: int,
    most_relation: int,
    most_anchor: int,
) -> tuple[Array, Array, Array]:
    tokens = np.full((len(entities), most + len(pieces.between) + most_anchor), -1, np.int32)
    lengths, second = np.empty(len(entities), np.int64), np.empty(len(entities), np.int64)
    for row in range(len(entities)):
        out, end = tokens[row], most - len(pieces.closing)
        relation = _row(pieces.relations, max(relations[row], 0))[:most_relation]
        if relations[row] >= 0:
            end -= len(pieces.between) + len(relation)
        at = _append(out, 0, most, pieces.opening)
        at = _append_entity(out, at, max(end, at + 1), pieces, entities[row], hide[row])
        second[row] = at + len(pieces.closing)
        if relations[row] >= 0:
            second[row] = at = _append(out, at, len(out), pieces.between)
            at = _append(out, at, most - len(pieces.closing), relation)
        if anchors[row] >= 0:
            at = _append(out, at, len(out), pieces.between)
            at = _append_entity(out, at, at + most_anchor, pieces, anchors[row], hide[row])
        lengths[row] = max(_append(out, at, len(out), pieces.closing), 1)
    return tokens, lengths, second


@njit(cache=True, nogil=True)
def _append_entity(out: Array, at: int, end: int, pieces: _Pieces, entity: int, hidden: int) -> int:
    at = _append(out, at, end, _row(pieces.entities, entity))
    for neighbor in _row(pieces.padding, entity):
        if neighbor != hidden:
            at = _append(out, at, end, _row(pieces.names, neighbor))
    return at


@njit(cache=True, nogil=True)
def _append(out: Array, at: int, end: int, tokens: Array) -> int:
    count = max(min(len(tokens), min(end, len(out)) - at), 0)
    for position in range(count):
        out[at + position] = tokens[position]
    return at + count


@njit(cache=True, nogil=True)
def _row(rows: Ragged, index: int) -> Array:
    return rows.values[rows.offsets[index] : rows.offsets[index + 1]]
