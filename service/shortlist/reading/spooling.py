"""Reads a file to its end, checks each passage against the limits, and sums up what it found."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from shortlist.reading.encodings import open_text
from shortlist.reading.formats import FORMATS
from shortlist.reading.passages import FileReader
from shortlist.reading.rows.records import Passage
from shortlist.values import limits
from shortlist.values.errors import BadInputError, InvalidArgumentError
from shortlist.values.files import FilePassage, Problem, ReadFile, ReadOptions, holds_records
from shortlist.values.spool import write_spool
from shortlist.wire import checks
from shortlist.wire.documents import read_document

_KEPT_UNREAD_LINES = 1_000
_KEPT_UNREAD_CHARACTERS = limits.MIB
# Passages repeat their file's fields, so they may take many times its size. Beyond this, only an attack does.
_LEAST_ROOM, _ROOM_PER_BYTE = 256 * limits.MIB, 50


def read_file(path: Path, options: ReadOptions, spool: Path) -> ReadFile:
    """Raises what is wrong with the whole file."""
    found, unread = ReadFile(spool), list[slice]()
    room = _LEAST_ROOM + _ROOM_PER_BYTE * path.stat().st_size

    def passages() -> Iterator[FilePassage]:
        bad_from = None
        for item in map(_checked, FileReader(path, options, found).read()):
            if isinstance(item, BadInputError):
                found.bad_rows += 1
                if found.bad_rows <= limits.PROBLEMS:
                    found.problems.append(Problem(item.line, str(item)))
                bad_from = bad_from or item.line or 1
                continue
            if bad_from and len(unread) <= _KEPT_UNREAD_LINES:
                unread.append(slice(bad_from - 1, max(item.line - 1, bad_from)))
            bad_from = None
            _count(item, found)
            if found.size > room:
                raise BadInputError(f"its passages would take over {room // limits.MIB:,} MiB")
            yield item
        unread.extend([slice(bad_from - 1, None)] if bad_from else [])

    write_spool(spool, passages())
    if unread:
        found.unread_lines = _text_of(unread, path, options)
    return found


def _checked(passage: Passage | BadInputError) -> FilePassage | BadInputError:
    if isinstance(passage, BadInputError):
        return passage
    message, statement, own_id = passage.document, passage.statement, passage.document.id
    message.id = own_id or "made later"
    if not message.source:
        message.location.line = passage.line
    try:
        document = read_document(message, "its")
        checks.names(statement.principals, limits.PRINCIPALS, "its.principals")
        if holds_records(checks.max_length(statement.tenant or "", limits.TENANT, "its.tenant")):
            raise InvalidArgumentError("is reserved", field="its.tenant")
    except InvalidArgumentError as error:
        cause = str(error).removeprefix("its.").replace("split it into passages", "pass --split-rows")
        if passage.is_prose:
            raise BadInputError(cause, passage.line) from None
        return BadInputError(cause, passage.line)
    document.id = own_id
    return FilePassage(passage.line, statement, document, passage.is_prose)


def _count(passage: FilePassage, found: ReadFile) -> None:
    found.passages += 1
    found.size += passage.document.approximate_bytes
    found.principals.update(passage.statement.principals)
    if passage.statement.tenant is not None:
        found.tenants.add(passage.statement.tenant)


def _text_of(parts: list[slice], path: Path, options: ReadOptions) -> str | None:
    """None if the file has no lines, or these have too much to look through."""
    if not FORMATS[path.suffix.lower()].is_text or len(parts) > _KEPT_UNREAD_LINES:
        return None
    lines, size, at = [], 0, 0
    with open_text(path, options.encoding, lambda _: None) as file:
        for part in parts:
            for line in islice(file, max(part.start - at, 0), part.stop and max(part.stop - at, 0)):
                lines.append(line)
                if (size := size + len(line)) > _KEPT_UNREAD_CHARACTERS:
                    return None
            at = max(at, part.stop or 0)
    return "".join(lines)
