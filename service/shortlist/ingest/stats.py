"""What an ingest has done so far, and everything that it could not do."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


class BadInputError(Exception):
    """A row or a file that cannot be used. Line 0 stands for the whole file."""

    def __init__(self, message: str, line: int = 0) -> None:
        super().__init__(message)
        self.line = line


@dataclass(slots=True)
class IngestStats:
    say: Callable[[str], None]
    on_progress: Callable[["IngestStats"], None] = lambda _: None
    written: int = 0
    embedded: int = 0
    removed: int = 0
    kept_restricted: int = 0
    made_public: int = 0
    problems: int = 0
    bytes_done: int = 0
    bytes_total: int = 0

    def problem(self, path: Path, error: BadInputError) -> None:
        self.problems += 1
        self.say(f"{path}:{error.line}: {error}" if error.line else f"{path}: {error}")

    def skip(self, path: Path, why: str) -> None:
        self.say(f"{path}: skipped, {why}")
