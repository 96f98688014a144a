"""Protobuf's bytes to a message, and the memory that they will take as one."""

import numpy as np
from google.protobuf.message import DecodeError, Message

from shortlist.values.errors import InvalidArgumentError

# As it arrived, in its message, and as Python's text, which may be twice as wide.
BYTES_PER_BYTE = 4
# An empty document is 2 bytes on the wire, and this much once parsed.
BYTES_PER_ITEM = 160
_TOO_SMALL_TO_COUNT = 16 * 1024


def parse[M: Message](kind: type[M], encoded: bytes) -> M:
    try:
        return kind.FromString(encoded)
    except DecodeError:
        raise InvalidArgumentError(f"the request is not a valid {kind.DESCRIPTOR.name}") from None


def parsed_size(encoded: bytes) -> int:
    """Each short item starts with a tag of wire type 2 and a length below 32, as few other pairs of bytes do."""
    items = 0
    if len(encoded) > _TOO_SMALL_TO_COUNT:
        octets = np.frombuffer(encoded, np.uint8)
        items = int(np.count_nonzero((octets[:-1] & 0x07 == 2) & (octets[1:] < 32)))
    return BYTES_PER_BYTE * len(encoded) + BYTES_PER_ITEM * items
