"""Turns a workbook's sheets into passages: records as a CSV file's are, and anything else as tables in a document."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import replace

from shortlist.reading.columns import assign_roles, plain_name
from shortlist.reading.readers.blocks import Sheet
from shortlist.reading.readers.sheets import headers
from shortlist.reading.rows.json import NumberedRecord
from shortlist.reading.rows.tables import HEADER_WITHIN_LINES, read_table
from shortlist.reading.statements import AccessFields
from shortlist.values.errors import BadInputError
from shortlist.values.files import PRINCIPALS, ReadOptions

# Any ordinary table may have such a column, so it takes an id or permissions as well to make that one of records.
_AMBIGUOUS_TEXT_NAMES = ("content", "contents", "body", "内容")
_LONGEST_NAME = 80


def divide_sheets(
    sheets: Sequence[Sheet], options: ReadOptions, access: AccessFields
) -> tuple[list[Sheet], list[Sheet], str]:
    """Those of records, the others, and the reason why a part might be published by mistake, if there is one."""
    with_records, others, silent = list[Sheet](), list[Sheet](), list[str]()
    for sheet in (sheet for sheet in sheets if any(map(any, sheet.rows))):
        header = _header_of_records(sheet, options.columns, access)
        if header is None:
            _refuse_access_without_records(sheet, access, set(map(plain_name, options.plain_columns)))
        # An id or a permission still holds when its column is hidden.
        ids = [assign_roles(header or (), options.columns).get("id")]
        kept = {at for at, name in enumerate(header or ()) if name in ids or access.is_suspect(name)}
        (others if header is None else with_records).append(_without_columns(sheet, sheet.hidden_columns - kept))
        silent += [] if any(map(access.is_access, header or ())) else [sheet.name]
    is_uneven = 0 < len(silent) < len(with_records + others)
    return (
        with_records,
        others,
        f"some of its sheets say who may see them, and {silent[0]!r} does not" if is_uneven else "",
    )


def _header_of_records(sheet: Sheet, named: Mapping[str, str], access: AccessFields) -> Sequence[str] | None:
    tops = {number for _, number in headers(sheet)}
    for number, cells in enumerate(sheet.rows[:HEADER_WITHIN_LINES], 1):
        if "text" in (roles := assign_roles(cells, named)):
            has_more = "id" in roles or any(map(access.is_access, cells))
            is_plain = "text" in named or plain_name(roles["text"]) not in _AMBIGUOUS_TEXT_NAMES
            if has_more or (is_plain and number in tops):
                return cells
    return None


def _refuse_access_without_records(sheet: Sheet, access: AccessFields, plain: AbstractSet[str]) -> None:
    """Below the header, only `principals` is taken for access, since "Tenant" may well be a value."""
    tops = {number for _, number in headers(sheet)}
    for number, cells in enumerate(sheet.rows, 1):
        for cell in (cell for cell in cells if cell and (number in tops or PRINCIPALS in cell.lower())):
            if len(cell) <= _LONGEST_NAME and access.is_suspect(cell) and plain_name(cell) not in plain:
                raise BadInputError(
                    f"the sheet {sheet.name!r} has {cell!r}, which seems to say who may see its rows. Name their text "
                    "with --text-column; if it is about something else, pass --plain-column",
                    number,
                )


def _without_columns(sheet: Sheet, columns: AbstractSet[int]) -> Sheet:
    if not columns:
        return sheet
    return replace(sheet, rows=[[cell for at, cell in enumerate(row) if at not in columns] for row in sheet.rows])


def sheet_records(sheet: Sheet, named: Mapping[str, str], access: AccessFields) -> Iterator[NumberedRecord]:
    """Each numbered by its row."""
    table, row_at_line = io.StringIO(), {}
    writer, line = csv.writer(table, lineterminator="\n"), 1
    for number, cells in enumerate(sheet.rows, 1):
        row_at_line[line] = number
        writer.writerow(cells)
        line += 1 + sum(cell.count("\n") for cell in cells)
    table.seek(0)
    for record in read_table(table, named, access, ","):
        if isinstance(record, BadInputError):
            yield BadInputError(str(record), row_at_line.get(record.line, 0))
        else:
            yield row_at_line[record[0]], record[1]
