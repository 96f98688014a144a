"""Reads any supported file as a stream of passages with stable ids."""

import hashlib
import pkgutil
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from io import TextIOWrapper
from pathlib import Path
from typing import TextIO

from shortlist.ingest.documents import document_passages
from shortlist.ingest.files import open_text
from shortlist.ingest.front_matter import refuse_stray_access, split_front_matter
from shortlist.ingest.json_rows import read_json, read_json_lines
from shortlist.ingest.options import IngestOptions
from shortlist.ingest.readers.blocks import Content
from shortlist.ingest.readers.formats import FORMATS, Format
from shortlist.ingest.readers.sandbox import Sandbox
from shortlist.ingest.readers.sheets import sheet_blocks
from shortlist.ingest.records import Passage
from shortlist.ingest.rows import RowReader
from shortlist.ingest.statements import AccessFields, Statement
from shortlist.ingest.stats import NOT_TEXT, BadInputError, IngestStats
from shortlist.ingest.table_rows import read_table
from shortlist.ingest.trees import SourceFile
from shortlist.ingest.workbooks import divide_sheets, sheet_records
from shortlist.values import limits
from shortlist.wire.documents import write_value

_LARGEST_TEXT_FILE = 256 * limits.MIB
_OPENING_BLOCKS = 20
_EMBEDDED_FILE = re.compile(r"(?<=;base64,)[A-Za-z0-9+/=]{64,}")

Read = Iterator[Passage | BadInputError]


class FileReader:
    """Turns the files of one run into passages."""

    def __init__(self, options: IngestOptions, stats: IngestStats) -> None:
        self._options = options
        self._stats = stats
        self._access = AccessFields(options.columns, options.plain_columns)
        self._sandbox = Sandbox()

    def close(self) -> None:
        self._sandbox.close()

    def open(self, path: Path) -> AbstractContextManager[TextIOWrapper | None]:
        """None for a binary format."""
        return open_text(path, self._options.encoding, self._stats) if _format(path).is_text else nullcontext()

    def read(self, file: SourceFile, text: TextIO | None) -> Read:
        """Yields what is wrong with a row, and raises what is wrong with the whole file."""
        path, made_ids = file.path, Counter[str]()
        if text is None:
            passages = self._from_binary(path)
        else:
            passages = self._from_text(path, text) if _format(path).reader else self._from_rows(path, text)
        for passage in passages:
            if isinstance(passage, Passage):
                self._complete(passage, file, made_ids)
                if passage.statement.tenant is not None:
                    self._stats.stated_tenants.add(passage.statement.tenant)
            yield passage

    def _from_rows(self, path: Path, text: TextIO) -> Read:
        kind, named = _format(path).name, self._options.columns
        if kind == "table":
            rows = read_table(text, named, self._access)
        else:
            rows = read_json(text, named, self._access) if kind == "json" else read_json_lines(text)
        return RowReader(self._options, self._access, Counter()).read(rows, is_table=kind == "table")

    def _from_text(self, path: Path, file: TextIO) -> Read:
        if path.stat().st_size > _LARGEST_TEXT_FILE:
            raise BadInputError("it is over 256 MiB; divide it into several files")
        text, format_ = _EMBEDDED_FILE.sub("", file.read()), _format(path)
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise BadInputError(NOT_TEXT, text.count("\n", 0, error.start) + 1) from None
        fields, text = split_front_matter(text, self._access) if format_.name == "markdown" else ({}, text)
        if format_.name != "notebook":
            refuse_stray_access(text, self._access)
        stated = self._access.take(fields)
        is_sandboxed = format_.is_sandboxed
        content = (
            self._sandbox.read(format_.reader, text) if is_sandboxed else pkgutil.resolve_name(format_.reader)(text)
        )
        if format_.name == "notebook":
            self._refuse_stray_access(content)
            stated = self._access.take(content.fields)[0], {}
        return document_passages(content, path, format_, stated, self._options, Counter())

    def _from_binary(self, path: Path) -> Read:
        content, positions = self._sandbox.read(_format(path).reader, path.absolute()), Counter[str]()
        for remark in content.unread:
            self._stats.say(f"{path}: {remark}")
        named = self._options.columns
        with_records, others = divide_sheets(content.sheets, self._options, self._access)
        for sheet in others:
            content.blocks += sheet_blocks(sheet)
        self._refuse_stray_access(content)
        yield from document_passages(content, path, _format(path), (Statement(), {}), self._options, positions)
        for sheet in with_records:
            rows = sheet_records(sheet, named, self._access)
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

    def _complete(self, passage: Passage, file: SourceFile, made_ids: Counter[str]) -> None:
        document = passage.document
        document.origin = file.origin
        if not document.source and passage.line:
            document.location.line = passage.line
        document.source = document.source or file.source
        for key, value in self._options.metadata.items():
            if key not in document.metadata:
                write_value(value, document.metadata[key])
        if not document.id:
            id_ = _made_id(passage)
            made_ids[id_] += 1
            document.id = id_ if made_ids[id_] == 1 else f"{id_}-{made_ids[id_]}"


def _format(path: Path) -> Format:
    return FORMATS[path.suffix.lower()]


def _made_id(passage: Passage) -> str:
    """From the file and the content, so that an edit elsewhere in the file leaves it, and its vector, alone."""
    document = passage.document
    content = (document.origin, passage.statement.tenant or "", document.title, document.section, document.text)
    digest = hashlib.sha256("\0".join(content).encode()).hexdigest()
    return f"{Path(document.origin).name[:200]}#{digest[:16]}"
