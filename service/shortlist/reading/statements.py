"""What a record says about who may see it. Anything that seems to say so, but not for certain, is refused."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any

from shortlist.reading.columns import USUAL_NAMES, plain_name
from shortlist.values.errors import BadInputError
from shortlist.values.files import PRINCIPALS, ROLES, TENANT, Statement, principals_of

# Objects whose fields count as the record's own.
_CONTAINERS = ("metadata", "meta")
_NEAR_MISSES = ("principal", "allowedprincipal", "tenants", "tenantids", "tenantname", "租户id", "租户名称")
_BETWEEN_NAMES = re.compile(r"[;,|\n；，、]")
_WITHIN_A_NAME = re.compile(r"[^\w -]")
_KEY = re.compile(r"""(?<![\w-])([\w-]++)[\\"'*`]{0,3}[ \t]*+[:=：]""")


def as_fields(statement: Statement) -> list[tuple[str, Any]]:
    values = {TENANT: statement.tenant, PRINCIPALS: list(statement.principals)}
    return [(role, values[role]) for role in sorted(statement.roles)]


class _RepeatedKey(str):
    pass


class AccessFields:
    """Knows the fields that name a tenant or principals. Naming a column adds to the usual names, and hides none."""

    def __init__(self, named: Mapping[str, str], plain: Iterable[str] = ()) -> None:
        self._plain = {
            *map(plain_name, plain),
            *(plain_name(name) for role, name in named.items() if role not in ROLES),
        }
        self._roles = {plain_name(name): role for role in ROLES for name in USUAL_NAMES[role]}
        self._roles |= {plain_name(name): role for role, name in named.items() if role in ROLES}
        self.has_named_columns = any(role in named for role in ROLES)
        self.is_suspect = cache(self._looks_like_access)

    def take(self, record: Mapping[str, Any], prose: Iterable[str] = ()) -> tuple[Statement, dict[str, Any]]:
        """The statement, and the rest of the record. The fields named in `prose` are text, and are not looked into."""
        found: list[tuple[str, str, Any]] = []
        rest = self._take(record, "", found, set(prose), is_certain=True)
        return _agreed(found) if found else _SILENT, rest

    def mentions(self, text: str) -> list[str]:
        """The keys in something like YAML, TOML or JSON that would be about access."""
        return list(filter(self.is_access, _KEY.findall(text)))

    def is_access(self, name: str) -> bool:
        plain = plain_name(name)
        return plain not in self._plain and (plain in self._roles or plain in _NEAR_MISSES)

    def _take(
        self, fields: Mapping[str, Any], path: str, found: list[tuple[str, str, Any]], prose: set[str], is_certain: bool
    ) -> dict[str, Any]:
        rest = {}
        for name, value in fields.items():
            plain, plain_path = plain_name(name), plain_name(path + name)
            if name in prose or plain in self._plain or plain_path in self._plain:
                rest[name] = value
            elif role := self._roles.get(plain_path) or (self._roles.get(plain) if is_certain else None):
                found.append((role, path + name, value))
            elif self.is_suspect(name):
                raise unclear(path + name)
            elif isinstance(value, dict | list | str):
                rest[name] = self._look_into(value, path + name, found, is_certain and plain in _CONTAINERS)
            else:
                rest[name] = value
        # A repeated key was kept only in case it was about access.
        return {name: value for name, value in rest.items() if not isinstance(name, _RepeatedKey)}

    def _look_into(self, value: Any, path: str, found: list[tuple[str, str, Any]], is_container: bool) -> Any:
        if isinstance(value, dict):
            return self._take(value, f"{path}.", found, set(), is_container)
        if isinstance(value, list):
            return [self._look_into(item, path, found, False) for item in value]
        may_hold_fields = isinstance(value, str) and (is_container or value.lstrip().startswith(("{", "[")))
        if not may_hold_fields or not (mentioned := self.mentions(value)):
            return value
        try:
            parsed = json.loads(value, object_pairs_hook=keeping_repeats)
        except ValueError:
            parsed = None
        if not isinstance(parsed, dict) or not (is_container or f"{plain_name(path)}." in "".join(self._roles)):
            raise unclear(f"{path}.{mentioned[0]}")
        return self._look_into(parsed, path, found, is_container)

    def _looks_like_access(self, name: str) -> bool:
        return PRINCIPALS in plain_name(name) or any(map(self.is_access, _WITHIN_A_NAME.split(name)))


_SILENT = Statement()
# For files that hold no documents.
NO_ACCESS = AccessFields({}, [*USUAL_NAMES[TENANT], *USUAL_NAMES[PRINCIPALS], *_NEAR_MISSES])


def unclear(name: str, line: int = 0) -> BadInputError:
    return BadInputError(
        f"{name!r} seems to say who may see it, but cannot be read with certainty. Mend it, or name it with "
        "--principals-column or --tenant-column; if it is about something else, pass --plain-column",
        line,
    )


def keeping_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A dict in which a repeated key cannot hide an earlier statement: that is kept, with spaces after its name."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        for name, value in pairs:
            if value != fields[name]:
                fields[next(padded for padded in _padded(name) if padded not in fields)] = value
    return fields


def name_list(value: Any, what: str) -> list[str]:
    """A JSON list, or a cell with names set apart by the usual marks."""
    if value is None or (isinstance(value, str) and not value.strip()):
        return []
    if isinstance(value, str):
        value = json_cell(value, what) if value.lstrip().startswith(("[", "{")) else _BETWEEN_NAMES.split(value)
    listed = value if isinstance(value, list) else [value]
    names = [name for item in listed if (name := as_text(what, item).strip())]
    if listed and not names:
        raise BadInputError(f"its {what} are all blank")
    return names


def as_text(name: str, value: Any) -> str:
    if isinstance(value, bool | list | dict):
        raise BadInputError(f"its {name!r} must be text")
    return "" if value is None else str(value)


def json_cell(cell: str, what: str) -> Any:
    try:
        return json.loads(cell)
    except ValueError:
        raise BadInputError(f"its {what} is not a valid JSON list") from None


def _padded(name: str) -> Iterator[str]:
    while True:
        name += " "
        yield _RepeatedKey(name)


def _agreed(found: list[tuple[str, str, Any]]) -> Statement:
    stated: dict[str, tuple[str, list[str]]] = {}
    for role, field, value in found:
        names = name_list(value, PRINCIPALS) if role == PRINCIPALS else [as_text(field, value).strip()]
        if not any(names):
            continue
        first_field, first_names = stated.setdefault(role, (field, names))
        if set(first_names) != set(names):
            raise BadInputError(f"its {first_field.strip()!r} and its {field.strip()!r} disagree on the {role}")
    return Statement(
        stated[TENANT][1][0] if TENANT in stated else None,
        principals_of(stated[PRINCIPALS][1]) if PRINCIPALS in stated else (),
        frozenset(role for role, _, _ in found),
    )
