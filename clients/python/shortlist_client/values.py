"""Plain values for what the service takes and returns. The proto files say what each field means."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from shortlist_client.v1 import document_pb2, retrieval_pb2

Scalar = str | int | float | bool
MetadataValue = Scalar | Sequence[Scalar]
Reading = Literal["whole", "excerpt"]
Evidence = Literal["sufficient", "insufficient", "unchecked", "inconclusive"]


@dataclass(frozen=True, slots=True)
class Location:
    """`page` and `line` are from 1, and 0 where the source has none."""

    page: int = 0
    line: int = 0
    anchor: str = ""


@dataclass(frozen=True, slots=True)
class Document:
    id: str
    text: str
    title: str = ""
    source: str = ""
    section: str = ""
    metadata: Mapping[str, MetadataValue] = field(default_factory=dict)
    allowed_principals: Sequence[str] = ()
    vector: Sequence[float] | None = None
    aliases: Sequence[str] = ()
    location: Location = Location()
    position: int | None = None
    origin: str = ""


@dataclass(frozen=True, slots=True)
class Neighbor:
    id: str
    text: str
    section: str
    location: Location
    position: int


@dataclass(frozen=True, slots=True)
class Hit:
    id: str
    text: str
    title: str
    source: str
    section: str
    metadata: dict[str, MetadataValue]
    fusion_score: float
    rerank_score: float | None
    excerpt: Sequence[tuple[int, int]] = ()
    location: Location = Location()
    position: int | None = None
    neighbors: Sequence[Neighbor] = ()
    collection: str = ""


@dataclass(frozen=True, slots=True)
class RerankResult:
    index: int
    id: str
    rerank_score: float | None
    fusion_score: float | None


@dataclass(frozen=True, slots=True)
class Degradation:
    """`reason` is the enum's name in lower case, such as "circuit_open"."""

    stage: str
    dependency: str
    reason: str
    detail: str


@dataclass(frozen=True, slots=True)
class _Answer:
    reranker: str
    degradations: list[Degradation]
    evidence: Evidence
    trace_id: str


@dataclass(frozen=True, slots=True)
class Retrieved(_Answer):
    """`raw` also has the timings, usage, citations, explanations and each hit's recall."""

    hits: list[Hit]
    context: str
    raw: retrieval_pb2.RetrieveResponse = field(repr=False)
    expanded_query: str = ""


@dataclass(frozen=True, slots=True)
class Reranked(_Answer):
    results: list[RerankResult]
    raw: retrieval_pb2.RerankResponse = field(repr=False)


def to_value(value: MetadataValue) -> document_pb2.Value:
    match value:
        case bool():
            return document_pb2.Value(bool_value=value)
        case int():
            return document_pb2.Value(int_value=value)
        case float():
            return document_pb2.Value(double_value=value)
        case str():
            return document_pb2.Value(string_value=value)
        case [*values]:
            return document_pb2.Value(list_value=document_pb2.ListValue(values=map(to_value, values)))
    raise TypeError(f"a metadata value is a str, int, float, bool or a list of them, not {type(value).__name__}")


def from_values(values: Mapping[str, document_pb2.Value]) -> dict[str, MetadataValue]:
    def scalar(value: document_pb2.Value) -> Scalar:
        plain: Scalar = value.ListFields()[0][1]
        return plain

    return {
        key: list(map(scalar, value.list_value.values)) if value.HasField("list_value") else scalar(value)
        for key, value in values.items()
    }
