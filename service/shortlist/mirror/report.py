"""What a run has done so far, and everything that it could not do."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(slots=True)
class Report:
    """`on_progress` gets a description, and the share that is done."""

    say: Callable[[str], None]
    on_progress: Callable[[str, float], None] | None = None
    passages: int = 0
    embedded: int = 0
    removed: int = 0
    problems: int = 0
    # What became of each file, by its path.
    outcomes: dict[str, str] = field(default_factory=dict)
    # By kind, the files that are too many and too dull to name.
    skipped: Counter[str] = field(default_factory=Counter)

    def problem(self, path: Path | str, message: str, line: int = 0) -> None:
        self.problems += 1
        self.say(f"{path}:{line}: {message}" if line else f"{path}: {message}")

    def skip(self, path: Path | str, why: str) -> None:
        self.say(f"{path}: skipped, {why}")
