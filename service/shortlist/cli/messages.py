"""Protobuf messages as people type and read them."""

import json
import re
from collections.abc import Mapping, MutableMapping, Sequence
from contextlib import suppress
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import Message

from shortlist.v1.document_pb2 import Location, Value
from shortlist.v1.filter_pb2 import Filter, FilterList, OneOf, Range
from shortlist.v1.ranking_pb2 import Boosts
from shortlist.values.errors import InvalidArgumentError, quoted
from shortlist.wire.documents import write_value

_COMPARISON = re.compile(r"\s*([^<>!=]+?)\s*(<=|>=|!=|<|>|=)\s*(.*)", re.DOTALL)
_BOUNDS = {">": "gt", ">=": "gte", "<": "lt", "<=": "lte"}
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]+")


def parse_json[M: Message](text: str, message: M, option: str, example: str, *, nulls: bool = False) -> M:
    """With `nulls`, any entry of a map may be null too."""
    try:
        fields = json.loads(text, object_hook=_without_nulls if nulls else None)
        if not isinstance(fields, dict):
            raise ValueError("It is not a JSON object.")
        return json_format.ParseDict(fields, message)
    except (json_format.ParseError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise InvalidArgumentError(f"{cause.rstrip('.')}. It should look like {example}", field=option) from None


def parse_boosts(text: str) -> Boosts:
    return parse_json(text, Boosts(), "--boosts", '{"recency": {"field": "updated", "half_life_days": 365}}')


def _without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def apply_patch(patch: Mapping[str, Any], message: Message) -> None:
    """Changes only the fields that the JSON names, at any depth; null resets one, and a list is replaced (RFC 7386)."""
    fields = {name: field for field in message.DESCRIPTOR.fields for name in (field.name, field.json_name)}
    for name, value in patch.items():
        if name not in fields:
            raise InvalidArgumentError(f"{quoted(name)} is not a field of {message.DESCRIPTOR.name}")
        field = fields[name]
        if value is None:
            message.ClearField(field.name)
        elif field.message_type is None or (field.is_repeated and not field.message_type.GetOptions().map_entry):
            json_format.ParseDict({name: value}, message)
        elif not isinstance(value, dict):
            raise InvalidArgumentError(f"{quoted(name)} must be a JSON object, or null")
        elif field.message_type.GetOptions().map_entry:
            _patch_map(value, getattr(message, field.name))
        else:
            getattr(message, field.name).SetInParent()
            apply_patch(value, getattr(message, field.name))


def _patch_map(patch: Mapping[str, Any], entries: MutableMapping[str, Any]) -> None:
    for key, value in patch.items():
        if value is None:
            entries.pop(key, None)
        elif isinstance(value, dict):
            apply_patch(value, entries[key])
        elif isinstance(entries[key], Message):
            raise InvalidArgumentError(f"{quoted(key)} must be a JSON object, or null")
        else:
            entries[key] = float(value)


def parse_filter(texts: Sequence[str] | None, source: str | None = None) -> Filter | None:
    """All of them must hold. A `source` that ends in * is a prefix."""
    conditions = list(map(_condition, texts or ()))
    if source is not None:
        conditions.append(Filter(source_prefix=source[:-1]) if source.endswith("*") else Filter(source=source))
    return Filter(all_of=FilterList(filters=conditions)) if conditions else None


def _condition(text: str) -> Filter:
    if text.lstrip().startswith("{"):
        return parse_json(text, Filter(), "--filter", '{"equals": {"field": "year", "value": {"int_value": 2024}}}')
    if not (parts := _COMPARISON.fullmatch(text)):
        raise InvalidArgumentError(
            "must be like team=hr, team!=hr or 'year>=2020', or a Filter as JSON", field="--filter"
        )
    field, operator, written = parts.groups()
    # `year=2024` should find the number and the text alike.
    values = [Value(string_value=written)]
    with suppress(ValueError):
        if isinstance(parsed := json.loads(written), int | float) and abs(parsed) < 2**63:
            values.append(Value())
            write_value(parsed, values[-1])
    if operator in _BOUNDS:
        return Filter(range=Range(field=field, **{_BOUNDS[operator]: values[-1]}))
    equal = Filter(one_of=OneOf(field=field, values=values))
    return equal if operator == "=" else Filter(none_of=FilterList(filters=[equal]))


def to_json(message: Message, indent: int | None = None) -> str:
    fields = json_format.MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )
    return json.dumps(fields, ensure_ascii=False, indent=indent)


def one_line(text: str, limit: int) -> str:
    """Safe for a terminal: a document's escape sequences are not passed on."""
    line = " ".join(_UNSAFE.sub(" ", text[: limit * 4]).split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def plain_lines(text: str) -> str:
    return "\n".join(_UNSAFE.sub(" ", line.expandtabs(4)) for line in text.splitlines())


def where_it_is(source: str, location: Location) -> str:
    link = f"{source}#{location.anchor}" if location.anchor else source
    return ", ".join([link, *(f"{name} {number}" for name in ("page", "line") if (number := getattr(location, name)))])
