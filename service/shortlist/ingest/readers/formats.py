"""Which reader takes which kind of file. Each is imported only when a file needs it."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Format:
    """A document has a `reader`, as `module:name`. The other formats hold rows."""

    name: str
    reader: str = ""
    is_text: bool = True
    is_sandboxed: bool = False


def _text(name: str, reader: str, *, is_sandboxed: bool = False) -> Format:
    return Format(name, f"{__package__}.{reader}", is_sandboxed=is_sandboxed)


def _binary(name: str, reader: str) -> Format:
    return Format(name, f"{__package__}.{reader}", is_text=False, is_sandboxed=True)


_BY_SUFFIXES = {
    ".jsonl .ndjson": Format("jsonl"),
    ".json": Format("json"),
    ".csv .tsv": Format("table"),
    ".md .markdown": _text("markdown", "markdown:read_markdown"),
    ".mdx": _text("markdown", "markdown:read_mdx"),
    ".txt .text": _text("text", "plain:read_text"),
    ".html .htm .xhtml": _text("html", "html:read_html"),
    ".rst": _text("rst", "rst:read_rst", is_sandboxed=True),
    ".ipynb": _text("notebook", "plain:read_notebook"),
    ".pdf": _binary("pdf", "pdf:read_pdf"),
    ".docx .doc .odt .rtf .epub .ppt .odp": _binary("office", "office:read_office"),
    ".pptx": _binary("slides", "slides:read_slides"),
    ".xlsx .xlsm .xls .ods": _binary("workbook", "sheets:read_workbook"),
}
FORMATS = {suffix: format_ for suffixes, format_ in _BY_SUFFIXES.items() for suffix in suffixes.split()}


def format_of(path: Path) -> Format | None:
    return FORMATS.get(path.suffix.lower())
