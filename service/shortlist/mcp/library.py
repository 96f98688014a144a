"""What the two tools do. The operator's `View` decides what may be read, and a model cannot change it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from shortlist.client import Client
from shortlist.v1 import index_pb2, report_pb2
from shortlist.v1.document_pb2 import Document
from shortlist.v1.retrieval_pb2 import Hit, RetrieveRequest
from shortlist.values import limits
from shortlist.values.errors import NotFoundError, quoted
from shortlist.wire.documents import read_metadata

# Hosts give up on a tool after about a minute.
_TIMEOUT_S = 30
# On each side of the passage that is fetched.
_SURROUNDING_CHARACTERS = 6_000


@dataclass(frozen=True, slots=True)
class View:
    collection: str
    tenant: str
    principals: tuple[str, ...]
    top_k: int


class Found(BaseModel):
    id: str
    title: str
    url: str
    text: str


class Results(BaseModel):
    results: list[Found]
    evidence: str
    degradations: list[str]


class Fetched(Found):
    metadata: dict[str, Any]


class Library:
    """`connect` gives a client for the length of one call."""

    def __init__(self, connect: Callable[[], AbstractContextManager[Client]], view: View) -> None:
        self._connect = connect
        self._top_k = view.top_k
        self._scope: dict[str, Any] = {
            "collection": view.collection,
            "tenant": view.tenant,
            "principals": view.principals,
        }

    def check(self) -> None:
        """Raises now what every call would."""
        with self._connect() as client:
            client.index.GetDocuments(index_pb2.GetDocumentsRequest(**self._scope), timeout=_TIMEOUT_S)

    def search(self, query: str) -> Results:
        with self._connect() as client:
            request = RetrieveRequest(query=query, top_k=self._top_k, **self._scope)
            response = client.retrieval.Retrieve(request, timeout=_TIMEOUT_S)
        return Results(
            results=[Found(id=hit.id, title=_title(hit), url=_url(hit), text=hit.text) for hit in response.hits],
            evidence=report_pb2.Evidence.Name(response.evidence).removeprefix("EVIDENCE_").lower(),
            degradations=[f"{it.stage} {it.dependency}: {it.detail}" for it in response.degradations],
        )

    def fetch(self, id_: str) -> Fetched:
        with self._connect() as client:
            request = index_pb2.GetDocumentsRequest(ids=[id_], neighbors=limits.NEIGHBORS, **self._scope)
            response = client.index.GetDocuments(request, timeout=_TIMEOUT_S)
        if not response.documents:
            raise NotFoundError(f"there is no passage with the id {quoted(id_)}")
        document = response.documents[0]
        text = _joined(_around(document, response.neighbors))
        metadata = dict(read_metadata(document.metadata, "metadata"))
        return Fetched(id=id_, title=_title(document), url=_url(document), text=text, metadata=metadata)


def _around(document: Document, others: Sequence[Document]) -> list[Document]:
    by_position = {other.position: other for other in others}
    passages = [document]
    for step in (-1, 1):
        position, room = document.position + step, _SURROUNDING_CHARACTERS
        while (near := by_position.get(position)) and (room := room - len(near.text) - 1) >= 0:
            passages.append(near)
            position += step
    return sorted(passages, key=lambda passage: passage.position)


def _joined(passages: Sequence[Document]) -> str:
    parts, section = [], passages[0].section if len(passages) == 1 else ""
    for passage in passages:
        parts += [f"# {passage.section}"] if passage.section not in ("", section) else []
        parts.append(passage.text)
        section = passage.section
    return "\n\n".join(parts)


def _title(passage: Document | Hit) -> str:
    return (
        ": ".join(filter(None, (passage.title, passage.section.removeprefix(passage.title).strip(" >")))) or passage.id
    )


def _url(passage: Document | Hit) -> str:
    location = passage.location
    fragment = location.anchor or (f"page={location.page}" if location.page else "")
    return f"{passage.source}#{fragment}" if passage.source and fragment else passage.source
