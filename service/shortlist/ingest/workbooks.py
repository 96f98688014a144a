"""A sheet that has a text column is read as a CSV file is, and any other as tables in a document."""

import csv
import io
from collections.abc import Iterator, Mapping

from shortlist.ingest.columns import assign_roles
from shortlist.ingest.json_rows import NumberedRecord
from shortlist.ingest.readers.blocks import Sheet
from shortlist.ingest.readers.sheets import headers
from shortlist.ingest.statements import AccessFields
from shortlist.ingest.stats import BadInputError
from shortlist.ingest.table_rows import HEADER_WITHIN_LINES, read_table


def has_records(sheet: Sheet, named: Mapping[str, str], access: AccessFields) -> bool:
    """Refuses a sheet that says who may see its rows but not which column is their text."""
    opening = sheet.rows[:HEADER_WITHIN_LINES]
    tops = [cells for cells, number in headers(sheet) if number <= len(opening)]
    # Rows of several cells may stand above the header too, but a header further down must name more than the text.
    roles = [assign_roles(cells, named) for cells in tops]
    roles += [found for cells in opening if len(found := assign_roles(cells, named)) > 1]
    if any("text" in found for found in roles):
        return True
    for number, cells in enumerate(sheet.rows, 1):
        for name in (cell for cell in cells if cell and access.is_access(cell.rstrip(":："))):
            raise BadInputError(
                f"the sheet {sheet.name!r} has {name!r}, which seems to say who may see its rows. Name their text with "
                "--text-column; if it is about something else, pass --plain-column",
                number,
            )
    return False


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
