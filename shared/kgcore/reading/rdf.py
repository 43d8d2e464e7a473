"""N-Triples and Turtle. Statements between nodes are triples; labels and comments are entity text."""

from pathlib import Path
from typing import Any

import pyarrow as pa

from kgcore.errors import KGError
from kgcore.manifest import digest_of

FORMATS = {".nt": "N_TRIPLES", ".ntriples": "N_TRIPLES", ".ttl": "TURTLE", ".turtle": "TURTLE"}
TEXT_PREDICATES = {
    "http://www.w3.org/2000/01/rdf-schema#label": "name",
    "http://www.w3.org/2000/01/rdf-schema#comment": "description",
}


def rdf_format(path: Path) -> str | None:
    return FORMATS.get(Path(path.name.lower().removesuffix(".gz")).suffix)


def read_rdf(path: Path, text: bytes, literal_nodes: bool) -> tuple[pa.Table, pa.Table, list[str]]:
    """The triples, a table of id, name and description, and notes. With `literal_nodes`, a value is an entity."""
    from pyoxigraph import BlankNode, Literal, NamedNode, RdfFormat, parse

    # The parser names anonymous nodes at random. A blank node belongs to its file, so the id names the file too.
    blank_prefix, blanks = f"_:{digest_of(path)[:8]}-", dict[str, str]()

    def node(term: Any) -> str:
        if isinstance(term, BlankNode):
            return blanks.setdefault(term.value, f"{blank_prefix}{len(blanks)}")
        if isinstance(term, Literal):
            return str(term)
        if not isinstance(term, NamedNode):
            raise KGError(f"{path}: the statement {term} is used as a node. Remove RDF-star statements.")
        return term.value

    triples: dict[str, list[str]] = {"head": [], "relation": [], "tail": []}
    texts: dict[str, dict[str, tuple[int, str]]] = {"name": {}, "description": {}}
    literals = {"name": 0, "description": 0, "skipped": 0}
    try:
        for statement in parse(text, getattr(RdfFormat, str(rdf_format(path))), base_iri="urn:kgcomplete:/"):
            subject, predicate, value = node(statement.subject), statement.predicate.value, statement.object
            if literal_nodes or not isinstance(value, Literal):
                for column, cell in zip(triples.values(), (subject, predicate, node(value))):
                    column.append(cell)
            if not isinstance(value, Literal) or (literal_nodes and predicate not in TEXT_PREDICATES):
                continue
            role = TEXT_PREDICATES.get(predicate, "skipped")
            literals[role] += 1
            if role in texts and value.value.strip():
                language = (value.language or "").split("-")[0]
                offer = {"en": 0, "": 1}.get(language, 2), value.value.strip()
                texts[role][subject] = min(offer, texts[role].get(subject, offer))
    except SyntaxError as error:
        raise KGError(f"{path}, line {error.lineno}: {error.msg}. Mend the statement.") from None

    ids = sorted({*texts["name"], *texts["description"]})
    described = {"id": ids} | {role: [best.get(id_, (0, None))[1] for id_ in ids] for role, best in texts.items()}
    note = "literals: {name:,} labels, {description:,} descriptions, {skipped:,} skipped".format(**literals)
    return _text_table(triples), _text_table(described), [note] if any(literals.values()) else []


def _text_table(columns: dict[str, Any]) -> pa.Table:
    return pa.table({name: pa.array(cells, pa.large_string()) for name, cells in columns.items()})
