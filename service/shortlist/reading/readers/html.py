"""Reads HTML as blocks. The other markup languages are read by way of it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest

from selectolax.lexbor import LexborNode

from shortlist.reading.readers import blocks, html_markup
from shortlist.reading.readers.blocks import Block, Content, Part

_HEADINGS = {f"h{level}": level for level in range(1, 7)}
_LISTS = ("ul", "ol", "menu")
_BLOCK_TAGS = frozenset(
    {*_HEADINGS, *_LISTS, "li", "p", "div", "pre", "blockquote", "hr", "section", "article", "header", "footer", "main"}
    | {"aside", "table", "caption", "tr", "td", "th", "dl", "dt", "dd", "figure", "figcaption", "details", "summary"}
    | {"address", "form", "fieldset", "legend", "center"}
)
_MAX_COLUMN_SPAN = 100
_MAX_INDENT = 6
# A merged cell's text is repeated in each row that it spans, if it is no longer than this.
_LONGEST_REPEATED_CELL = 100
_LINE_BREAK = "\0"


def read_html(text: str) -> Content:
    return read_markup(html_markup.with_lines(text))


def read_markup(markup: str) -> Content:
    """From HTML whose blocks already say which line they came from, if any."""
    page = html_markup.parse(markup)
    title = page.css_first("head title")
    return Content(_Flow().read(page.body) if page.body else [], blocks.unwrapped(title.text()) if title else "")


@dataclass(slots=True)
class _List:
    """`number` is the next item's, or None for bullets."""

    number: int | None


class _Flow:
    """Gathers running text, and ends a block wherever the page starts a new one."""

    def __init__(self) -> None:
        self._blocks: list[Block] = []
        self._pieces: list[str] = []
        self._items: list[Part] = []
        self._lists: list[_List] = []
        self._marker = ""
        self._line = 0

    def read(self, root: LexborNode) -> list[Block]:
        # With a stack of its own, since pages that never close their tags are deeper than Python's.
        stack: list[tuple[LexborNode, Iterator[LexborNode]]] = [(root, root.iter(include_text=True))]
        while stack:
            node = next(stack[-1][1], None)
            if node is None:
                self._leave(stack.pop()[0])
            elif node.is_text_node:
                self._pieces.append(node.text_content or "")
            elif node.is_element_node and self._enter(node):
                stack.append((node, node.iter(include_text=True)))
        self._end_text()
        self._end_list()
        return self._blocks

    def _enter(self, node: LexborNode) -> bool:
        """Whether its children are still to be read."""
        tag = node.tag
        if tag == "br":
            self._pieces.append(_LINE_BREAK)
        elif tag == "input" and node.attrs.get("type") == "checkbox":
            self._pieces.append("[x] " if "checked" in node.attrs else "[ ] ")
        if tag not in _BLOCK_TAGS:
            return True
        self._end_text()
        self._line = _number(node, html_markup.LINE, self._line)
        if tag in _HEADINGS:
            self._add(blocks.heading(_flat_text(node), _HEADINGS[tag], self._line, _anchor(node)))
        elif tag == "pre":
            self._add(blocks.code(_preformatted(node), _language(node), self._line))
        elif tag == "table" and _holds_data(node):
            for block in _table(node, self._line):
                self._add(block)
        else:
            self._follow_lists(node)
            return True
        return False

    def _follow_lists(self, node: LexborNode) -> None:
        if node.tag in _LISTS:
            self._lists.append(_List(_number(node, "start", 1) if node.tag == "ol" else None))
        elif node.tag == "li" and self._lists:
            innermost = self._lists[-1]
            self._marker = "- " if innermost.number is None else f"{innermost.number}. "
            if innermost.number is not None:
                innermost.number += 1

    def _leave(self, node: LexborNode) -> None:
        if node.tag in _BLOCK_TAGS:
            self._end_text()
        if node.tag in _LISTS:
            self._lists.pop()
            if not self._lists:
                self._end_list()

    def _end_text(self) -> None:
        lines = "".join(self._pieces).split(_LINE_BREAK)
        self._pieces.clear()
        if not (text := "\n".join(filter(None, map(blocks.unwrapped, lines)))):
            return
        if self._lists:
            indent = "  " * min(len(self._lists) - 1, _MAX_INDENT)
            self._items.append(Part(indent + (self._marker or "  ") + text, self._line))
            self._marker = ""
        else:
            self._add(blocks.paragraph(text, self._line))

    def _end_list(self) -> None:
        if self._items:
            self._blocks.append(Block("list", self._items))
            self._items = []

    def _add(self, block: Block) -> None:
        self._end_list()
        if any(part.text for part in block.parts):
            self._blocks.append(block)


def _holds_data(table: LexborNode) -> bool:
    """As opposed to laying out a page."""
    return table.css_first(":is(td, th) + :is(td, th)") is not None and not table.css_first("td :is(table, h1, h2, h3)")


def _table(table: LexborNode, line: int) -> Iterator[Block]:
    if caption := table.css_first("caption"):
        yield blocks.paragraph(_flat_text(caption), line)
    rows = list(_rows(table, line))
    # A row of one cell above the header is a title.
    while len(rows) > 1 and len(set(filter(None, rows[0][0]))) == 1 < len(set(rows[1][0])) and all(rows[0][0]):
        cells, row_line, _ = rows.pop(0)
        yield blocks.paragraph(cells[0], row_line)
    depth = next((at for at, (_, _, is_header) in enumerate(rows) if not is_header), 1) or 1
    columns = zip_longest(*(cells for cells, _, _ in rows[:depth]), fillvalue="")
    header = [" ".join(dict.fromkeys(names)) for names in columns]
    body = [(_without_repeats(cells), row_line) for cells, row_line, _ in rows[depth:]]
    yield blocks.table([(header, rows[0][1]), *body])


class _Spanned(str):
    """A merged cell's text, in a column after its first."""


def _without_repeats(cells: list[str]) -> list[str]:
    return ["" if isinstance(cell, _Spanned) else cell for cell in cells]


def _rows(table: LexborNode, line: int) -> Iterator[tuple[list[str], int, bool]]:
    """Each row's cells with those that are merged filled in, its line, and whether it is all headings."""
    from_above: dict[int, tuple[str, int]] = {}
    for row in table.css("tr"):
        own = [cell for cell in row.iter() if cell.tag in ("td", "th")]
        cells: list[str] = []
        for cell in [*own, None]:
            while len(cells) in from_above:
                text, rows_left = from_above.pop(len(cells))
                if rows_left > 1:
                    from_above[len(cells)] = (text, rows_left - 1)
                cells.append(text if len(text) <= _LONGEST_REPEATED_CELL else "")
            if cell is not None:
                text = _flat_text(cell)
                spanned = [_Spanned(text[:_LONGEST_REPEATED_CELL])]
                for entry in [text, *spanned * (min(_number(cell, "colspan", 1), _MAX_COLUMN_SPAN) - 1)]:
                    if (rows_below := _number(cell, "rowspan", 1) - 1) > 0 and len(cells) < _MAX_COLUMN_SPAN:
                        from_above[len(cells)] = (entry, rows_below)
                    cells.append(entry)
        yield cells, _number(row, html_markup.LINE, line), all(cell.tag == "th" for cell in own)


def _flat_text(node: LexborNode) -> str:
    """On one line."""
    if (only := node.first_child) is None or (only.is_text_node and only.next is None):
        return blocks.unwrapped(node.text())
    for inner in node.css(", ".join(["br", *_BLOCK_TAGS])):
        if inner.mem_id != node.mem_id:
            inner.insert_before(" ")
            inner.insert_after(" ")
    return blocks.unwrapped(node.text())


def _preformatted(node: LexborNode) -> str:
    for line_break in node.css("br"):
        line_break.replace_with("\n")
    return node.text()


def _language(node: LexborNode) -> str:
    classes = (name for coded in node.css("[class*=language-]") for name in (coded.attrs.get("class") or "").split())
    names = (name.removeprefix("language-") for name in classes if name.startswith("language-"))
    return next((name.lower() for name in (*names, node.attrs.get("lang") or "") if name.isalnum()), "")


def _anchor(heading: LexborNode) -> str:
    """Its own id, one inside it, or that of the section that it opens."""
    if marked := heading.css_first("[id], a[name]"):
        return marked.id or marked.attrs.get("name") or ""
    section = heading.parent
    return (section.id or "") if section and section.tag == "section" else ""


def _number(node: LexborNode, attribute: str, default: int) -> int:
    value = node.attrs.get(attribute) or ""
    return int(value) if value.isdecimal() and len(value) < 10 else default
