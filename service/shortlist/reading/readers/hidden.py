"""Finds what an office file holds but does not show, which the parsers would read like the rest."""

import io
import re
import zipfile
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from lxml import etree

_PARSER = etree.XMLParser(resolve_entities=False, no_network=True, huge_tree=True)
_OFF = ("0", "false", "off")
_HIDDEN_LINE = re.compile(rb"""<(?:\w+:)?(row|col) ([^>]*\bhidden=["'](?:1|true)["'][^>]*)>""")
_ATTRIBUTE = re.compile(rb"""(\w+)=["']([^"']*)""")
_HAS_FILTER = re.compile(rb"<(?:\w+:)?(?:filterColumn|tablePart)\b")
_LAST_COLUMN = 16_384
_RTF_TOKEN = re.compile(rb"\\[a-z]+-?\d* ?|\\.|[{}]|[^\\{}]+", re.DOTALL)


def without_hidden_text(path: Path) -> bytes:
    """A word processor's file, less its hidden text and its comments."""
    data = path.read_bytes()
    if data.startswith(b"{\\rtf"):
        return _rtf_as_shown(data)
    if not zipfile.is_zipfile(path):
        return data
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        styles = _hidden_word_styles(archive.read("word/styles.xml")) if "word/styles.xml" in names else set()
        changed = {}
        for name in names:
            if name.startswith("word/") and name.endswith(("document.xml", "notes.xml")):
                if styles or b"vanish" in archive.read(name):
                    changed[name] = _without(archive.read(name), "{*}r", lambda run: _is_hidden_run(run, styles))
            elif name == "content.xml":
                changed[name] = _without(archive.read(name), "{*}*", _is_hidden_in_open_document)
        if not changed:
            return data
        with zipfile.ZipFile(output := io.BytesIO(), "w") as copy:
            for name in names:
                copy.writestr(name, changed.get(name) or archive.read(name))
    return output.getvalue()


def hidden_rows_and_columns(path: Path) -> dict[str, tuple[set[int], set[int]]]:
    """By the name of each sheet of an Excel workbook, and from 0. Rows that are filtered or folded away are content."""
    if not zipfile.is_zipfile(path):
        return {}
    found = {}
    with zipfile.ZipFile(path) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            return {}
        relations = etree.fromstring(archive.read("xl/_rels/workbook.xml.rels"), _PARSER)
        parts = {relation.get("Id"): relation.get("Target", "") for relation in relations}
        for sheet in etree.fromstring(archive.read("xl/workbook.xml"), _PARSER).iter("{*}sheet"):
            part = PurePosixPath("/xl", parts[_attribute(sheet, "id")])
            found[sheet.get("name", "")] = _hidden_lines(archive.read(str(part).lstrip("/")))
    return found


def _hidden_lines(sheet: bytes) -> tuple[set[int], set[int]]:
    rows, columns = set[int](), set[int]()
    is_filtered = bool(_HAS_FILTER.search(sheet))
    for kind, written in _HIDDEN_LINE.findall(sheet) if b"hidden=" in sheet else ():
        attributes = dict(_ATTRIBUTE.findall(written))
        if attributes.get(b"outlineLevel", b"0") != b"0":
            continue
        if kind == b"col":
            columns.update(range(int(attributes[b"min"]) - 1, min(int(attributes[b"max"]), _LAST_COLUMN)))
        elif not is_filtered and b"r" in attributes:
            rows.add(int(attributes[b"r"]) - 1)
    return rows, columns


def _without(xml: bytes, tag: str, is_hidden: Callable[[etree._Element], bool]) -> bytes:
    root = etree.fromstring(xml, _PARSER)
    for element in list(filter(is_hidden, root.iter(tag))):
        element.tag = "hidden"
    etree.strip_elements(root, "hidden", with_tail=False)
    return etree.tostring(root)


def _hidden_word_styles(xml: bytes) -> set[str]:
    styles = etree.fromstring(xml, _PARSER).iter("{*}style") if b"vanish" in xml else ()
    return {_attribute(style, "styleId") for style in styles if _vanishes(style)}


def _is_hidden_run(run: etree._Element, styles: set[str]) -> bool:
    if run.find("{*}rPr/{*}vanish") is not None:
        return _vanishes(run)
    named = (run.find(path) for path in ("{*}rPr/{*}rStyle", "../{*}pPr/{*}pStyle"))
    return any(style is not None and _attribute(style, "val") in styles for style in named)


def _vanishes(element: etree._Element) -> bool:
    mark = element.find("{*}rPr/{*}vanish")
    return mark is not None and _attribute(mark, "val") not in _OFF


def _is_hidden_in_open_document(element: etree._Element) -> bool:
    name = etree.QName(element).localname
    return name in ("annotation", "hidden-text") or (name == "section" and _attribute(element, "display") == "none")


def _attribute(element: etree._Element, name: str) -> str:
    """In any namespace."""
    return next((str(value) for key, value in element.items() if key.endswith(f"}}{name}")), "")


def _rtf_as_shown(data: bytes) -> bytes:
    """`\\v` hides text until its group ends or it is switched off."""
    kept, is_hidden = [], [False]
    for token in _RTF_TOKEN.findall(data):
        word = token.rstrip()
        if token == b"{":
            is_hidden.append(is_hidden[-1])
        elif token == b"}":
            del is_hidden[max(len(is_hidden) - 1, 1) :]
        elif word in (b"\\v", b"\\v1", b"\\v0", b"\\plain"):
            is_hidden[-1] = word in (b"\\v", b"\\v1")
        elif is_hidden[-1]:
            continue
        kept.append(token)
    return b"".join(kept)
