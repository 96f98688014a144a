"""What an ingest has done so far, and everything that it could not do."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

NEEDS_PASSWORD = "it needs a password; save a copy without one"
NOT_TEXT = "it holds bytes that are not valid text; if the file's encoding was misjudged, name it with --encoding"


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
    stated_tenants: set[str] = field(default_factory=set)
    # By kind, the files that are too many and too dull to name.
    skipped: Counter[str] = field(default_factory=Counter)

    def problem(self, path: Path, error: BadInputError) -> None:
        self.problems += 1
        self.say(f"{path}:{error.line}: {error}" if error.line else f"{path}: {error}")

    @contextmanager
    def reporting(self, path: Path) -> Iterator[None]:
        """A file that cannot be read is a problem, and the run goes on."""
        try:
            yield
        except BadInputError as error:
            self.problem(path, error)
        except UnicodeError:
            self.problem(path, BadInputError("it holds an escape that is not valid text, such as a lone \\ud83d"))
        except OSError as error:
            self.problem(path, BadInputError(str(error.strerror)))

    def skip(self, path: Path, why: str) -> None:
        self.say(f"{path}: skipped, {why}")
