"""Fusion and ranking settings, to and from protobuf."""

import dataclasses
from collections.abc import Collection
from typing import Any

from shortlist.v1 import ranking_pb2
from shortlist.values import limits
from shortlist.values.collections import CHANNELS, UNSET_FUSION, Calibration, Fusion, RankingSettings, Reading
from shortlist.values.errors import InvalidArgumentError, quoted, unknown_name
from shortlist.wire import checks

_PLAIN_SETTINGS = ("candidates", "prior", "min_rerank_score", "skip_rerank_when_few", "skip_rerank_when_agreed")
_NARROWEST_SPREAD, _WIDEST_SPREAD = 0.001, 2
_READINGS: dict[int, Reading | None] = {
    ranking_pb2.READING_UNSPECIFIED: None,
    ranking_pb2.READING_WHOLE: "whole",
    ranking_pb2.READING_EXCERPT: "excerpt",
}


def read_reading(number: int, field: str = "reading") -> Reading | None:
    if number not in _READINGS:
        raise InvalidArgumentError("must be READING_WHOLE or READING_EXCERPT", field=field)
    return _READINGS[number]


def reading_message(reading: Reading | None) -> ranking_pb2.Reading.ValueType:
    return ranking_pb2.Reading.Value(f"READING_{(reading or 'unspecified').upper()}")


def read_fusion(message: ranking_pb2.Fusion, known_names: Collection[str], field: str = "fusion") -> Fusion:
    for name, weight in message.weights.items():
        if name not in known_names:
            raise unknown_name(f"{field}.weights", name, known_names)
        checks.between(weight, 0, limits.WEIGHT, f"{field}.weights[{quoted(name)}]")
    if message.weights and not any(message.weights.get(name, 1) for name in known_names):
        raise InvalidArgumentError("must not all be 0", field=f"{field}.weights")
    k = checks.between(message.rrf.k, 0, limits.WEIGHT, f"{field}.rrf.k") if message.rrf.HasField("k") else Fusion().k
    spread = checks.between(message.dense_spread, 0, _WIDEST_SPREAD, f"{field}.dense_spread")
    if 0 < spread < _NARROWEST_SPREAD:
        raise InvalidArgumentError(f"must be 0, or at least {_NARROWEST_SPREAD}", field=f"{field}.dense_spread")
    return Fusion(message.WhichOneof("method"), k, dict(message.weights), message.rrf.by_lead, spread)


def fusion_message(fusion: Fusion) -> ranking_pb2.Fusion:
    message = ranking_pb2.Fusion(weights=fusion.weights, dense_spread=fusion.dense_spread)
    if fusion.method == "rrf":
        message.rrf.k, message.rrf.by_lead = fusion.k, fusion.by_lead
    elif fusion.method:
        getattr(message, fusion.method).SetInParent()
    return message


def read_settings(message: ranking_pb2.RankingSettings) -> RankingSettings:
    checks.int_between(message.candidates, 0, limits.CANDIDATES, "ranking.candidates")
    _read_calibration(message, "ranking")
    checks.int_between(message.skip_rerank_when_agreed, 0, limits.AGREEMENT, "ranking.skip_rerank_when_agreed")
    given = {descriptor.name: value for descriptor, value in message.ListFields() if descriptor.name in _PLAIN_SETTINGS}
    rerankers = {
        name: _read_calibration(entry, f"ranking.rerankers[{quoted(name)}]")
        for name, entry in message.rerankers.items()
    }
    fusion = read_fusion(message.fusion, CHANNELS, "ranking.fusion")
    return RankingSettings(
        fusion, rerankers=rerankers, reading=read_reading(message.reading, "ranking.reading"), **given
    )


def _read_calibration(message: ranking_pb2.Calibration | ranking_pb2.RankingSettings, field: str) -> Calibration:
    prior = checks.between(message.prior, 0, limits.PRIOR, f"{field}.prior")
    threshold = checks.finite(message.min_rerank_score, f"{field}.min_rerank_score")
    return Calibration(
        prior if message.HasField("prior") else None, threshold if message.HasField("min_rerank_score") else None
    )


def settings_message(settings: RankingSettings) -> ranking_pb2.RankingSettings:
    plain: dict[str, Any] = {name: getattr(settings, name) for name in _PLAIN_SETTINGS}
    plain["rerankers"] = {name: dataclasses.asdict(entry) for name, entry in settings.rerankers.items()}
    plain["reading"] = reading_message(settings.reading)
    has_fusion = settings.fusion != UNSET_FUSION
    return ranking_pb2.RankingSettings(fusion=fusion_message(settings.fusion) if has_fusion else None, **plain)
