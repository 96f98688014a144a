"""Turns one row of a table or one JSON object into a document."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date, time
from functools import lru_cache
from typing import Any

from shortlist.reading.columns import assign_roles, plain_name
from shortlist.reading.statements import as_text, json_cell
from shortlist.v1.document_pb2 import Document
from shortlist.values import limits
from shortlist.values.errors import BadInputError
from shortlist.values.files import ROLES, ReadOptions, Statement
from shortlist.values.filters import Scalar
from shortlist.wire.documents import write_metadata

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_LONGEST_NUMBER = 19


@dataclass(frozen=True, slots=True)
class Passage:
    """A document as a file has it, and what the file says about who may see it."""

    line: int
    statement: Statement
    document: Document
    is_prose: bool = False


def roles_of(record: Mapping[str, Any], options: ReadOptions) -> Mapping[str, str]:
    """Which field holds what, other than access."""
    return _roles(tuple(record), tuple(options.columns.items()))


def read_record(record: Mapping[str, Any], options: ReadOptions, *, is_table: bool) -> Document:
    roles = roles_of(record, options)
    if "text" not in roles:
        raise BadInputError(
            f"it has no {options.columns.get('text', 'text')!r} field; name the right one with --text-column"
        )
    if "id" in options.columns and "id" not in roles:
        raise BadInputError(f"it has no {options.columns['id']!r} field")
    texts = {role: as_text(name, record[name]) for role, name in roles.items() if role != "vector"}
    document = Document(
        id=texts.get("id", "").strip(),
        text=texts["text"],
        title=texts.get("title", ""),
        source=texts.get("source", ""),
        section=texts.get("section", ""),
        vector=_vector(record[roles["vector"]]) if "vector" in roles else None,
    )
    if "id" in roles and not document.id:
        raise BadInputError(f"its {roles['id']!r} is empty")
    others = {name: value for name, value in record.items() if name not in roles.values() and (value or not is_table)}
    read_metadata(others, options, document)
    return document


def read_metadata(fields: Mapping[str, Any], options: ReadOptions, document: Document) -> None:
    numbers = set(map(plain_name, options.number_columns))
    metadata = {
        key: _number(key, value) if plain_name(key) in numbers else value for key, value in _flatten("", fields)
    }
    write_metadata(metadata, document.metadata)


def as_written(text: str) -> Scalar:
    """A number, if that loses nothing: `2023` and `1.5` are numbers, and `007` and `3.10` are text."""
    if len(text) < _LONGEST_NUMBER and _NUMBER.fullmatch(text):
        number = int(text) if text.lstrip("-").isdigit() else float(text)
        return number if str(number) == text else text
    return text


@lru_cache(maxsize=256)
def _roles(names: tuple[str, ...], named: tuple[tuple[str, str], ...]) -> Mapping[str, str]:
    return {role: name for role, name in assign_roles(names, dict(named)).items() if role not in ROLES}


def _vector(value: Any) -> list[float] | None:
    if not value:
        return None
    value = json_cell(value, "vector") if isinstance(value, str) else value
    if not isinstance(value, list) or not set(map(type, value)) <= {int, float}:
        raise BadInputError("its vector must be a list of numbers")
    return value


def _flatten(prefix: str, fields: Mapping[str, Any]) -> Iterator[tuple[str, Scalar | list[Scalar]]]:
    """Nested objects get dotted keys, except that one named `metadata` is merged in. Null and NaN mean missing."""
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from _flatten("" if (prefix, name) == ("", "metadata") else f"{prefix}{name}.", value)
        elif isinstance(value, list):
            yield prefix + name, [_scalar(item) for item in value if not _is_missing(item)]
        elif not _is_missing(value):
            yield prefix + name, _scalar(value)


def _is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


def _scalar(value: Any) -> Scalar:
    """What metadata cannot hold exactly is kept as its JSON text."""
    if isinstance(value, str | float) or (isinstance(value, int) and value in limits.INT64):
        return value
    return value.isoformat() if isinstance(value, date | time) else json.dumps(value, ensure_ascii=False, default=str)


def _number(key: str, value: Scalar | list[Scalar]) -> Scalar | list[Scalar]:
    if not isinstance(value, str):
        return value
    if not _NUMBER.fullmatch(value):
        raise BadInputError(f"its {key!r} is not a plain number such as 1234.5")
    return (
        int(value) if value.lstrip("+-").isdigit() and len(value) <= 20 and int(value) in limits.INT64 else float(value)
    )
