"""How a document is laid out in tantivy, and the simple queries on that layout.

Every term is prefixed with its partition, so a tenant's search and its document frequencies involve no other tenant.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import tantivy
from tantivy import Occur, Query

from shortlist.stores.embedded.database import StoredDocument
from shortlist.stores.facets import FIELD_TERM_LENGTH, facet_terms, is_ordered
from shortlist.text.terms import Analyzer
from shortlist.values.documents import Document

# Part of the folder's name: raise it when terms, facets or the schema change, and the index is rebuilt.
KEYWORD_LAYOUT = 5

EVERY_DOCUMENT = "all"
# One document in this many has the facet SAMPLED, from which the size of a wide scope is estimated.
SAMPLE_EVERY = 32
SAMPLED = "sampled"


def _schema() -> tantivy.Schema:
    builder = tantivy.SchemaBuilder()
    builder.add_text_field("words", tokenizer_name="whitespace", index_option="freq")
    builder.add_text_field("facets", tokenizer_name="whitespace", index_option="basic")
    # Columns that hold each value as its rank, so that a range is one comparison of numbers for each document.
    builder.add_json_field("ordered", fast=True, tokenizer_name="raw", index_option="basic")
    builder.add_unsigned_field("version", fast=True)
    builder.add_unsigned_field("key", fast=True)
    builder.add_unsigned_field("length", fast=True)
    return builder.build()


SCHEMA = _schema()
# Only an index's parser makes a range over text.
_PARSER = tantivy.Index(SCHEMA)


def words_of(document: Document, analyzer: Analyzer) -> str:
    return " ".join(" ".join(terms) for terms in analyzer.terms_by_piece(document.passage) if terms)


def indexed(partition: int, row: StoredDocument, words: str) -> tuple[tantivy.Document, int]:
    """The row as tantivy takes it, and about how many characters that has."""
    prefix = on_partition(partition, "")
    terms = facet_terms(row.document)
    columns: defaultdict[str, list[str]] = defaultdict(list)
    kinds = set()
    for term in filter(is_ordered, terms):
        columns[_column(term)].append(prefix + term)
        kinds.add(kind_term(term))
    unshelved = [EVERY_DOCUMENT, _version_term(row.version), *([SAMPLED] if _is_sampled(row.version) else [])]
    facets = f" {prefix}".join([" ".join(unshelved), "", *terms, *kinds])
    document = tantivy.Document()
    document.add_text("words", f" {words}".replace(" ", f" {prefix}") if words else "")
    document.add_text("facets", facets)
    if columns:
        document.add_json("ordered", dict(columns))
    document.add_unsigned("version", row.version)
    document.add_unsigned("key", row.key)
    document.add_unsigned("length", words.count(" ") + bool(words))
    return document, len(words) + len(facets)


def on_partition(partition: int, term: str) -> str:
    return f"{partition}x{term}"


def kind_term(term: str) -> str:
    """The facet of every document that has a value of this term's field and kind."""
    return term[: FIELD_TERM_LENGTH + 1] + "x"


def word_query(term: str) -> Query:
    return Query.term_query(SCHEMA, "words", term, "freq")


def facet_query(terms: Sequence[str]) -> Query:
    if len(terms) == 1:
        return Query.term_query(SCHEMA, "facets", terms[0], "basic")
    return Query.term_set_query(SCHEMA, "facets", terms)


def partition_query(partition: int) -> Query:
    return facet_query([on_partition(partition, "")])


def versions_query(versions: Iterable[int]) -> Query:
    return facet_query(list(map(_version_term, versions)))


def term_range_query(partition: int, start: str, stop: str) -> Query:
    """Facet terms are letters and digits, so none is syntax."""
    return _PARSER.parse_query(
        f"ordered.{_column(start)}:[{on_partition(partition, start)} TO {on_partition(partition, stop)}}}"
    )


def number_range_query(field: str, first: int, last: int | None) -> Query:
    return Query.range_query(SCHEMA, field, tantivy.FieldType.Unsigned, first, last)


def all_of(queries: Sequence[Query]) -> Query:
    return queries[0] if len(queries) == 1 else Query.boolean_query([(Occur.Must, query) for query in queries])


def _column(term: str) -> str:
    """Fields share 256 columns for each kind, by their digests, so that any number of them costs no more."""
    return term[FIELD_TERM_LENGTH] + term[1:3]


def _version_term(version: int) -> str:
    """In octal: a set of terms is matched against every branch on the way to each, and a byte has 256."""
    return f"v{version:o}"


def _is_sampled(version: int) -> bool:
    """By Fibonacci hashing, so that no regular pattern in the documents lines up with the sample."""
    return version * 0x9E3779B97F4A7C15 % 2**64 < 2**64 // SAMPLE_EVERY
