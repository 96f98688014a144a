"""Fusion and ranking settings, to and from protobuf."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from google.protobuf import json_format

from shortlist.v1 import ranking_pb2
from shortlist.values import limits
from shortlist.values.boosts import Boosts, Recency, ValueBoost
from shortlist.values.collections import (
    CHANNELS,
    UNSET_FUSION,
    Calibration,
    Fusion,
    RankingSettings,
    Reading,
    SynonymGroups,
)
from shortlist.values.errors import InvalidArgumentError, quoted, unknown_name
from shortlist.wire import checks

_PLAIN_SETTINGS = ("candidates", "skip_rerank_when_few", "skip_rerank_when_agreed")
_NARROWEST_SPREAD, _WIDEST_SPREAD = 0.001, 2
_RECENCY_WEIGHT = 4
_HALF_LIFE_DAYS = (0.001, 1_000_000)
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
    if not message.ListFields():
        return UNSET_FUSION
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


def read_settings(message: ranking_pb2.RankingSettings, first_reranker: str) -> RankingSettings:
    checks.int_between(message.candidates, 0, limits.CANDIDATES, "ranking.candidates")
    checks.int_between(message.skip_rerank_when_agreed, 0, limits.AGREEMENT, "ranking.skip_rerank_when_agreed")
    given = {descriptor.name: value for descriptor, value in message.ListFields() if descriptor.name in _PLAIN_SETTINGS}
    rerankers = {
        name: _read_calibration(entry, f"ranking.rerankers[{quoted(name)}]")
        for name, entry in message.rerankers.items()
    }
    fusion = read_fusion(message.fusion, CHANNELS, "ranking.fusion")
    settings = RankingSettings(
        fusion,
        rerankers=rerankers,
        reading=read_reading(message.reading, "ranking.reading"),
        boosts=read_boosts(message.boosts, "ranking.boosts"),
        synonyms=_read_synonyms(message.synonyms, "ranking.synonyms"),
        **given,
    )
    return settings.calibrated(first_reranker, _read_calibration(message, "ranking"))


def settings_from_json(fields: Mapping[str, Any], first_reranker: str) -> RankingSettings:
    try:
        return read_settings(json_format.ParseDict(dict(fields), ranking_pb2.RankingSettings()), first_reranker)
    except json_format.ParseError as error:
        raise InvalidArgumentError(str(error).splitlines()[0], field="ranking") from None


def read_boosts(message: ranking_pb2.Boosts, field: str = "boosts") -> Boosts:
    checks.max_items(message.values, limits.VALUE_BOOSTS, f"{field}.values")
    values = tuple(
        ValueBoost(
            checks.required(boost.field, limits.FIELD_NAME, f"{field}.values[{at}].field"),
            checks.max_length(boost.value, limits.LABEL, f"{field}.values[{at}].value"),
            checks.between(boost.weight, -limits.BOOST, limits.BOOST, f"{field}.values[{at}].weight"),
        )
        for at, boost in enumerate(message.values)
    )
    return Boosts(_read_recency(message.recency, f"{field}.recency") if message.HasField("recency") else None, values)


def _read_recency(message: ranking_pb2.Recency, field: str) -> Recency:
    weight = message.weight if message.HasField("weight") else _RECENCY_WEIGHT
    return Recency(
        checks.required(message.field, limits.FIELD_NAME, f"{field}.field"),
        checks.between(message.half_life_days, *_HALF_LIFE_DAYS, f"{field}.half_life_days"),
        checks.between(weight, 0, limits.BOOST, f"{field}.weight"),
    )


def _read_synonyms(groups: Sequence[ranking_pb2.SynonymGroup], field: str) -> SynonymGroups:
    checks.max_items(groups, limits.SYNONYMS, field)
    if sum(len(group.terms) for group in groups) > limits.SYNONYMS:
        raise InvalidArgumentError(f"has over {limits.SYNONYMS:,} terms", field=field)
    for at, group in enumerate(groups):
        if not 2 <= len(group.terms) <= limits.SYNONYM_GROUP:
            raise InvalidArgumentError(
                f"must have from 2 to {limits.SYNONYM_GROUP} terms", field=f"{field}[{at}].terms"
            )
        for place, term in enumerate(group.terms):
            if not any(map(str.isalnum, checks.max_length(term, limits.SYNONYM, f"{field}[{at}].terms[{place}]"))):
                raise InvalidArgumentError("has no letter or digit", field=f"{field}[{at}].terms[{place}]")
    return tuple(tuple(group.terms) for group in groups)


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
    plain["boosts"] = dataclasses.asdict(settings.boosts) if settings.boosts else None
    plain["synonyms"] = [{"terms": group} for group in settings.synonyms]
    has_fusion = settings.fusion != UNSET_FUSION
    return ranking_pb2.RankingSettings(fusion=fusion_message(settings.fusion) if has_fusion else None, **plain)
