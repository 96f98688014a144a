"""Turns the rows of one table or JSON file into passages."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from shortlist.reading.errors import NOT_TEXT
from shortlist.reading.rows.json import NumberedRecord
from shortlist.reading.rows.records import Passage, read_record, roles_of
from shortlist.reading.splitter import split_text
from shortlist.reading.statements import AccessFields
from shortlist.text.tokens import estimate_tokens
from shortlist.v1.document_pb2 import Document
from shortlist.values import limits
from shortlist.values.documents import is_blank
from shortlist.values.errors import BadInputError
from shortlist.values.files import ReadOptions


class RowReader:
    """Only the pieces of a row that was split have positions, since other rows are no context for each other."""

    def __init__(self, options: ReadOptions, access: AccessFields, positions: Counter[str]) -> None:
        self._options = options
        self._access = access
        self._positions = positions
        self._has_read_a_row = False

    def read(self, rows: Iterator[NumberedRecord], *, is_table: bool) -> Iterator[Passage | BadInputError]:
        for row in rows:
            if isinstance(row, BadInputError):
                yield row
                continue
            line, record = row
            self._refuse_if_about_the_file(record, line)
            try:
                yield from self._pieces(self._passage(line, record, is_table))
            except RecursionError:
                yield BadInputError("it is too deeply nested", line)
            except UnicodeError, ValueError:
                yield BadInputError(NOT_TEXT, line)
            except BadInputError as error:
                yield BadInputError(str(error), line)

    def _passage(self, line: int, record: Any, is_table: bool) -> Passage:
        if not isinstance(record, dict):
            raise BadInputError("it is not a JSON object")
        roles = roles_of(record, self._options)
        statement, rest = self._access.take(record, prose=roles.values())
        return Passage(line, statement, read_record(rest, self._options, is_table=is_table))

    def _refuse_if_about_the_file(self, record: Any, line: int) -> None:
        """A record with access and no text may be meant for all that follow, unless it comes later and has an id."""
        is_first, self._has_read_a_row = not self._has_read_a_row, True
        roles = roles_of(record, self._options) if isinstance(record, dict) else {"text"}
        if "text" not in roles and (is_first or "id" not in roles):
            statement, _ = self._access.take(record)
            if statement.tenant or statement.principals:
                raise BadInputError(
                    "it names a tenant or principals but has no text, so it is not clear what they are for; "
                    "if it has text, name that field with --text-column",
                    line,
                )

    def _pieces(self, passage: Passage) -> Iterator[Passage]:
        """A row with an id is kept whole unless asked otherwise, since other systems know it by that id."""
        whole = passage.document
        if whole.id:
            whole.id = self._options.id_prefix + whole.id
        elif is_blank(whole.title + whole.text):
            raise BadInputError("it has neither an id nor any text")
        size = self._options.passage_size
        keep_whole = whole.vector or (whole.id and not self._options.split_rows) or estimate_tokens(whole.text) <= size
        pieces = [] if keep_whole else split_text(whole.text, size)
        if len(pieces) <= 1:
            yield passage
            return
        whole.ClearField("text")
        for number, piece in enumerate(pieces, 1):
            part = Document()
            part.CopyFrom(whole)
            part.text, part.id = piece, f"{whole.id}#{number}" if whole.id else ""
            self._positions[part.source] += 1
            part.position = self._positions[part.source]
            yield replace(passage, document=part)
        # The next row's pieces start beyond the reach of this one's.
        self._positions[whole.source] += limits.NEIGHBORS
