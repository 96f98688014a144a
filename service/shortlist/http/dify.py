"""Retrieve as Dify's external knowledge API takes it. It names no user, so the key alone decides what may be read."""

from typing import Any

import orjson
from aiohttp import web
from google.protobuf.message import Message
from google.rpc import code_pb2, status_pb2

from shortlist.gate.auth import Grant
from shortlist.http.dify_filters import read_conditions
from shortlist.http.exchange import Reply, error_response
from shortlist.http.fields import optional
from shortlist.http.scores import falling_scores, headers_of
from shortlist.v1.retrieval_pb2 import Hit, RetrieveRequest, RetrieveResponse
from shortlist.values.errors import PermissionDeniedError
from shortlist.wire.documents import read_metadata
from shortlist.wire.proto_json import load_object

_BAD_KEY, _NO_SUCH_KNOWLEDGE = 1002, 2001
# Dify accepts an endpoint unless it answers 403, 404 or 502, so a bad key must be 403.
_ERRORS = {
    code_pb2.UNAUTHENTICATED: (_BAD_KEY, 403),
    code_pb2.PERMISSION_DENIED: (_BAD_KEY, 403),
    code_pb2.NOT_FOUND: (_NO_SUCH_KNOWLEDGE, 404),
}


class DifyCall:
    _threshold: float | None = None

    def request(self, body: bytes, grant: Grant) -> Message:
        if not grant.covers("") and len(grant.tenants or ()) > 1:
            raise PermissionDeniedError("the key covers several tenants, and this API cannot name one")
        fields = load_object(body)
        settings = optional(fields, "retrieval_setting", dict, {})
        self._threshold = optional(settings, "score_threshold", float, 0, "retrieval_setting.") or None
        return RetrieveRequest(
            collection=optional(fields, "knowledge_id", str, ""),
            query=optional(fields, "query", str, ""),
            tenant=grant.home_tenant,
            top_k=optional(settings, "top_k", int, 0, "retrieval_setting."),
            min_rerank_score=self._threshold,
            filter=read_conditions(optional(fields, "metadata_condition", dict, {})),
        )

    def reply(self, message: RetrieveResponse) -> Reply:
        # The request's threshold does not follow it to a spare reranker, but Dify's user expects it to.
        hits = [hit for hit in message.hits if not self._fails(hit)]
        scores = falling_scores([hit.rerank_score if hit.HasField("rerank_score") else None for hit in hits])
        records = []
        for hit, score in zip(hits, scores, strict=True):
            metadata = {**read_metadata(hit.metadata, "metadata"), "shortlist": _provenance(hit)}
            records.append(
                {"content": hit.text, "score": score, "title": hit.title or hit.source or hit.id, "metadata": metadata}
            )
        return Reply(orjson.dumps({"records": records}), headers=headers_of(message))

    def _fails(self, hit: Hit) -> bool:
        return self._threshold is not None and hit.HasField("rerank_score") and hit.rerank_score < self._threshold


def refuse(status: status_pb2.Status) -> web.Response:
    error_code, http_status = _ERRORS.get(status.code, (status.code, None))
    return error_response(status, {"error_code": error_code, "error_msg": status.message}, http_status)


def _provenance(hit: Hit) -> dict[str, Any]:
    """Kept apart from the metadata, which is all that a condition can test."""
    place = {field.name: value for field, value in hit.location.ListFields()}
    known = {"passage_id": hit.id, "source": hit.source, "section": hit.section, "rerank_score": hit.rerank_score}
    return {name: value for name, value in (known | place).items() if value}
