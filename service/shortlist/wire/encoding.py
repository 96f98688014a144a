"""Parses and serializes a large message a piece at a time, since each call of protobuf holds the interpreter lock."""

from collections import Counter
from collections.abc import Iterator
from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from shortlist.values import limits
from shortlist.values.errors import InvalidArgumentError
from shortlist.values.steps import SLOW, Steps

M = TypeVar("M", bound=Message)

_PIECE_BYTES = 64 * 1024
# Far above any list that a request may have. Parsed, an empty item takes thirty times its bytes.
MAX_ITEMS = 100_000
_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


def parse(message: M, encoded: bytes) -> Steps[M]:
    """Merging a message's fields in runs gives what parsing them all at once does."""
    try:
        for piece in _pieces(encoded, message):
            message.MergeFromString(piece)
            yield None
    except (DecodeError, LookupError):
        raise InvalidArgumentError(f"the request is not a valid {message.DESCRIPTOR.name}") from None
    return message


def serialize(message: Message) -> Steps[bytes]:
    """Messages laid end to end are one message with the fields of them all. Empties `message`."""
    pieces = []
    for field, value in message.ListFields():
        if field.is_repeated and field.message_type:
            for item in value:
                pieces.append(type(message)(**{field.name: [item]}).SerializeToString())
                yield None
            message.ClearField(field.name)
    yield SLOW
    return b"".join([*pieces, message.SerializeToString()])


def _pieces(encoded: bytes, message: Message) -> Iterator[bytes]:
    """Whole fields. One field is parsed in one go, so one that is too large is refused unread."""
    start = end = 0
    counts = Counter[int]()
    while len(encoded) - start > _PIECE_BYTES:
        while end - start < _PIECE_BYTES:
            field_start = end
            number, end = _next_field(encoded, field_start)
            if end - field_start > limits.FIELD_BYTES:
                raise InvalidArgumentError("is over 10 MiB", field=_name(message, number, counts[number]))
            counts[number] += 1
            if counts[number] > MAX_ITEMS:
                raise InvalidArgumentError("has far too many items", field=_name(message, number))
        yield encoded[start:end]
        start = end
    yield encoded[start:]


def _name(message: Message, number: int, index: int | None = None) -> str:
    field = message.DESCRIPTOR.fields_by_number[number]
    return f"{field.name}[{index}]" if field.is_repeated and index is not None else str(field.name)


def _next_field(encoded: bytes, at: int) -> tuple[int, int]:
    """Its number, and where it ends."""
    tag, at = _varint(encoded, at)
    number, wire_type = tag >> 3, tag & 7
    if wire_type in (_VARINT, _LENGTH_DELIMITED):
        value, at = _varint(encoded, at)
        return number, (at if wire_type == _VARINT else at + value)
    return number, at + _FIXED_BYTES[wire_type]


def _varint(encoded: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte = encoded[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
    raise DecodeError
