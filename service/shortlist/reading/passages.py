"""Reads any supported file as a stream of passages."""

import pkgutil
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from shortlist.reading.documents import document_passages
from shortlist.reading.encodings import open_text
from shortlist.reading.errors import NEEDS_PASSWORD, NOT_TEXT
from shortlist.reading.formats import FORMATS, is_export
from shortlist.reading.front_matter import refuse_stray_access, split_front_matter
from shortlist.reading.readers.blocks import Content
from shortlist.reading.readers.sheets import sheet_blocks
from shortlist.reading.rows.json import read_json, read_json_lines
from shortlist.reading.rows.reader import RowReader
from shortlist.reading.rows.records import Passage
from shortlist.reading.rows.tables import read_table
from shortlist.reading.rows.workbooks import divide_sheets, sheet_records
from shortlist.reading.statements import AccessFields
from shortlist.values.errors import BadInputError
from shortlist.values.files import ReadFile, ReadOptions, Statement
from shortlist.values.limits import MIB

_LARGEST_TEXT_FILE = 256 * MIB
_OPENING_BLOCKS = 20
_EMBEDDED_FILE = re.compile(r"(?<=;base64,)[A-Za-z0-9+/=]{64,}")
_MAX_UNPACKED_BYTES = 2_048 * MIB
# Office files shrink by up to about 30 times, and small ones by more.
_MAX_EXPANSION = 200
_HARMLESS_BYTES = 64 * MIB
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"
_ENCRYPTED_PACKAGE = "EncryptedPackage".encode("utf-16-le")

Read = Iterator[Passage | BadInputError]


class FileReader:
    """Reads one file, and leaves its remarks in `found`."""

    def __init__(self, path: Path, options: ReadOptions, found: ReadFile) -> None:
        self._path = path
        self._format = FORMATS[path.suffix.lower()]
        self._options = options
        self._found = found
        self._access = AccessFields(options.columns, options.plain_columns)

    def read(self) -> Read:
        """Yields what is wrong with a row, and raises what is wrong with the whole file."""
        if not self._format.is_text:
            yield from self._from_binary()
            return
        with open_text(self._path, self._options.encoding, self._found.notes.append) as text:
            yield from self._from_text(text) if self._format.reader else self._from_rows(text)

    def _from_rows(self, text: TextIO) -> Read:
        if is_export(self._path):
            raise BadInputError("it is an export; restore it by giving its own path to `shortlist ingest`")
        kind, named = self._format.name, self._options.columns
        if kind == "table":
            rows = read_table(text, named, self._access)
        else:
            rows = read_json(text, named, self._access) if kind == "json" else read_json_lines(text)
        return RowReader(self._options, self._access, Counter()).read(rows, is_table=kind == "table")

    def _from_text(self, file: TextIO) -> Read:
        if self._path.stat().st_size > _LARGEST_TEXT_FILE:
            raise BadInputError("it is over 256 MiB; divide it into several files")
        text, format_ = _EMBEDDED_FILE.sub("", file.read()), self._format
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise BadInputError(NOT_TEXT, text.count("\n", 0, error.start) + 1) from None
        fields, text = split_front_matter(text, self._access) if format_.name == "markdown" else ({}, text)
        if format_.name != "notebook":
            refuse_stray_access(text, self._access)
        stated = self._access.take(fields)
        content = pkgutil.resolve_name(format_.reader)(text)
        if format_.name == "notebook":
            self._refuse_stray_access(content)
            stated = self._access.take(content.fields)[0], {}
        return document_passages(content, format_, stated, self._options, Counter())

    def _from_binary(self) -> Read:
        _check_container(self._path)
        content, positions = pkgutil.resolve_name(self._format.reader)(self._path), Counter[str]()
        self._found.notes += content.unread
        with_records, others, self._found.needs_readers = divide_sheets(content.sheets, self._options, self._access)
        for sheet in others:
            content.blocks += sheet_blocks(sheet)
        self._refuse_stray_access(content)
        yield from document_passages(content, self._format, (Statement(), {}), self._options, positions)
        for sheet in with_records:
            rows = sheet_records(sheet, self._options.columns, self._access)
            for passage in RowReader(self._options, self._access, positions).read(rows, is_table=True):
                if isinstance(passage, BadInputError):
                    passage = BadInputError(f"in the sheet {sheet.name!r}, {passage}", passage.line)
                elif not passage.document.source:
                    passage.document.location.page = sheet.number
                yield passage

    def _refuse_stray_access(self, content: Content) -> None:
        opening = content.blocks[:_OPENING_BLOCKS]
        try:
            refuse_stray_access("\n\n".join("# " * bool(block.level) + block.text for block in opening), self._access)
        except BadInputError as error:
            raise BadInputError(str(error)) from None


def _check_container(path: Path) -> None:
    if not (size := path.stat().st_size):
        raise BadInputError("the file is empty")
    with path.open("rb") as file:
        if file.read(len(_COMPOUND_FILE)) == _COMPOUND_FILE and _ENCRYPTED_PACKAGE in file.read():
            raise BadInputError(NEEDS_PASSWORD)
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(entry.file_size for entry in archive.infolist())
        if unpacked > min(max(size * _MAX_EXPANSION, _HARMLESS_BYTES), _MAX_UNPACKED_BYTES):
            raise BadInputError(f"it is an archive that would expand to {unpacked // MIB:,} MiB")
