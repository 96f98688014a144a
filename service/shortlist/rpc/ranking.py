"""Fusion and ranking settings, to and from protobuf."""

from collections.abc import Collection
from typing import Any

from shortlist.rpc import checks
from shortlist.v1 import ranking_pb2
from shortlist.values import limits
from shortlist.values.collections import CHANNELS, Fusion, RankingSettings
from shortlist.values.errors import InvalidArgumentError, quoted, unknown_name

_PLAIN_SETTINGS = ("candidates", "prior", "min_rerank_score", "skip_rerank_when_few", "skip_rerank_when_agreed")


def read_fusion(message: ranking_pb2.Fusion, known_names: Collection[str], field: str = "fusion") -> Fusion:
    for name, weight in message.weights.items():
        if name not in known_names:
            raise unknown_name(f"{field}.weights", name, known_names)
        checks.between(weight, 0, limits.WEIGHT, f"{field}.weights[{quoted(name)}]")
    if message.weights and not any(message.weights.get(name, 1) for name in known_names):
        raise InvalidArgumentError("must not all be 0", field=f"{field}.weights")
    k = checks.between(message.rrf.k, 0, limits.WEIGHT, f"{field}.rrf.k") if message.rrf.HasField("k") else Fusion().k
    return Fusion(message.WhichOneof("method"), k, dict(message.weights))


def fusion_message(fusion: Fusion) -> ranking_pb2.Fusion:
    message = ranking_pb2.Fusion(weights=fusion.weights)
    if fusion.method == "rrf":
        message.rrf.k = fusion.k
    elif fusion.method:
        getattr(message, fusion.method).SetInParent()
    return message


def read_settings(message: ranking_pb2.RankingSettings) -> RankingSettings:
    checks.whole(message.candidates, 0, limits.CANDIDATES, "ranking.candidates")
    checks.between(message.prior, 0, limits.PRIOR, "ranking.prior")
    checks.finite(message.min_rerank_score, "ranking.min_rerank_score")
    checks.whole(message.skip_rerank_when_agreed, 0, limits.AGREEMENT, "ranking.skip_rerank_when_agreed")
    given = {descriptor.name: value for descriptor, value in message.ListFields() if descriptor.name in _PLAIN_SETTINGS}
    return RankingSettings(read_fusion(message.fusion, CHANNELS, "ranking.fusion"), **given)


def settings_message(settings: RankingSettings) -> ranking_pb2.RankingSettings:
    plain: dict[str, Any] = {name: getattr(settings, name) for name in _PLAIN_SETTINGS}
    has_fusion = settings.fusion.method or settings.fusion.weights
    return ranking_pb2.RankingSettings(fusion=fusion_message(settings.fusion) if has_fusion else None, **plain)
