"""Filters as SQL. Every value is a parameter, and every name is quoted."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any
from uuid import UUID

from shortlist.stores.engines.protocol import named_bounds
from shortlist.stores.facets import FACETS, FIELD_TERM_LENGTH
from shortlist.values import limits
from shortlist.values.filters import AllOf, AnyOf, Exists, Filter, OneOf, Range, Scalar, kind_of
from shortlist.values.instants import moment_of

_TEXT_TYPES = ("text", "varchar")
_TIME_TYPES = ("date", "timestamp", "timestamptz")
_INTEGER_TYPES = ("int2", "int4", "int8")
_SIGNS = {"gt": ">", "gte": ">=", "lt": "<", "lte": "<="}


def identifier(name: str) -> str:
    return ".".join('"' + part.replace('"', '""') + '"' for part in name.split("."))


def lexeme(term: str) -> str:
    """A term as a tsvector or tsquery has it."""
    return "'" + term.replace("\\", "\\\\").replace("'", "''") + "'"


class Statement:
    """Collects the parameters of one statement on a table whose columns have these `types`."""

    def __init__(self, types: Mapping[str, str]) -> None:
        self.parameters: list[Any] = []
        self._types = types

    def bind(self, value: Any, cast: str) -> str:
        self.parameters.append(value)
        return f"${len(self.parameters)}::{cast}"

    def where(self, condition: Filter) -> str:
        match condition:
            case OneOf(field, values):
                return self._one_of(field, [value for value in values if "\0" not in str(value)])
            case Exists(field):
                return self._path(field, "@ != null", {})
            case Range():
                return self._range(condition)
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
            numbers = [value for value in values if kind_of(value) == "number"]
            whole = [int(number) for number in numbers if number == int(number) and int(number) in limits.INT64]
            return f"{column} = ANY({self.bind(whole, 'int8[]')})"
        if kind == "uuid":
            return f"{column} = ANY({self.bind(_uuids(texts), 'uuid[]')})"
        return self._path(field, "@ == $values[*]", {"values": values})

    def _range(self, condition: Range) -> str:
        if condition.as_instants and self._types.get(condition.field) in _TIME_TYPES:
            return self._instant_range(condition.as_instants)
        bounds = named_bounds(condition)
        test = " && ".join(f"@ {_SIGNS[name]} ${name}" for name in bounds)
        return self._path(condition.field, test, bounds)

    def _instant_range(self, condition: Range) -> str:
        """A column without a time zone is taken to be in UTC, as text without an offset is."""
        kind, tests = self._types[condition.field], []
        for name, nanoseconds in named_bounds(condition).items():
            moment = self.bind(moment_of(nanoseconds), "timestamptz")
            comparable = moment if kind == "timestamptz" else f"({moment} AT TIME ZONE 'UTC')"
            tests.append(f"{identifier(condition.field)} {_SIGNS[name]} {comparable}")
        return f"({' AND '.join(tests)})"

    def _path(self, field: str, test: str, variables: Mapping[str, Any]) -> str:
        """SQL/JSON paths look inside arrays, and never match across types, just as filters are defined."""
        variables_json = self.bind(json.dumps(variables), "jsonb")
        return f"jsonb_path_exists(to_jsonb({identifier(field)}), '$[*] ? ({test})', {variables_json})"


class OwnStatement(Statement):
    """On our own tables, where every range is over the terms in `facets`."""

    def __init__(self, *, expects_few: bool = False) -> None:
        super().__init__({"key": "text", "name": "text", "tenant": "text", FACETS: "_text"})
        self._expects_few = expects_few

    def _one_of(self, field: str, values: Sequence[Scalar]) -> str:
        if field == FACETS and self._expects_few:
            # The planner takes each term that it can see to be in one row of 200, and so a list to be in most.
            return f"{FACETS} && (SELECT {self.bind(values, 'text[]')})"
        return super()._one_of(field, values)

    def _range(self, condition: Range) -> str:
        bounds = named_bounds(condition)
        has_field = self._one_of(FACETS, [bounds["gte"][:FIELD_TERM_LENGTH]])
        start, stop = self.bind(bounds["gte"], "text"), self.bind(bounds["lt"], "text")
        within = f'term COLLATE "C" >= {start} AND term COLLATE "C" < {stop}'
        return f"({has_field} AND EXISTS (SELECT FROM unnest({FACETS}) term WHERE {within}))"


def _uuids(texts: Sequence[str]) -> list[UUID]:
    valid = []
    for text in texts:
        with suppress(ValueError):
            valid.append(UUID(text))
    return valid
