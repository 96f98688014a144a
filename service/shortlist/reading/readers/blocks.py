"""What a reader of a document sees, whatever its format."""

import re
from collections.abc import Iterable, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from shortlist.text.scripts import CJK
from shortlist.values.documents import CELL_SEPARATOR

Kind = Literal["heading", "paragraph", "list", "code", "table"]

_WIDE = f"[{CJK}\u3001\u3002\uff01-\uff5e]".replace("\uac00-\ud7a3", "")
_WRAP_IN_CJK = re.compile(rf"(?<={_WIDE})[ \t]*+\n\s*+(?={_WIDE})")
_SPACE_IN_CJK = re.compile(rf"(?<={_WIDE}) (?={_WIDE})")
_BACKTICKS = re.compile("`+")


class Part(NamedTuple):
    """A list's item, a table's row, a line of code, or all of any other block. `line` is 0 where it is not known."""

    text: str
    line: int = 0


@dataclass(frozen=True, slots=True)
class Block:
    """However it is divided, each piece stands between `opening` and `closing`: a table's header, or code's fences."""

    kind: Kind
    parts: Sequence[Part]
    opening: str = ""
    closing: str = ""
    level: int = 0
    page: int = 0
    anchor: str = ""

    @property
    def text(self) -> str:
        return self.piece(part.text for part in self.parts)

    def piece(self, texts: Iterable[str]) -> str:
        body = ("" if self.kind == "paragraph" else "\n").join(texts).rstrip()
        return "\n".join(filter(None, (self.opening, body, self.closing)))


@dataclass(frozen=True, slots=True)
class Sheet:
    """A worksheet's cells as text. `number` is from 1, and so is the row that each of `rows` stands for."""

    name: str
    number: int
    rows: Sequence[Sequence[str]]
    hidden_columns: AbstractSet[int] = frozenset()


@dataclass(slots=True)
class Content:
    """`fields` are the file's own metadata. `unread` says what part of the document gave no text, and why."""

    blocks: list[Block] = field(default_factory=list)
    title: str = ""
    fields: dict[str, Any] = field(default_factory=dict)
    sheets: list[Sheet] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)


def heading(text: str, level: int, line: int = 0, anchor: str = "") -> Block:
    return Block("heading", [Part(" ".join(text.split()), line)], level=level, anchor=anchor)


def paragraph(text: str, line: int = 0) -> Block:
    return Block("paragraph", [Part(text, line)])


def code(text: str, language: str = "", line: int = 0) -> Block:
    """`line` is that of the code's first line."""
    fence = "`" * max(3, *(len(run) + 1 for run in _BACKTICKS.findall(text)), 0)
    lines = text.rstrip().split("\n")
    blank = next((at for at, content in enumerate(lines) if content.strip()), 0)
    parts = [Part(content.rstrip(), line and line + at) for at, content in enumerate(lines) if at >= blank]
    return Block("code", parts, fence + language, fence)


def table(rows: Iterable[tuple[Sequence[str], int]]) -> Block:
    """From each row's cells and line. The first row that has any text is the header."""
    filled = [([" ".join(cell.split()) for cell in cells], line) for cells, line in rows if any(map(str.strip, cells))]
    used = sorted({at for cells, _ in filled for at, cell in enumerate(cells) if cell})
    parts = [
        Part(CELL_SEPARATOR.join(cells[at] for at in used[: len(cells)] if at < len(cells)).rstrip(" |"), line)
        for cells, line in filled
    ]
    return Block("table", parts[1:], parts[0].text) if len(parts) > 1 else Block("table", parts)


def on_page(blocks: Iterable[Block], page: int) -> list[Block]:
    """Also forgets their lines, which were those of some text made from the file, and not the file's own."""
    return [replace(block, page=page, parts=[Part(part.text) for part in block.parts]) for block in blocks]


def unwrapped(text: str) -> str:
    """With its runs of white space as one space, but none where a line of Chinese or Japanese wrapped."""
    return " ".join((text if text.isascii() else _WRAP_IN_CJK.sub("", text)).split())


def without_wrap_spaces(text: str) -> str:
    """For text in which each wrap has already become a space."""
    return _SPACE_IN_CJK.sub("", text)


def ranges(numbers: Sequence[int]) -> str:
    """Such as "2, 5-7"."""
    held = set(numbers)
    starts = [number for number in numbers if number - 1 not in held]
    ends = [number for number in numbers if number + 1 not in held]
    return ", ".join(f"{start}-{end}" if end > start else str(start) for start, end in zip(starts, ends, strict=True))
