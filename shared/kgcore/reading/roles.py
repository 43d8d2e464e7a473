"""The kinds of table, and the header names that give a column its role."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from kgcore.errors import unknown

HEADER_SEARCH_ROWS = 50


def fold(name: str) -> str:
    """`Source ID`, `source_id` and `"source-id"` are one name, and so are `movieId:ID(Movie)` and `:ID`."""
    typed = re.search(r":(start_id|end_id|id|type|label)\b(\(.*\))?\W*$", name, re.IGNORECASE)
    return ":" + typed[1].lower() if typed else re.sub(r"[\W_]+", "", name).casefold()


@dataclass(frozen=True)
class Layout:
    holds: str  # what the rows are, as in "the file holds no triples"
    names: dict[str, Sequence[str]]  # role -> header names, the most telling first; roles are in positional order
    required: tuple[str, ...]
    fewest_fields: int
    doubts_first_row: bool = False  # ask whether a first row of values that never recur is a header
    chosen: dict[str, str] = field(default_factory=dict)  # role -> the user's column name or position

    def choosing(self, columns: dict[str, str]) -> "Layout":
        roles = [*TRIPLES.names, *ENTITIES.names, *RELATIONS.names, *LABELS.names]
        if strange := [role for role in columns if role not in roles]:
            raise unknown("column role", strange[0], roles)
        return replace(self, chosen={role: column for role, column in columns.items() if role in self.names})

    def match(self, cells: Sequence[str]) -> dict[str, int]:
        """The column of each role that these cells name."""
        exact, folded = [cell.strip() for cell in cells], [fold(cell) for cell in cells]
        found: dict[str, int] = {}
        for role, name in self.chosen.items():
            if name.isdecimal():
                found[role] = int(name) - 1
            elif name in exact or fold(name) in folded:
                found[role] = exact.index(name) if name in exact else folded.index(fold(name))
        for role, names in self.names.items():
            columns = (at for name in names for at, cell in enumerate(folded) if cell == name)
            if role not in self.chosen and (free := [at for at in columns if at not in found.values()]):
                found[role] = free[0]
        return found

    def named(self, cells: Sequence[str]) -> set[str]:
        """The roles that these cells give by name, not by a chosen position."""
        return {role for role in self.match(cells) if not self.chosen.get(role, "").isdecimal()}

    def is_header(self, cells: Sequence[str]) -> bool:
        found = self.match(cells)
        complete = {*self.required, *self.chosen} <= {*found} and len(found) >= self.fewest_fields
        return complete and bool(self.named(cells) or len(replace(self, chosen={}).match(cells)) > 1)


def _with_id(*names: str) -> list[str]:
    return [name + suffix for suffix in ("", "id", "entity", "node", "name") for name in names]


_HEAD = [":start_id", *_with_id("head", "subject", "source", "from", "src", "start"), "entity1", "node1", "h", "s"]
_TAIL = [":end_id", *_with_id("tail", "object", "target", "to", "dst", "end"), "entity2", "node2", "t", "o"]
_RELATION = [
    *(":type", *_with_id("relation", "predicate", "metaedge", "relationship", "rel")),
    *("relationtype", "relationshiptype", "edgetype", "interaction", "edge", "property", "type", "label", "r", "p"),
]
_ID = [":id", "id", "identifier", "entityid", "nodeid", "iri", "uri", "entity", "node", "key"]

TRIPLES = Layout("triples", {"head": _HEAD, "relation": _RELATION, "tail": _TAIL}, ("head", "relation", "tail"), 3)
GRAPH = replace(TRIPLES, doubts_first_row=True)  # in a short held-out file, such a row is ordinary
QUERIES = Layout("queries", TRIPLES.names, ("relation",), 2)
ENTITIES = Layout(
    "entities",
    {
        "id": _ID,
        "name": ["name", "label", "title", "entityname", "nodename"],
        "description": ["description", "definition", "text", "comment", "desc", "summary"],
        "type": ["type", "kind", "category", "class", "entitytype", "nodetype", ":label"],
    },
    ("id",),
    2,
)
RELATIONS = Layout(
    "relations",
    {
        "relation-id": ["id", "identifier", "relationid", "iri", "uri", "abbreviation", "relation", "predicate"],
        "relation-name": ["name", "label", "title", "relationname", "metaedge", "text", "description"],
    },
    ("relation-id",),
    2,
)
LABELS = Layout(
    "labels",
    {
        "labelled": [*_ID, "instance", "item", "subject"],
        "class": ["class", "label", "category", "target", "group", "type", "kind", "y"],
        "split": ["split", "set", "partition", "subset"],
    },
    ("labelled", "class"),
    2,
)
CANDIDATES = Layout("entities", {"id": [*_ID, "candidate", "name"]}, ("id",), 1)
