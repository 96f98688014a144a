"""Opens files as text."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from itertools import islice
from pathlib import Path

import chardet

from shortlist.values.errors import BadInputError

_UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]
_LEGACY = ["gb18030", "big5hkscs", "cp932", "cp949", "cp1252"]
_DECLARED_CHARSET = re.compile(rb"""<meta\b[^>]{0,200}charset=["']?([\w-]{1,30})""", re.IGNORECASE)
_HEAD_BYTES = 4_096
_SAMPLE_LINES = 2_000


@contextmanager
def open_text(path: Path, encoding: str, note: Callable[[str], None]) -> Iterator[TextIOWrapper]:
    """Bytes that do not decode become lone surrogates, which no document may hold: only their row is refused."""
    with path.open("rb") as file:
        if not encoding:
            is_page = "htm" in path.suffix.lower() and bool(_DECLARED_CHARSET.search(head := file.read(_HEAD_BYTES)))
            file.seek(0)
            # Lines of plain ASCII say nothing of the encoding, however many of them come first.
            sample = b"".join(islice((line for line in file if not line.isascii() or 0 in line), _SAMPLE_LINES))
            encoding = _encoding_of(sample, head if is_page else None)
            file.seek(0)
            if not encoding.lower().startswith("utf"):
                note(f"read as {encoding}; if that is wrong, pass --encoding")
        try:
            yield TextIOWrapper(file, encoding, errors="surrogateescape")
        except UnicodeDecodeError:
            raise BadInputError(f"it is not valid {encoding}; name its encoding with --encoding") from None


def _encoding_of(sample: bytes, head: bytes | None) -> str:
    """`head` is the start of a page that declares its encoding, which chardet then honours, whatever it is."""
    as_utf8 = sample.decode(errors="replace")
    invalid = as_utf8.count("\ufffd")
    valid = len(as_utf8) - len(as_utf8.encode("ascii", "ignore")) - invalid
    if valid >= 2 * invalid - 1 and 0 not in sample:
        # Another encoding passes for UTF-8 far less often than that, so the rest are stray bytes, to be refused.
        return "utf-8-sig"
    candidates = None if head else _UNICODE + _LEGACY
    found = chardet.detect((head or b"") + sample, include_encodings=candidates, max_bytes=len(sample) + _HEAD_BYTES)
    if found["encoding"] is None:
        raise BadInputError("it does not hold text; if it does, name its encoding with --encoding")
    return found["encoding"]
