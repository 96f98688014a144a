"""Reads and checks Retrieve and Rerank requests."""

from collections.abc import Container

from shortlist.v1 import retrieval_pb2
from shortlist.values import limits
from shortlist.values.checkpoints import QUICK_SIZE, checkpoint, checkpointed
from shortlist.values.collections import CHANNELS, Fusion
from shortlist.values.documents import Scope
from shortlist.values.errors import InvalidArgumentError, quoted, unknown_name
from shortlist.values.requests import DEFAULT_TOP_K, Ranking, RerankOptions, RerankRequest, RetrieveRequest
from shortlist.wire import checks
from shortlist.wire.filters import read_filter
from shortlist.wire.ranking import read_boosts, read_fusion, read_reading


def read_retrieve(message: retrieval_pb2.RetrieveRequest, principals: frozenset[str]) -> RetrieveRequest:
    checks.max_items(message.query_variants, limits.QUERY_VARIANTS, "query_variants")
    for channel in message.channels:
        if channel not in CHANNELS:
            raise unknown_name("channels", channel, CHANNELS)
    prior = checks.between(message.prior, 0, limits.PRIOR, "prior") if message.HasField("prior") else None
    neighbors = checks.int_between(message.neighbors, 0, limits.NEIGHBORS, "neighbors")
    context_tokens = None
    if message.HasField("context"):
        bounds = (limits.MIN_CONTEXT_TOKENS, limits.CONTEXT_TOKENS)
        context_tokens = checks.int_between(message.context.max_tokens, *bounds, "context.max_tokens")
    collections, query = _read_collections(message), checks.required(message.query, limits.QUERY, "query")
    variants = [
        checks.required(variant, limits.QUERY, f"query_variants[{at}]")
        for at, variant in enumerate(message.query_variants)
    ]
    if len(collections) * sum(map(len, (query, *variants))) > limits.SEARCHED_CHARACTERS:
        raise InvalidArgumentError(
            f"with the query, and times the collections, come to over {limits.SEARCHED_CHARACTERS:,} characters",
            field="query_variants",
        )
    return RetrieveRequest(
        collections=collections,
        query=query,
        scope=Scope(message.tenant, principals, read_filter(message.filter)),
        top_k=checks.int_between(message.top_k, 0, limits.CANDIDATES, "top_k") or DEFAULT_TOP_K,
        candidates=checks.int_between(message.candidates, 0, limits.CANDIDATES, "candidates") or None,
        rerank=_read_options(message, prior),
        query_vector=checks.vector(message.query_vector, "query_vector"),
        vector_space=message.vector_space,
        query_variants=variants,
        channels=[channel for channel in CHANNELS if channel in message.channels],
        fusion=read_fusion(message.fusion, CHANNELS),
        max_hits_per_source=checks.int_between(
            message.max_hits_per_source, 0, limits.CANDIDATES, "max_hits_per_source"
        ),
        diversity=checks.between(message.diversity, 0, 1, "diversity"),
        explain=message.explain or bool(message.explain_ids),
        explain_ids=checks.names(message.explain_ids, limits.EXPLAIN_IDS, "explain_ids"),
        context_tokens=context_tokens,
        excerpt_offsets=message.excerpt_offsets,
        neighbors=neighbors if message.HasField("neighbors") else None,
        boosts=read_boosts(message.boosts) if message.HasField("boosts") else None,
    )


def read_rerank(message: retrieval_pb2.RerankRequest) -> RerankRequest:
    checks.max_items(message.documents, limits.BATCH, "documents")
    checks.max_items(message.rankings, limits.RANKINGS, "rankings")
    if message.top_n < 0:
        raise InvalidArgumentError("must not be negative", field="top_n")
    ids, texts = [], []
    for at, document in enumerate(checkpointed(message.documents)):
        ids.append(id_ := document.id)
        texts.append(text := document.text)
        if len(id_) > limits.ID or len(text) > QUICK_SIZE:
            checks.max_length(id_, limits.ID, f"documents[{at}].id")
            checks.text(text, f"documents[{at}].text")
    fusion = read_fusion(message.fusion, [ranking.name for ranking in message.rankings])
    if fusion.method not in (None, "rrf") or fusion.by_lead or fusion.dense_spread:
        raise InvalidArgumentError("must be plain rrf, since rankings carry no scores", field="fusion")
    rankings, known = [], set(ids) - {""}
    for at, ranking in enumerate(message.rankings):
        rankings.append(_read_ranking(ranking, known, fusion, f"rankings[{at}]"))
        checkpoint()
    return RerankRequest(
        query=checks.required(message.query, limits.QUERY, "query"),
        ids=ids,
        texts=texts,
        top_n=message.top_n or None,
        rerank=_read_options(message, ignore_thresholds=message.ignore_thresholds),
        rankings=rankings,
        fusion=fusion,
    )


def _read_collections(message: retrieval_pb2.RetrieveRequest) -> list[str]:
    if not message.collections:
        return [checks.collection(message.collection)]
    names = [checks.collection(message.collection)] if message.collection else []
    checks.max_items(message.collections, limits.SEARCHED_COLLECTIONS - len(names), "collections")
    names += [checks.collection(name, f"collections[{at}]") for at, name in enumerate(message.collections)]
    return list(dict.fromkeys(names))


def _read_options(
    message: retrieval_pb2.RetrieveRequest | retrieval_pb2.RerankRequest,
    prior: float | None = None,
    *,
    ignore_thresholds: bool = False,
) -> RerankOptions:
    has_threshold = message.HasField("min_rerank_score")
    return RerankOptions(
        reranker=message.reranker,
        min_score=checks.finite(message.min_rerank_score, "min_rerank_score") if has_threshold else None,
        instruction=checks.max_length(message.instruction, limits.LABEL, "instruction"),
        prior=prior,
        checked_only=message.checked_only,
        ignore_thresholds=ignore_thresholds,
        reading=read_reading(message.reading),
    )


def _read_ranking(message: retrieval_pb2.Ranking, known: Container[str], fusion: Fusion, field: str) -> Ranking[str]:
    checks.max_length(message.name, limits.ID, f"{field}.name")
    checks.max_items(message.ids, limits.BATCH, f"{field}.ids")
    for at, id_ in enumerate(message.ids):
        if id_ not in known:
            raise InvalidArgumentError(f"{quoted(id_)} is not the id of a document", field=f"{field}.ids[{at}]")
    weight = message.weight if message.HasField("weight") else fusion.weight(message.name)
    return Ranking(list(dict.fromkeys(message.ids)), checks.between(weight, 0, limits.WEIGHT, f"{field}.weight"))
