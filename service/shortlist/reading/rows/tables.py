"""Reads CSV and TSV as spreadsheets save them: any usual separator, title rows above the header, empty rows."""

import csv
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, TextIO

from shortlist.reading.columns import assign_roles
from shortlist.reading.rows.json import NumberedRecord
from shortlist.reading.statements import NO_ACCESS, AccessFields, unclear
from shortlist.values import limits
from shortlist.values.errors import BadInputError

_SEPARATORS = ",\t;|"
HEADER_WITHIN_LINES = 50
_LONGEST_NAME = 40


@dataclass(frozen=True, slots=True)
class _Header:
    line: int
    separator: str
    names: list[str]


def read_table(
    file: TextIO, named: Mapping[str, str], access: AccessFields = NO_ACCESS, separators: str = _SEPARATORS
) -> Iterator[NumberedRecord]:
    csv.field_size_limit(limits.MESSAGE_BYTES)
    opening = list(islice(file, HEADER_WITHIN_LINES))
    header = _find_header(opening, named, separators)
    for number, title in enumerate(opening[: header.line - 1], 1):
        if mentioned := [*access.mentions(title), *filter(access.is_access, _names(title, header.separator))]:
            raise unclear(mentioned[0], number)
    # TSV from a spreadsheet quotes its cells, and TSV from a program has quotes that are only text.
    is_quoted = header.separator != "\t" or not any(
        isinstance(row, BadInputError) for row in _cells(file, header, True)
    )
    repeated = {name for name, count in Counter(header.names).items() if name and count > 1}
    for name in repeated:
        if name in assign_roles(header.names, named).values() or access.is_access(name):
            raise BadInputError(f"two columns are named {name!r}", header.line)
    essential = {assign_roles(header.names, named)["text"], *filter(access.is_access, header.names)}
    for row in _cells(file, header, is_quoted):
        if isinstance(row, BadInputError):
            yield row
            continue
        line, cells = row
        if header.separator == "\t" and any("\t" in cell and "\n" in cell for cell in cells):
            yield BadInputError("a quoted cell seems to hold whole rows; double any quote that is only text", line)
            continue
        cells = [cell.strip() for cell in cells]
        if not any(cells) or cells == header.names:
            continue
        if _is_another_header(cells, named, access):
            raise BadInputError("a second header names a tenant or principals; give each table its own file", line)
        if any(cells[len(header.names) :]) or essential.intersection(header.names[len(cells) :]):
            yield BadInputError(f"it has {len(cells)} cells, but the header has {len(header.names)}", line)
            continue
        cells += [""] * (len(header.names) - len(cells))
        yield line, _record(header.names, cells, repeated)


def _record(names: list[str], cells: list[str], repeated: set[str]) -> dict[str, Any]:
    """Columns that share a name, as a Jira export's labels do, make a list."""
    record: dict[str, Any] = {name: [] for name in repeated}
    for at, (name, cell) in enumerate(zip(names, cells, strict=False), 1):
        if name in repeated:
            record[name] += [cell] if cell else []
        elif name or cell:
            record[name or f"column {at}"] = cell
    return record


def _is_another_header(cells: list[str], named: Mapping[str, str], access: AccessFields) -> bool:
    short = [cell for cell in cells if len(cell) <= _LONGEST_NAME]
    return any(map(access.is_access, short)) and "text" in assign_roles(short, named)


def _find_header(lines: list[str], named: Mapping[str, str], separators: str) -> _Header:
    """The first line that names the text column, preferring one with other columns: a title may be a single word."""
    found = [
        _Header(number, separator, names)
        for number, line in enumerate(lines, 1)
        for separator in separators
        if "text" in assign_roles(names := _names(line, separator), named)
    ]
    if not found:
        wanted = repr(named["text"]) if "text" in named else "'text' (or 'content', 'body', '正文' or '内容')"
        raise BadInputError(f"no header row has a column named {wanted}; name the right one with --text-column")

    def heads_several_columns(header: _Header) -> bool:
        below = next((line for line in lines[header.line :] if line.strip()), None)
        is_followed = below is not None and ('"' in below or header.separator in below)
        return sum(map(bool, header.names)) > 1 and (is_followed or header.line == found[0].line)

    header = min(found, key=lambda option: (not heads_several_columns(option), option.line, -len(option.names)))
    found_roles = assign_roles(header.names, named)
    # A name with a dot may be a path into a cell that holds JSON.
    if missing := [name for role, name in named.items() if role not in found_roles and "." not in name]:
        raise BadInputError(f"no column is named {missing[0]!r}; there are {', '.join(header.names)}", header.line)
    return header


def _names(line: str, separator: str) -> list[str]:
    return [name.strip() for name in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _cells(file: TextIO, header: _Header, is_quoted: bool) -> Iterator[tuple[int, list[str]] | BadInputError]:
    file.seek(0)
    reader = csv.reader(
        islice(file, header.line, None),
        delimiter=header.separator,
        quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    while True:
        line = header.line + reader.line_num + 1
        try:
            yield line, next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            last = header.line + reader.line_num
            extent = f", through line {last}" if last > line else ""
            yield BadInputError(f"its quotes do not pair up{extent} ({error})", line)
