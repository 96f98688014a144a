"""Finds the files to ingest, and opens them as text."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import TextIOWrapper
from itertools import islice
from pathlib import Path

import chardet

from shortlist.ingest.stats import BadInputError, IngestStats
from shortlist.values.errors import InvalidArgumentError

FORMATS = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".csv": "table",
    ".tsv": "table",
    ".md": "markdown",
    ".markdown": "markdown",
    ".txt": "text",
    ".text": "text",
    ".html": "html",
    ".htm": "html",
}
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "gb18030", "cp1252"]
_SAMPLE_LINES = 2_000


def format_of(path: Path) -> str | None:
    return FORMATS.get(path.suffix.lower())


def origin_of(path: Path) -> str:
    """Tells a file from every other, however it was named on the command line."""
    return printable(path.resolve())


def printable(path: Path) -> str:
    """A file name's undecodable bytes, which protobuf would refuse, become escapes."""
    return os.fsencode(path).decode(errors="backslashreplace")


def find_files(paths: Sequence[Path], stats: IngestStats) -> list[Path]:
    found: dict[str, Path] = {}
    for path in paths:
        if not path.exists():
            raise InvalidArgumentError(f"{path} does not exist")
        if not path.is_dir() and not format_of(path):
            stats.problem(path, BadInputError(f"this kind of file is not supported; use one of {' '.join(FORMATS)}"))
            continue
        for file in _walk(path, stats) if path.is_dir() else [path]:
            if (first := found.setdefault(origin_of(file), file)) != file:
                stats.skip(file, f"the same file as {first}")
    return list(found.values())


@contextmanager
def open_text(path: Path, encoding: str | None, stats: IngestStats) -> Iterator[TextIOWrapper]:
    """Bytes that do not decode become lone surrogates, which no document may hold: only their row is refused."""
    with path.open("rb") as file:
        if encoding is None:
            # Lines of plain ASCII say nothing of the encoding, however many of them come first.
            sample = b"".join(islice((line for line in file if not line.isascii() or 0 in line), _SAMPLE_LINES))
            encoding = chardet.detect(sample, include_encodings=_ENCODINGS, max_bytes=len(sample) + 1)["encoding"]
            file.seek(0)
            if encoding is None:
                raise BadInputError("it does not hold text; if it does, name its encoding with --encoding")
            if not encoding.lower().startswith("utf"):
                stats.say(f"{path}: read as {encoding}; if that is wrong, pass --encoding")
        try:
            text = TextIOWrapper(file, encoding, errors="surrogateescape")
        except LookupError:
            raise InvalidArgumentError(f"{encoding!r} is not an encoding", field="--encoding") from None
        try:
            yield text
        except UnicodeDecodeError:
            raise BadInputError(f"it is not valid {encoding}; name its encoding with --encoding") from None


def _walk(folder: Path, stats: IngestStats) -> Iterator[Path]:
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        stats.problem(folder, BadInputError(str(error.strerror)))
        return
    for entry in entries:
        if entry.name.startswith((".", "~$")):
            stats.skip(entry, "hidden")
        elif entry.is_dir() and entry.is_symlink():
            stats.skip(entry, "a link to a folder")
        elif entry.is_dir() and (entry / "shortlist.db").exists():
            stats.skip(entry, "a Shortlist data folder")
        elif entry.is_dir():
            yield from _walk(entry, stats)
        elif entry.is_file() and format_of(entry):
            yield entry
        else:
            stats.skip(entry, "not a supported kind of file")
