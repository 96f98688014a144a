"""The fields at the top of a Markdown file, and a look for access that is stated there but not as it should be."""

import re
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

import yaml
from frontmatter.default_handlers import BaseHandler

from shortlist.reading.rows.records import as_written
from shortlist.reading.statements import AccessFields, keeping_repeats, unclear
from shortlist.values.errors import BadInputError

# These only divide the text. The package's own loaders would hide a repeated key, and read `no` as false.
_YAML = BaseHandler(re.compile(r"^(?:---|\.\.\.)[ \t]*$", re.MULTILINE))
_TOML = BaseHandler(re.compile(r"^\+\+\+[ \t]*$", re.MULTILINE))
_BEFORE_THE_TEXT = re.compile(r"[\s\ufeff]*")
_FENCE = re.compile(r"\s*[-+—–;=.]{2,}\w{0,4}\s*|\s*[—{}]\s*")
_CODE_FENCE = re.compile(r"\s*(```|~~~)")
_FIRST_WORD = re.compile(r"^[^\w\n]*+([\w-]+)", re.MULTILINE)
# A name that opens a line, or an entry of a JSON object, and has a value after it.
_KEY = re.compile(r"""(?:^[^\w\n#]*+|[{,] *+["'])(\w[\w. -]{0,60}+)["'*`]{0,3}[ \t]*+[:=：\[]""", re.MULTILINE)
# YAML reads what follows as a comment, a tag or an anchor, and the value as empty.
_KEY_BEFORE_A_SIGN = re.compile(r"([\w-]++)[\"']?[ \t]*+:[ \t]*+[#!&]")
_COMMENT = re.compile(r"<!--(.*?)(?:-->|\Z)", re.DOTALL)
_SCRIPT = re.compile(r"<script\b.*?(?:</script>|\Z)", re.DOTALL | re.IGNORECASE)
_META_NAME = re.compile(r"""<meta\b[^<>]*?\b(?:name|property)\s*=\s*(["'][^"'<>]*|[\w.:-]+)""", re.IGNORECASE)
_YAML_NULLS = ("~", "null", "Null", "NULL")
_TOP_LINES = 200


class _Loader(yaml.BaseLoader):
    """Leaves all but plain numbers as text, so `no` and `3.10` stay as written. A null is empty."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        return keeping_repeats([(str(key), value) for key, value in self.construct_pairs(node, deep=True)])

    def construct_scalar(self, node: yaml.ScalarNode) -> Any:
        text = super().construct_scalar(node)
        if node.style:
            return text
        return "" if text in _YAML_NULLS else as_written(text)


def split_front_matter(text: str, access: AccessFields) -> tuple[dict[str, Any], str]:
    """The fields, and the text with empty lines in their place. What does not parse is text between two rules."""
    opened = _BEFORE_THE_TEXT.sub("", text, count=1)
    handler = next((handler for handler in (_YAML, _TOML) if handler.detect(opened)), None)
    try:
        block, body = handler.split(opened) if handler else ("", text)
    except ValueError:  # It is never closed.
        block, body = "", text
    if not block.strip():
        return {}, text
    fields = None
    with suppress(yaml.YAMLError, tomllib.TOMLDecodeError, RecursionError):
        fields = tomllib.loads(block) if handler is _TOML else yaml.load(block, _Loader)
    if not isinstance(fields, dict):
        _refuse_any([*access.mentions(block), *filter(access.is_access, _FIRST_WORD.findall(block))], text)
        if access.has_named_columns:
            raise BadInputError("its front matter cannot be read, so neither can its tenant or principals", 1)
        return {}, text
    stated = [(key, value) for key, value in _entries(fields) if access.is_access(key)]
    # A slip of the pen can leave a key inside another's value.
    if len(written := _access_keys(block, access)) > len(stated):
        _refuse_any(written, text)
    empty = {key for key, value in stated if not value}
    _refuse_any(filter(empty.__contains__, _KEY_BEFORE_A_SIGN.findall(block)), text)
    return fields, "\n" * (text.count("\n") - body.count("\n")) + body


def refuse_stray_access(text: str, access: AccessFields) -> None:
    """In the opening lines, beside what is left of a fence, in a comment, or in a `meta` element."""
    lines = list(_outside_code(_SCRIPT.sub("", text).lstrip()))
    top = groupby(lines[:_TOP_LINES], lambda line: not line.strip())
    paragraphs = [list(group) for is_blank, group in top if not is_blank]
    for paragraph in _like_front_matter(paragraphs):
        _refuse_any(_access_keys("\n".join(paragraph), access), text)
    for comment in _COMMENT.findall("\n".join(lines)):
        _refuse_any(access.mentions(comment), text)
    _refuse_any(filter(access.is_suspect, (name.strip("\"'") for name in _META_NAME.findall(text))), text)


def _like_front_matter(paragraphs: Sequence[list[str]]) -> Iterator[list[str]]:
    """The paragraphs that open a text, and those that have a fence in them."""
    fences = [sum(bool(_FENCE.fullmatch(line)) for line in paragraph) for paragraph in paragraphs]
    # Front matter may have empty lines in it, so a lone fence at the top reaches to the next.
    is_open = fences[:1] == [1]
    is_under_title = False
    for position, paragraph in enumerate(paragraphs):
        if position == 0 or is_open or is_under_title or fences[position]:
            yield paragraph
        is_open = is_open and not (position and fences[position])
        is_under_title = position == 0 and paragraph[-1].startswith("#") and not _is_indented_code(paragraphs[1:2])


def _is_indented_code(paragraphs: Sequence[list[str]]) -> bool:
    return any(paragraph[0].startswith(("    ", "\t")) for paragraph in paragraphs)


def _outside_code(text: str) -> Iterator[str]:
    is_code = False
    for line in text.split("\n"):
        is_code ^= bool(_CODE_FENCE.match(line))
        yield "" if is_code else line


def _access_keys(text: str, access: AccessFields) -> list[str]:
    return [key.strip() for key in _KEY.findall(text) if access.is_access(key) or access.is_access(key.split(".")[-1])]


def _refuse_any(names: Iterable[str], text: str) -> None:
    for name in names:
        raise unclear(name, text.count("\n", 0, max(text.find(name), 0)) + 1)


def _entries(value: Any) -> Iterator[tuple[str, Any]]:
    """At any depth."""
    if isinstance(value, dict):
        yield from value.items()
        yield from _entries(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from _entries(item)
