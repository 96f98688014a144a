"""Filters and text search as SQL. Every value is a parameter, and every name is quoted."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any
from uuid import UUID

import orjson

from shortlist.stores.facets import FACETS, FIELD_TERM_LENGTH
from shortlist.values.filters import AllOf, AnyOf, Bound, Exists, Filter, OneOf, Range, Scalar, kind_of
from shortlist.values.instants import moment_of

# A tsvector holds under 1 MiB.
_TSVECTOR_BYTES = 900_000
# More repeats than this hardly change a score.
_MAX_REPEATS = 64
_TEXT_TYPES = ("text", "varchar")
_TIME_TYPES = ("date", "timestamp", "timestamptz")
_INTEGER_TYPES = ("int2", "int4", "int8")


def identifier(name: str) -> str:
    return ".".join('"' + part.replace('"', '""') + '"' for part in name.split("."))


def lexeme(term: str) -> str:
    return "'" + term.replace("\\", "\\\\").replace("'", "''") + "'"


def tsvector(words: Sequence[str]) -> str:
    """Our own terms, bypassing PostgreSQL's parser, which leaves Chinese unsplit. Positions only count repeats."""
    entries, size = [], 0
    for word, count in Counter(words).items():
        repeats = min(count, _MAX_REPEATS)
        size += len(word.encode()) + 8 + 2 * repeats
        if size > _TSVECTOR_BYTES:
            break
        entries.append(f"{lexeme(word)}:{','.join(map(str, range(1, repeats + 1)))}")
    return " ".join(entries)


class Statement:
    """Collects the parameters of one statement on a table whose columns have these `types`."""

    def __init__(self, types: Mapping[str, str], *, is_own: bool) -> None:
        self.parameters: list[Any] = []
        self._types = types
        self._is_own = is_own

    def bind(self, value: Any, cast: str) -> str:
        self.parameters.append(value)
        return f"${len(self.parameters)}::{cast}"

    def where(self, condition: Filter) -> str:
        match condition:
            case OneOf(field, values):
                return self._one_of(field, [value for value in values if "\0" not in str(value)])
            case Exists(field):
                return self._path(field, "@ != null", {})
            case Range(field, Bound(str(start)), Bound(stop)) if self._is_own and field == FACETS:
                bounds = (
                    f'term COLLATE "C" >= {self.bind(start, "text")} AND term COLLATE "C" < {self.bind(stop, "text")}'
                )
                has_field = self._one_of(FACETS, [start[:FIELD_TERM_LENGTH]])
                return f"({has_field} AND EXISTS (SELECT FROM unnest({FACETS}) term WHERE {bounds}))"
            case Range(field) if condition.as_instants and self._types.get(field) in _TIME_TYPES:
                return self._instant_range(condition.as_instants)
            case Range(field, lower, upper):
                sides = {
                    name: (sign, bound) for name, sign, bound in (("low", ">", lower), ("high", "<", upper)) if bound
                }
                test = " && ".join(f"@ {sign}{'=' * bound.inclusive} ${name}" for name, (sign, bound) in sides.items())
                return self._path(field, test, {name: bound.value for name, (_, bound) in sides.items()})
        parts = list(map(self.where, condition.filters))
        if isinstance(condition, AllOf):
            return f"({' AND '.join(parts) or 'true'})"
        either = f"({' OR '.join(parts) or 'false'})"
        # Not NOT: a test of a null column is null, and a missing field must count as false.
        return either if isinstance(condition, AnyOf) else f"({either} IS NOT TRUE)"

    def _one_of(self, field: str, values: Sequence[Scalar]) -> str:
        """In a form that the column's index serves, where its type is a usual one."""
        column, kind = identifier(field), self._types.get(field, "")
        texts = [value for value in values if isinstance(value, str)]
        if kind in _TEXT_TYPES:
            return f"{column} = ANY({self.bind(texts, 'text[]')})"
        if kind.removeprefix("_") in _TEXT_TYPES:
            return f"{column} && {self.bind(texts, kind[1:] + '[]')}"
        if kind in _INTEGER_TYPES:
            numbers = [
                float(each) if isinstance(each, float) else int(each) for each in values if kind_of(each) == "number"
            ]
            whole = [int(number) for number in numbers if number == int(number) and -(2**63) <= number < 2**63]
            return f"{column} = ANY({self.bind(whole, 'int8[]')})"
        if kind == "uuid":
            return f"{column} = ANY({self.bind(_uuids(texts), 'uuid[]')})"
        return self._path(field, "@ == $values[*]", {"values": values})

    def _instant_range(self, condition: Range) -> str:
        """A column without a time zone is taken to be in UTC, as text without an offset is."""
        kind, tests = self._types[condition.field], []
        for sign, bound in ((">", condition.lower), ("<", condition.upper)):
            if bound:
                moment = self.bind(moment_of(int(bound.value)), "timestamptz")
                comparable = moment if kind == "timestamptz" else f"({moment} AT TIME ZONE 'UTC')"
                tests.append(f"{identifier(condition.field)} {sign}{'=' if bound.inclusive else ''} {comparable}")
        return f"({' AND '.join(tests)})"

    def _path(self, field: str, test: str, variables: Mapping[str, Any]) -> str:
        """SQL/JSON paths look inside arrays, and never match across types, just as filters are defined."""
        variables_json = self.bind(orjson.dumps(variables).decode(), "jsonb")
        return f"jsonb_path_exists(to_jsonb({identifier(field)}), '$[*] ? ({test})', {variables_json})"


def _uuids(texts: Sequence[str]) -> list[UUID]:
    valid = []
    for text in texts:
        with suppress(ValueError):
            valid.append(UUID(text))
    return valid
