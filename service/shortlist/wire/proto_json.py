"""JSON to messages and back. Protobuf does this in Python, so a long list is taken a few items at a time."""

import re
from typing import Any

import orjson
from google.protobuf import json_format
from google.protobuf.message import Message

from shortlist.values.checkpoints import checkpoint
from shortlist.values.errors import InvalidArgumentError, quoted
from shortlist.wire.encoding import BYTES_PER_BYTE, BYTES_PER_ITEM

_ITEMS_AT_ONCE = 32
# In the parser's own tree, and as a Python object.
_BYTES_PER_VALUE = 64
_UNKNOWN_FIELD = re.compile(r'Message type "[\w.]+" has no field named "([^"]{0,64})"')
_FAILED_FIELD = re.compile(r"Failed to parse (\w+) field: ")


def parsed_size(body: bytes) -> int:
    """Brackets and commas within text count too, but add little."""
    items = body.count(b"{") + body.count(b"[")
    return (BYTES_PER_BYTE + 1) * len(body) + 2 * BYTES_PER_ITEM * items + _BYTES_PER_VALUE * body.count(b",")


def load_object(body: bytes) -> dict[str, Any]:
    try:
        fields = orjson.loads(body)
    except orjson.JSONDecodeError as error:
        raise InvalidArgumentError(f"the body is not valid JSON, at character {error.pos}") from None
    if not isinstance(fields, dict):
        raise InvalidArgumentError("the body is not a JSON object")
    return fields


def parse_json[M: Message](message: M, body: bytes) -> M:
    """An unknown field is refused, since a misspelt `filter` must not widen a search or a delete."""
    fields = load_object(body)
    lists = {name: items for name, items in fields.items() if isinstance(items, list) and len(items) > _ITEMS_AT_ONCE}
    _merge({name: value for name, value in fields.items() if name not in lists}, message)
    for name, items in lists.items():
        for start in range(0, len(items), _ITEMS_AT_ONCE):
            checkpoint()
            message.MergeFrom(_merge({name: items[start : start + _ITEMS_AT_ONCE]}, type(message)()))
    return message


def to_json(message: Message) -> bytes:
    return orjson.dumps(json_format.MessageToDict(message, always_print_fields_with_no_presence=True))


def _merge[M: Message](fields: dict[str, Any], message: M) -> M:
    try:
        return json_format.ParseDict(fields, message)
    except (json_format.ParseError, TypeError, ValueError) as error:
        raise _refusal(str(error), message) from None


def _refusal(complaint: str, message: Message) -> InvalidArgumentError:
    """Protobuf's own words may quote a document."""
    path, at = [], 0
    while failed := _FAILED_FIELD.match(complaint, at):
        path.append(failed[1])
        at = failed.end()
    if unknown := _UNKNOWN_FIELD.match(complaint, at):
        return InvalidArgumentError(f"there is no field named {quoted(unknown[1])}", field=".".join(path))
    return InvalidArgumentError(f"does not fit a {message.DESCRIPTOR.name}", field=".".join(path))
