"""Reads JSON Lines and JSON a record at a time, with the line on which each starts."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, TextIO

from shortlist.reading.columns import assign_roles
from shortlist.reading.statements import NO_ACCESS, AccessFields, as_fields, keeping_repeats
from shortlist.values.errors import BadInputError

# A record, or what is wrong with it.
NumberedRecord = tuple[int, Any] | BadInputError

_CHUNK = 1024 * 1024
_LARGEST_VALUE = 256 * _CHUNK
_SPACE = re.compile(r"\s*")
_DECODER = json.JSONDecoder(object_pairs_hook=keeping_repeats)


def read_json_lines(file: TextIO) -> Iterator[NumberedRecord]:
    for number, line in enumerate(file, 1):
        # Files that were joined end to end have byte order marks in the middle.
        if line := line.strip().lstrip("\ufeff"):
            try:
                yield number, _DECODER.decode(line)
            except (ValueError, RecursionError) as error:
                yield BadInputError(f"not valid JSON: {_what_is_wrong(error)}", number)


def read_json(file: TextIO, named: Mapping[str, str], access: AccessFields = NO_ACCESS) -> Iterator[NumberedRecord]:
    """An array of records, an object that holds such an array, or records one after another."""
    stream = _Stream(file)
    while stream.peek():
        if stream.take("["):
            while not stream.take("]"):
                yield stream.value()
                if not stream.take(",") and stream.peek() != "]":
                    raise BadInputError("not valid JSON: expecting ',' or ']'", stream.line)
            continue
        line, value = stream.value()
        arrays = []
        if isinstance(value, dict) and "text" not in assign_roles(value, named):
            arrays = [item for item in value.values() if isinstance(item, list) and item and isinstance(item[0], dict)]
        if len(arrays) != 1:
            yield line, value
            continue
        around = {name: field for name, field in value.items() if field is not arrays[0]}
        shared = as_fields(access.take(around)[0])
        for record in arrays[0]:
            yield line, keeping_repeats([*shared, *record.items()]) if isinstance(record, dict) else record


class _Stream:
    """Holds little more of the file than the value being read."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._buffer = ""
        self._at = 0
        self.line = 1

    def peek(self) -> str:
        """The next character that is not white space; empty at the end."""
        while True:
            spaces = _SPACE.match(self._buffer, self._at)
            self._advance(spaces.end() if spaces else self._at)
            if self._at < len(self._buffer) or not self._read_more():
                return self._buffer[self._at : self._at + 1]

    def take(self, character: str) -> bool:
        found = self.peek() == character
        self._at += found
        return found

    def value(self) -> tuple[int, Any]:
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._buffer, self._at)
            except (ValueError, RecursionError) as error:
                if len(self._buffer) - self._at > _LARGEST_VALUE:
                    raise BadInputError(
                        "not valid JSON, or one value is over 256 MiB; use JSON Lines", self.line
                    ) from None
                if not self._read_more():
                    line = self.line + self._buffer.count("\n", self._at, getattr(error, "pos", self._at))
                    raise BadInputError(f"not valid JSON: {_what_is_wrong(error)}", line) from None
            else:
                line = self.line
                self._advance(end)
                return line, value

    def _advance(self, to: int) -> None:
        self.line += self._buffer.count("\n", self._at, to)
        self._at = to

    def _read_more(self) -> bool:
        # Doubling keeps the repeated attempts at one large value linear in its size.
        more = self._file.read(max(_CHUNK, len(self._buffer) - self._at))
        if more:
            self._buffer, self._at = self._buffer[self._at :] + more, 0
        return bool(more)


def _what_is_wrong(error: Exception) -> str:
    return error.msg.lower() if isinstance(error, json.JSONDecodeError) else "a value is too large or too deeply nested"
