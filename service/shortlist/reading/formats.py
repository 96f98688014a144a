"""Which reader takes which kind of file. Each is imported only when a file needs it."""

from dataclasses import dataclass
from os.path import splitext
from pathlib import Path

# Raise it when any file would give other passages than before. A mirror then sends every file again.
READER_VERSION = 1


@dataclass(frozen=True, slots=True)
class Format:
    """A document has a `reader`, as `module:name`. The other formats hold rows."""

    name: str
    reader: str = ""
    is_text: bool = True


def _text(name: str, reader: str) -> Format:
    return Format(name, f"{__package__}.readers.{reader}")


def _binary(name: str, reader: str) -> Format:
    return Format(name, f"{__package__}.readers.{reader}", is_text=False)


_BY_SUFFIXES = {
    ".jsonl .ndjson": Format("jsonl"),
    ".json": Format("json"),
    ".csv .tsv": Format("table"),
    ".md .markdown": _text("markdown", "markdown:read_markdown"),
    ".mdx": _text("markdown", "markdown:read_mdx"),
    ".txt .text": _text("text", "plain:read_text"),
    ".html .htm .xhtml": _text("html", "html:read_html"),
    ".rst": _text("rst", "rst:read_rst"),
    ".ipynb": _text("notebook", "plain:read_notebook"),
    ".pdf": _binary("pdf", "pdf:read_pdf"),
    ".docx .doc .odt .rtf .epub .ppt .odp": _binary("office", "office:read_office"),
    ".pptx": _binary("slides", "slides:read_slides"),
    ".xlsx .xlsm .xls .ods": _binary("workbook", "sheets:read_workbook"),
}
FORMATS = {suffix: format_ for suffixes, format_ in _BY_SUFFIXES.items() for suffix in suffixes.split()}


def suffix_of(name: str) -> str:
    return splitext(name)[1].lower()  # noqa: PTH122  (pathlib takes ten times as long)


def format_of(name: str) -> Format | None:
    return FORMATS.get(suffix_of(name))


def is_export(path: Path) -> bool:
    """By its first bytes, in UTF-8 or UTF-16."""
    with path.open("rb") as file:
        start = file.read(400)
    return start.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n{").startswith(b'"shortlist_export"')
