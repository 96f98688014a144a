"""The file in which the reading process leaves passages for the server, so that neither holds them all."""

import pickle
from collections.abc import Iterable, Iterator
from pathlib import Path

from shortlist.values import limits
from shortlist.values.batches import batches
from shortlist.values.files import FilePassage

_AT_ONCE = 256


def write_spool(path: Path, passages: Iterable[FilePassage]) -> None:
    with path.open("wb") as file:
        for batch in batches(passages, lambda passage: len(passage.document.text), limits.MIB, _AT_ONCE):
            pickle.dump(batch, file)


def read_spool(path: Path) -> Iterator[list[FilePassage]]:
    with path.open("rb") as file:
        while file.peek(1):
            yield pickle.load(file)
