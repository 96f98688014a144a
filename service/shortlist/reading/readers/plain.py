"""Reads plain text and Jupyter notebooks."""

import json
import re
from collections.abc import Iterator
from typing import Any

from shortlist.reading.readers import blocks
from shortlist.reading.readers.blocks import Block, Content
from shortlist.reading.readers.markdown import read_markdown
from shortlist.values.errors import BadInputError

_TERMINAL_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# What stands in for a picture or a widget.
_PLACEHOLDER = re.compile(r"<[^\n]*>\s*")


def read_text(text: str) -> Content:
    found: list[Block] = []
    lines: list[str] = []
    for number, line in enumerate([*text.split("\n"), ""], 1):
        if line.strip():
            lines.append(line.rstrip())
        elif lines:
            found.append(blocks.paragraph("\n".join(lines).lstrip(), number - len(lines)))
            lines = []
    return Content(found)


def read_notebook(text: str) -> Content:
    """Its cells and their text output. A block's anchor is its heading's, and it has no lines."""
    try:
        notebook = json.loads(text)
        fields = dict(notebook.get("metadata", {}))
        language = fields.get("language_info", {}).get("name", "")
        found = [block for cell in notebook["cells"] for block in _cell(cell, language if language.isalnum() else "")]
    except json.JSONDecodeError as error:
        raise BadInputError(f"not valid JSON: {error.msg}", error.lineno) from None
    except KeyError, TypeError, AttributeError, ValueError, RecursionError:
        raise BadInputError("it is not a notebook of format 4") from None
    return Content(blocks.on_page(found, 0), fields=fields)


def _cell(cell: dict[str, Any], language: str) -> Iterator[Block]:
    source = "".join(cell["source"])
    if cell["cell_type"] == "raw" or source.startswith("---"):
        yield from read_text(source).blocks
    elif cell["cell_type"] != "code":
        yield from read_markdown(source).blocks
    elif source.strip():
        yield blocks.code(source, language)
    for output in cell.get("outputs", ()):
        shown = _TERMINAL_COLOUR.sub("", "".join(output.get("text") or output.get("data", {}).get("text/plain", "")))
        if shown.strip() and output.get("name") != "stderr" and not _PLACEHOLDER.fullmatch(shown):
            yield blocks.code("\n".join(line.rpartition("\r")[2] for line in shown.replace("\r\n", "\n").split("\n")))
