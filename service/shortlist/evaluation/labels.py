"""Expected answers that are named by their source, and so outlive edits that give their passages new ids."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol
from urllib.parse import unquote

from shortlist.text.scripts import letters


class HasText(Protocol):
    source: str
    text: str


@dataclass(frozen=True, slots=True)
class SourceLabel:
    """Met by any passage of the source that holds the phrase. The source may be given by the end of its path."""

    source: str
    phrase: str = ""

    def __str__(self) -> str:
        return f"{self.source}: {self.phrase}" if self.phrase else self.source

    def is_met_by(self, passage: HasText) -> bool:
        return unquote(f"/{passage.source}").endswith(unquote(f"/{self.source}")) and letters(self.phrase) in letters(
            passage.text
        )


class LabelIndex:
    """Finds the labels that a passage meets, without trying them all."""

    def __init__(self, labels: Iterable[SourceLabel]) -> None:
        self._by_file_name = defaultdict(set)
        for label in labels:
            self._by_file_name[_file_name(label.source)].add(label)

    def met_by(self, passage: HasText) -> Sequence[SourceLabel]:
        return [label for label in self._by_file_name.get(_file_name(passage.source), ()) if label.is_met_by(passage)]


def _file_name(source: str) -> str:
    return unquote(source).rpartition("/")[2]
