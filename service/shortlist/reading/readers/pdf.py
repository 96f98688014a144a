"""Reads the text layer of a PDF."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count, filterfalse, groupby, product
from pathlib import Path

from liteparse import LiteParse, ParseError
from liteparse.types import LayoutBlock, LayoutCell, ParsedPage

from shortlist.reading.errors import NEEDS_PASSWORD
from shortlist.reading.readers import blocks
from shortlist.reading.readers.blocks import Block, Content, Part
from shortlist.text.scripts import letters
from shortlist.values.documents import CELL_SEPARATOR
from shortlist.values.errors import BadInputError

_ALL_PAGES = 2**31 - 1
_PAGE_NUMBER = re.compile(r"(?i)\W*(page|第)?\W*(\d+|[ivx]+)\W*((of|/|页)\W*(共\W*)?\d*\W*页?)?")
# Bullets and check boxes from symbol fonts.
_SYMBOL = re.compile("[\x00-\x08\x0e-\x1b\ue000-\uf8ff]")
_CHECK_BOXES = {"\uf052": "☑", "\uf0fe": "☑", "\uf0fc": "✓", "\uf0a3": "☐", "\uf0a8": "☐"}
_LEADER = re.compile(r"(?:[.·…] ?){5,}")
_MARKDOWN = re.compile(r"\\([\\*_`\[\]#|<>~])|\*{1,3}|~~|</?u>")
# Less text than this, on a page that is mostly picture, is a stamp or a page number.
_LEAST_PAGE_TEXT = 20
# The text of any kind that a later liteparse adds is kept as plain words.
_KNOWN_KINDS = ("heading", "paragraph", "list_item", "code", "table", "merged_table", "grid_fallback", "rule", "figure")
_LEAST_GARBLED_TEXT = 200


def read_pdf(path: Path) -> Content:
    parser = LiteParse(
        ocr_enabled=False,
        quiet=True,
        max_pages=_ALL_PAGES,
        continue_on_page_error=True,
        extract_blocks=True,
        extract_links=False,
        extract_content_bounds=True,
        preserve_very_small_text=True,
        keep_clipped_text=True,
    )
    try:
        parsed = parser.parse(path.read_bytes())
    except ParseError as error:
        raise BadInputError(NEEDS_PASSWORD if "password" in str(error) else "it is damaged, or is not a PDF") from None
    content, seen_margins = Content(), set[str]()
    for page in parsed.pages:
        found = list(_page_blocks(page.blocks or []))
        found = [*(found if page.page_num > 1 else _as_cover(found)), *_margins(page, found, seen_margins)]
        content.blocks += blocks.on_page(_continued(found, content.blocks), page.page_num)
    scans = [page.page_num for page in parsed.pages if _is_picture(page)]
    if scans and not content.blocks:
        raise BadInputError("it has no text layer, as a scan has none; run it through OCR first")
    if scans:
        content.unread.append(f"no text layer on page {blocks.ranges(scans)}; a scan needs OCR first")
    if garbled := [page.page_num for page in parsed.pages if _is_garbled(page)]:
        content.unread.append(
            f"page {blocks.ranges(garbled)} reads as symbols, as when a font does not name its letters"
        )
    if damaged := sorted(set(range(1, parsed.total_pages + 1)) - {page.page_num for page in parsed.pages}):
        content.unread.append(f"page {blocks.ranges(damaged)} could not be read, being damaged")
    return content


def _is_picture(page: ParsedPage) -> bool:
    """A blank page has nothing on it to lose."""
    if page.content_bounds is None:
        return False
    *_, width, height = page.content_bounds
    characters = sum(len(item.text.strip()) for item in page.text_items)
    return not characters or (characters < _LEAST_PAGE_TEXT and width * height > page.width * page.height / 2)


def _page_blocks(layout: Sequence[LayoutBlock]) -> Iterator[Block]:
    for is_list, run in groupby(layout, lambda block: block.kind == "list_item"):
        if is_list:
            yield Block("list", [Part(f"{item.marker if item.ordered else '-'} {_text(item.text)}") for item in run])
        else:
            yield from (block for block in map(_block, run) if any(part.text for part in block.parts))


def _block(block: LayoutBlock) -> Block:
    if block.kind == "heading":
        return blocks.heading(_text(block.text), block.level or 1)
    if block.kind == "table":
        return blocks.table(
            ([_text(cell.text) for cell in row], 0) for row in [block.header or [], *(block.rows or [])]
        )
    if block.kind == "merged_table":
        return blocks.table((row, 0) for row in _unmerged(block.rows or [], block.header_rows or 1))
    if block.kind == "code":
        return blocks.code("\n".join(block.lines or []))
    if block.lines:
        return blocks.table((re.split(r"\s{2,}", line.strip()), 0) for line in block.lines)
    return blocks.paragraph(_text(block.text))


def _unmerged(rows: Sequence[Sequence[LayoutCell]], header_rows: int) -> list[list[str]]:
    """A cell is repeated in each row that it spans, and in the header in each column. The header becomes one row."""
    grid: list[dict[int, str]] = [{} for _ in rows]
    for top, row in enumerate(rows):
        free = filterfalse(grid[top].__contains__, count())
        for cell, left in zip(row, free, strict=False):
            for spanned, offset in product(grid[top : top + (cell.rowspan or 1)], range(cell.colspan or 1)):
                spanned[left + offset] = _text(cell.text) if top < header_rows or not offset else ""
    columns = range(max((max(row, default=-1) + 1 for row in grid), default=0))
    header = [" ".join(dict.fromkeys(row.get(at, "") for row in grid[:header_rows])) for at in columns]
    return [header, *([row.get(at, "") for at in columns] for row in grid[header_rows:])]


def _margins(page: ParsedPage, placed: Sequence[Block], seen: set[str]) -> Iterator[Block]:
    """Text that the layout left out, as a running header or a figure's label. Each is kept where it first appears."""
    read = (block for block in page.blocks or [] if block.kind in _KNOWN_KINDS)
    used = {index for block in read for index in block.text_item_indices}
    texts = [_text(item.text) for index, item in enumerate(page.text_items) if index not in used]
    # A table does not always say which items it was made from.
    laid_out = letters("".join(block.text for block in placed)) if texts else ""
    texts = [text for text in texts if letters(text) not in laid_out]
    fresh = [text for text in texts if text not in seen and not _PAGE_NUMBER.fullmatch(text)]
    seen.update(texts)
    if fresh:
        yield blocks.paragraph(" ".join(fresh))


def _as_cover(found: Sequence[Block]) -> list[Block]:
    """A first page that is mostly large type heads no section."""
    headings = [block for block in found if block.kind == "heading"]
    is_cover = len(headings) > max(len(found) / 2, 2)
    return [replace(block, kind="paragraph", level=0) if is_cover and block.level else block for block in found]


def _is_garbled(page: ParsedPage) -> bool:
    text = "".join(character for item in page.text_items for character in item.text if character not in " .-_")
    return len(text) > _LEAST_GARBLED_TEXT and len(letters(text)) < len(text) / 2


def _continued(found: list[Block], earlier: Sequence[Block]) -> list[Block]:
    """A table that runs on from the page before gets that one's header, if it is as wide and has none of its own."""
    above = next((block for block in reversed(earlier[-2:]) if block.kind == "table"), None)
    if not found or above is None or found[0].kind != "table" or found[0].opening == above.opening:
        return found
    first = found[0]
    parts = [*([Part(first.opening)] if first.opening else []), *first.parts]
    width = Counter(part.text.count(CELL_SEPARATOR) for part in parts).most_common(1)[0][0]
    if width != above.opening.count(CELL_SEPARATOR) or not any(map(str.isdigit, parts[0].text)):
        return found
    return [replace(first, opening=above.opening, parts=parts), *found[1:]]


def _text(text: str | None) -> str:
    plain = _SYMBOL.sub(lambda symbol: _CHECK_BOXES.get(symbol[0], " "), _MARKDOWN.sub(r"\1", text or ""))
    return blocks.without_wrap_spaces(" ".join(_LEADER.sub(" … ", plain).split()))
