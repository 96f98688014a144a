"""Reads a PowerPoint presentation: each slide's title, text, tables, charts and notes."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pptx
from pptx.enum.shapes import PP_PLACEHOLDER
from pptx.shapes.group import GroupShape
from pptx.slide import Slide

from shortlist.reading.readers import blocks
from shortlist.reading.readers.blocks import Block, Content, Part

_FURNITURE = (PP_PLACEHOLDER.SLIDE_NUMBER, PP_PLACEHOLDER.FOOTER, PP_PLACEHOLDER.DATE)
_SLIDE_LEVEL = 2
_DIAGRAM_DATA = "/diagramData"


def read_slides(path: Path) -> Content:
    content, hidden, wordless = Content(), [], []
    for number, slide in enumerate(pptx.Presentation(str(path)).slides, 1):
        if slide.element.get("show") in ("0", "false"):
            hidden.append(number)
            continue
        title = blocks.unwrapped(slide.shapes.title.text) if slide.shapes.title else ""
        found = [block for block in _slide(slide) if any(part.text for part in block.parts)]
        if not title and not found:
            wordless.append(number)
            continue
        # A title with nothing under it is the slide's text. Even an empty heading ends the last slide's section.
        content.blocks += blocks.on_page(
            [blocks.heading(title, _SLIDE_LEVEL), *(found or [blocks.paragraph(title)])], number
        )
    for numbers, why in ((hidden, "is hidden, and left out"), (wordless, "has no text")):
        if numbers:
            content.unread.append(f"slide {blocks.ranges(numbers)} {why}")
    return content


def _slide(slide: Slide) -> Iterator[Block]:
    yield from _shapes(shape for shape in slide.shapes if shape != slide.shapes.title)
    for relation in slide.part.rels.values():
        if relation.reltype.endswith(_DIAGRAM_DATA) and not relation.is_external:
            texts = pptx.oxml.parse_xml(relation.target_part.blob).iterfind(".//{*}p")
            yield Block(
                "list", [Part(f"- {text}") for each in texts if (text := blocks.unwrapped("".join(each.itertext())))]
            )
    if slide.has_notes_slide and (notes := slide.notes_slide.notes_text_frame):
        yield blocks.paragraph(notes.text.replace("\v", "\n").strip())


def _shapes(shapes: Iterable[Any]) -> Iterator[Block]:
    for shape in sorted(shapes, key=lambda shape: (shape.top or 0, shape.left or 0)):
        if shape.element.xpath("./*/p:cNvPr[@hidden='1' or @hidden='true']"):
            continue
        if isinstance(shape, GroupShape):
            yield from _shapes(shape.shapes)
        elif shape.is_placeholder and shape.placeholder_format.type in _FURNITURE:
            continue
        elif shape.has_text_frame:
            lines = [
                (line.level, text) for line in shape.text_frame.paragraphs if (text := blocks.unwrapped(line.text))
            ]
            if len(lines) == 1:
                yield blocks.paragraph(lines[0][1])
            else:
                yield Block("list", [Part(f"{'  ' * level}- {text}") for level, text in lines])
        elif getattr(shape, "has_table", False):
            yield blocks.table((cells, 0) for cells in _rows(shape.table))
        elif getattr(shape, "has_chart", False):
            yield from _chart(shape.chart)


def _rows(table: Any) -> Iterator[list[str]]:
    """Its `rows` are found afresh for each one, which takes quadratic time."""
    texts = (cell.text for cell in table.iter_cells())
    width = len(table.columns)
    while cells := list(islice(texts, width)):
        yield cells


def _chart(chart: Any) -> Iterator[Block]:
    """From the values that the chart keeps, which serves every kind of chart alike."""

    def values(element: Any, *names: str) -> list[str]:
        return [value.text or "" for name in names for value in element.iterfind(f"{{*}}{name}//{{*}}v")]

    space = chart.element
    yield blocks.paragraph("".join(text.text or "" for text in space.iterfind("{*}chart/{*}title//{*}t")))
    series = list(space.iterfind(".//{*}ser"))
    header = [["Series", *values(first, "cat", "xVal")] for first in series[:1]]
    rows = [[" ".join(values(one, "tx")), *values(one, "val", "yVal")] for one in series]
    yield blocks.table((cells, 0) for cells in header + rows)
