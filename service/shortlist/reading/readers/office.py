"""Reads word processors' files and EPUB, and the older kinds of presentation."""

from dataclasses import replace
from pathlib import Path

import anydoc

from shortlist.reading.errors import NEEDS_PASSWORD
from shortlist.reading.readers import blocks
from shortlist.reading.readers.blocks import Content
from shortlist.reading.readers.hidden import without_hidden_text
from shortlist.reading.readers.markdown import read_plain_markdown
from shortlist.values.errors import BadInputError


def read_office(path: Path) -> Content:
    """These have no fixed pages, and no anchors that a link could name."""
    data = without_hidden_text(path)
    try:
        # Its other choice of OCR would send the file to a hosted service.
        markdown = anydoc.to_markdown_bytes(
            data, anydoc.format_from_bytes(data) or anydoc.format_from_path(path), ocr="reject"
        )
    except anydoc.EncryptedError:
        raise BadInputError(NEEDS_PASSWORD) from None
    except anydoc.ResourceLimitError as error:
        raise BadInputError(f"it is too large or too deeply nested to read safely ({error.limit})") from None
    except anydoc.ConvertError as error:
        raise BadInputError(f"it is damaged, or is not a {path.suffix} file ({type(error).__name__})") from None
    return Content([replace(block, anchor="") for block in blocks.on_page(read_plain_markdown(markdown).blocks, 0)])
