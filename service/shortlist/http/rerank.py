"""Rerank as Cohere, Jina and Text Embeddings Inference take it. A body with `texts` is TEI's."""

import math
from collections.abc import Container, Mapping, Sequence
from typing import Any

import orjson
from aiohttp import web
from google.protobuf.message import Message
from google.rpc import code_pb2, status_pb2

from shortlist.gate.auth import Grant
from shortlist.http.exchange import Reply, error_response
from shortlist.http.fields import flag, optional
from shortlist.http.scores import falling_scores, headers_of, warnings_of
from shortlist.text.tokens import clip_to_tokens
from shortlist.v1 import report_pb2
from shortlist.v1.retrieval_pb2 import RerankRequest, RerankResponse
from shortlist.values import limits
from shortlist.values.checkpoints import checkpoint
from shortlist.values.errors import DependencyError, InvalidArgumentError, Reason
from shortlist.wire import checks
from shortlist.wire.proto_json import load_object

_DOCUMENTS_PER_SEARCH_UNIT = 100
_NEARLY_ONE = 1 - 1e-15
TEI_INFO = {
    "model_id": "shortlist",
    "model_type": {"reranker": {}},
    "max_input_length": 512,
    "max_client_batch_size": limits.BATCH,
}


class RerankCall:
    """A `model` that is no configured reranker, such as a vendor's default, stands for the configured chain."""

    def __init__(self, rerankers: Container[str], *, fails_in_an_outage: bool) -> None:
        self._rerankers = rerankers
        self._fails_in_an_outage = fails_in_an_outage
        self._fields: Mapping[str, Any] = {}
        self._texts: list[str] = []
        self._top_n: int | None = None

    def request(self, body: bytes, grant: Grant) -> Message:
        self._fields = fields = load_object(body)
        name = "texts" if self._is_tei else "documents"
        if fields.get(name) is None:
            raise InvalidArgumentError("is required", field=name)
        documents = optional(fields, name, list, [])
        checks.max_items(documents, limits.BATCH, name)
        model = optional(fields, "model", str, "")
        most_tokens = optional(fields, "max_tokens_per_doc", int, 0)
        rank_fields = optional(fields, "rank_fields", list, []) or ["text"]
        if not all(isinstance(name, str) for name in rank_fields):
            raise InvalidArgumentError("must be a list of names", field="rank_fields")
        checks.max_items(rank_fields, limits.METADATA_KEYS, "rank_fields")
        # Some clients say "all" with the largest number that they have.
        top_n = fields.get("top_n")
        if top_n is not None and (type(top_n) is not int or top_n < 0):
            raise InvalidArgumentError("must be a whole number, and not negative", field="top_n")
        self._top_n = top_n or None
        message = RerankRequest(
            query=optional(fields, "query", str, ""),
            reranker=model if model in self._rerankers else "",
            instruction=optional(fields, "instruction", str, ""),
            # These callers hold scores against thresholds of their own, and go wrong if a document is missing.
            ignore_thresholds=True,
        )
        self._texts = []
        for at, document in enumerate(documents):
            text = _text_of(document, rank_fields, f"{name}[{at}]")
            own_text = document.get("text") if isinstance(document, dict) else None
            self._texts.append(own_text if isinstance(own_text, str) else text)
            message.documents.add(text=clip_to_tokens(text, most_tokens) if most_tokens > 0 else text)
            checkpoint()
        return message

    def reply(self, message: RerankResponse) -> Reply:
        if self._fails_in_an_outage and message.rerank_report.skip_reason == report_pb2.SKIP_REASON_DEGRADED:
            raise DependencyError(Reason.UNAVAILABLE, "; ".join(warnings_of(message)))
        known = {it.index: it.rerank_score if it.HasField("rerank_score") else None for it in message.results}
        ranked = list(zip(known, falling_scores(list(known.values())), strict=True))[: self._top_n]
        body = self._as_tei(ranked) if self._is_tei else self._as_cohere(ranked, message)
        return Reply(orjson.dumps(body), headers=headers_of(message))

    @property
    def _is_tei(self) -> bool:
        return self._fields.get("texts") is not None and self._fields.get("documents") is None

    def _as_tei(self, ranked: Sequence[tuple[int, float]]) -> list[dict[str, Any]]:
        wants_text, wants_logit = flag(self._fields, "return_text"), flag(self._fields, "raw_scores")
        return [
            {"index": index, "score": _logit(score) if wants_logit else score}
            | ({"text": self._texts[index]} if wants_text else {})
            for index, score in ranked
        ]

    def _as_cohere(self, ranked: Sequence[tuple[int, float]], message: RerankResponse) -> dict[str, Any]:
        wants_text, tokens = flag(self._fields, "return_documents"), message.usage.rerank_tokens
        results = [
            {"index": index, "relevance_score": score}
            | ({"document": {"text": self._texts[index]}} if wants_text else {})
            for index, score in ranked
        ]
        meta = {
            "billed_units": {"search_units": math.ceil(len(self._texts) / _DOCUMENTS_PER_SEARCH_UNIT)},
            "tokens": {"input_tokens": tokens},
            "warnings": warnings_of(message),
        }
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return {"id": message.trace_id, "model": message.reranker, "results": results, "usage": usage, "meta": meta}


def refuse(status: status_pb2.Status) -> web.Response:
    """The text is under each name that some client looks for."""
    texts = dict.fromkeys(("message", "detail", "error"), status.message)
    return error_response(status, texts | {"error_type": code_pb2.Code.Name(status.code).lower()})


def _text_of(document: Any, rank_fields: Sequence[str], field: str) -> str:
    if document is None or isinstance(document, str):
        return document or ""
    values = [document[name] for name in rank_fields if name in document] if isinstance(document, dict) else []
    parts = [part for value in values for part in (value if isinstance(value, list) else [value])]
    if not values or any(isinstance(part, dict | list) for part in parts):
        raise InvalidArgumentError("must be text, or an object with `text` or one of the rank_fields", field=field)
    return "\n".join(str(part) for part in parts if part is not None)


def _logit(score: float) -> float:
    return math.log(score / (1 - min(score, _NEARLY_ONE)))
