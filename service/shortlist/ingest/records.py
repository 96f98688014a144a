"""Turns one row of a table or one JSON object into a document."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from shortlist.ingest.columns import access_fields, assign_roles, plain_name
from shortlist.ingest.options import IngestOptions
from shortlist.ingest.tally import BadInputError
from shortlist.rpc.documents import write_metadata
from shortlist.v1.document_pb2 import Document
from shortlist.values.filters import Scalar

_BETWEEN_NAMES = re.compile(r"[;,|\n；，、]")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_INT64 = range(-(2**63), 2**63)


@dataclass(frozen=True, slots=True)
class Passage:
    """`tenant` is None, and the document's principals are empty, where the file does not say."""

    line: int
    tenant: str | None
    document: Document


def read_record(line: int, record: Any, options: IngestOptions, *, is_table: bool) -> Passage:
    if not isinstance(record, dict):
        raise BadInputError("it is not a JSON object")
    if isinstance(nested := record.get("metadata"), dict) and (access := access_fields(nested, options.columns)):
        record = access | record | {"metadata": {name: value for name, value in nested.items() if name not in access}}
    roles = _roles(tuple(record), tuple(options.columns.items()))
    if "text" not in roles:
        raise BadInputError(
            f"it has no {options.columns.get('text', 'text')!r} field; name the right one with --text-column"
        )
    # A row that lacks the field that was named must not become public, or land in another tenant.
    for role in ("id", "tenant", "principals"):
        if role in options.columns and role not in roles:
            raise BadInputError(f"it has no {options.columns[role]!r} field")
    texts = {role: _text(name, record[name]) for role, name in roles.items() if role not in ("principals", "vector")}
    document = Document(
        id=texts.get("id", "").strip(),
        text=texts["text"],
        title=texts.get("title", ""),
        source=texts.get("source", ""),
        section=texts.get("section", ""),
        allowed_principals=name_list(record.get(roles.get("principals")), "principals"),
        vector=_vector(record.get(roles.get("vector"))),
    )
    tenant = texts["tenant"].strip() if "tenant" in texts else None
    if "id" in roles and not document.id:
        raise BadInputError(f"its {roles['id']!r} is empty")
    if tenant == "" and options.tenant is None:
        raise BadInputError(f"its {roles['tenant']!r} is empty; to mean the default tenant, pass --tenant ''")
    others = {name: value for name, value in record.items() if name not in roles.values() and (value or not is_table)}
    numbers = set(map(plain_name, options.number_columns))
    metadata = {
        key: _number(key, value) if plain_name(key) in numbers else value for key, value in _flatten("", others)
    }
    write_metadata(metadata, document.metadata)
    return Passage(line, tenant or None, document)


@lru_cache(maxsize=256)
def _roles(names: tuple[str, ...], named: tuple[tuple[str, str], ...]) -> Mapping[str, str]:
    return assign_roles(names, dict(named))


def _text(name: str, value: Any) -> str:
    if isinstance(value, bool | list | dict):
        raise BadInputError(f"its {name!r} must be text")
    return "" if value is None else str(value)


def name_list(value: Any, what: str) -> list[str]:
    """A JSON list, or a cell with names set apart by the usual marks."""
    if value is None or (isinstance(value, str) and not value.strip()):
        return []
    if isinstance(value, str):
        value = _json_cell(value, what) if value.lstrip().startswith("[") else _BETWEEN_NAMES.split(value)
    listed = value if isinstance(value, list) else [value]
    names = [name for each in listed if (name := _text(what, each).strip())]
    if listed and not names:
        raise BadInputError(f"its {what} are all blank")
    return names


def _vector(value: Any) -> list[float] | None:
    if not value:
        return None
    value = _json_cell(value, "vector") if isinstance(value, str) else value
    if not isinstance(value, list) or not set(map(type, value)) <= {int, float}:
        raise BadInputError("its vector must be a list of numbers")
    return value


def _json_cell(cell: str, what: str) -> Any:
    try:
        return json.loads(cell)
    except ValueError:
        raise BadInputError(f"its {what} is not a valid JSON list") from None


def _flatten(prefix: str, fields: Mapping[str, Any]) -> Iterator[tuple[str, Scalar | list[Scalar]]]:
    """Nested objects get dotted keys, except that one named `metadata` is merged in. Null and NaN mean missing."""
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from _flatten("" if (prefix, name) == ("", "metadata") else f"{prefix}{name}.", value)
        elif isinstance(value, list):
            yield prefix + name, [_scalar(each) for each in value if not _is_missing(each)]
        elif not _is_missing(value):
            yield prefix + name, _scalar(value)


def _is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


def _scalar(value: Any) -> Scalar:
    """What metadata cannot hold exactly is kept as its JSON text."""
    if isinstance(value, str | float) or (isinstance(value, int) and value in _INT64):
        return value
    return json.dumps(value, ensure_ascii=False)


def _number(key: str, value: Scalar | list[Scalar]) -> Scalar | list[Scalar]:
    if not isinstance(value, str):
        return value
    if not _NUMBER.fullmatch(value):
        raise BadInputError(f"its {key!r} is not a plain number such as 1234.5")
    return int(value) if value.lstrip("+-").isdigit() and len(value) <= 20 and int(value) in _INT64 else float(value)
