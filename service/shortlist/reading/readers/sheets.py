"""Reads a workbook's cells, and lays a sheet out as tables."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, time
from pathlib import Path

from python_calamine import (
    CalamineSheet,
    CalamineWorkbook,
    MergedCellsNotSupported,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from shortlist.reading.errors import NEEDS_PASSWORD
from shortlist.reading.readers import blocks
from shortlist.reading.readers.blocks import Block, Content, Sheet
from shortlist.reading.readers.hidden import hidden_rows_and_columns
from shortlist.values.errors import BadInputError

_SHEET_LEVEL = 2
# As many as a spreadsheet shows.
_DIGITS = 15

Row = tuple[Sequence[str], int]


def read_workbook(path: Path) -> Content:
    content = Content()
    try:
        # From the open file, so that its kind is told by its content.
        with path.open("rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
    except PasswordError:
        raise BadInputError(NEEDS_PASSWORD) from None
    hidden = hidden_rows_and_columns(path)
    for number, about in enumerate(workbook.sheets_metadata, 1):
        if about.visible != SheetVisibleEnum.Visible:
            content.unread.append(f"the sheet {about.name!r} is hidden, and left out")
        elif about.typ == SheetTypeEnum.WorkSheet:
            sheet = workbook.get_sheet_by_index(number - 1)
            rows = [list(map(_shown, row)) for row in sheet.to_python(skip_empty_area=False)]
            for (top, left), (bottom, _) in _merged_cells(sheet):
                for row in rows[top + 1 : bottom + 1]:
                    row[left : left + 1] = rows[top][left : left + 1]
            hidden_rows, hidden_columns = hidden.get(about.name, (set(), set()))
            if hidden_rows or any(cell for row in rows for at, cell in enumerate(row) if at in hidden_columns):
                content.unread.append(f"the sheet {about.name!r} has hidden rows or columns, which are left out")
            rows = [[] if at in hidden_rows else row for at, row in enumerate(rows)]
            content.sheets.append(Sheet(about.name, number, rows, hidden_columns))
    return content


def _merged_cells(sheet: CalamineSheet) -> list[tuple[tuple[int, int], tuple[int, int]]]:
    with suppress(MergedCellsNotSupported):
        return sheet.merged_cell_ranges or []
    return []


def sheet_blocks(sheet: Sheet) -> list[Block]:
    found = [block for rows in _tables(sheet) for block in _titled_table(rows)]
    heading = [blocks.heading(sheet.name, _SHEET_LEVEL)] if found else []
    return [replace(block, page=sheet.number) for block in heading + found]


def headers(sheet: Sheet) -> Iterator[Row]:
    """The rows of each table, down to and including the one that names its columns."""
    for rows in _tables(sheet):
        yield from rows[: _titles(rows) + 1]


def _tables(sheet: Sheet) -> Iterator[list[Row]]:
    """An empty row ends a table only if what follows does not fit under its header."""
    rows: list[Row] = []
    columns: set[int] = set()
    for number, cells in enumerate(sheet.rows, 1):
        if not (filled := {at for at, cell in enumerate(cells) if cell}):
            continue
        if columns and rows[-1][1] < number - 1 and (len(filled) == 1 or not filled <= columns):
            yield rows
            rows, columns = [], set()
        rows.append((cells, number))
        if columns or len(filled) > 1:
            columns |= filled
    if rows:
        yield rows


def _titled_table(rows: Sequence[Row]) -> Iterator[Block]:
    titles = _titles(rows)
    for cells, number in rows[:titles]:
        yield blocks.paragraph("".join(cells), number)
    if titles < len(rows):
        yield blocks.table(rows[titles:])


def _titles(rows: Sequence[Row]) -> int:
    """How many rows at the top have only one cell."""
    return next((at for at, (cells, _) in enumerate(rows) if sum(map(bool, cells)) > 1), len(rows))


def _shown(value: object) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        return f"{value:.{_DIGITS}g}" if not value.is_integer() or abs(value) > 2**63 else str(int(value))
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return "\n".join(str(value).strip().splitlines())
