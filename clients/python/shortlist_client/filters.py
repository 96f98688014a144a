"""Builds filters. Wherever one is taken, a dict will do: {"year": 2024, "team": ["hr", "legal"]} means both."""

from collections.abc import Iterable, Mapping

from shortlist_client.v1 import filter_pb2 as pb
from shortlist_client.values import MetadataValue, Scalar, to_value

Filter = pb.Filter | Mapping[str, MetadataValue]
Ordered = str | int | float


def equals(field: str, value: Scalar) -> pb.Filter:
    return pb.Filter(equals=pb.Equals(field=field, value=to_value(value)))


def one_of(field: str, values: Iterable[Scalar] | Scalar) -> pb.Filter:
    """A lone value, a string too, is one value."""
    if isinstance(values, bytes | bytearray | Mapping):
        raise TypeError(f"one_of takes a value or a list of values, not {type(values).__name__}")
    listed = [values] if isinstance(values, Scalar) else values
    return pb.Filter(one_of=pb.OneOf(field=field, values=map(to_value, listed)))


def in_range(
    field: str,
    *,
    gt: Ordered | None = None,
    gte: Ordered | None = None,
    lt: Ordered | None = None,
    lte: Ordered | None = None,
) -> pb.Filter:
    bounds = {"gt": gt, "gte": gte, "lt": lt, "lte": lte}
    return pb.Filter(
        range=pb.Range(field=field, **{side: to_value(at) for side, at in bounds.items() if at is not None})
    )


def exists(field: str) -> pb.Filter:
    return pb.Filter(exists=pb.Exists(field=field))


def from_source(source: str) -> pb.Filter:
    return pb.Filter(source=source)


def from_sources_under(prefix: str) -> pb.Filter:
    return pb.Filter(source_prefix=prefix)


def all_of(*filters: Filter) -> pb.Filter:
    return pb.Filter(all_of=pb.FilterList(filters=map(to_filter, filters)))


def any_of(*filters: Filter) -> pb.Filter:
    return pb.Filter(any_of=pb.FilterList(filters=map(to_filter, filters)))


def none_of(*filters: Filter) -> pb.Filter:
    return pb.Filter(none_of=pb.FilterList(filters=map(to_filter, filters)))


def to_filter(given: Filter) -> pb.Filter:
    if isinstance(given, pb.Filter):
        return given
    if any(isinstance(bound, Mapping) for bound in given.values()):
        raise TypeError("a dict filter only tests for equality; use in_range for a range")
    return all_of(
        *(equals(key, bound) if isinstance(bound, Scalar) else one_of(key, bound) for key, bound in given.items())
    )
