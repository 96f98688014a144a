"""The fields at the top of a Markdown file, and a look for access that is stated there but not as it should be."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby, islice
from typing import Any

import yaml

from shortlist.ingest.statements import AccessFields, keeping_repeats, unclear

_FRONT_MATTER = re.compile(
    r"\A[\s\ufeff]*+(?:---[ \t]*\n(?P<yaml>.*?)\n(?:---|\.\.\.)|\+\+\+[ \t]*\n(?P<toml>.*?)\n\+\+\+)[ \t]*(?:\n|\Z)",
    re.DOTALL,
)
_FENCE = re.compile(r"\s*[-+—–;=.]{2,}\w{0,4}\s*|\s*[—{}]\s*")
_CODE_FENCE = re.compile(r"\s*(```|~~~)")
_FIRST_WORD = re.compile(r"^[^\w\n]*([\w-]+)", re.MULTILINE)
_COMMENT = re.compile(r"<!--(.*?)(?:-->|\Z)", re.DOTALL)
_META_NAME = re.compile(r"""<meta\b[^<>]*?\b(?:name|property)\s*=\s*["']?([\w-]+)""", re.IGNORECASE)
_TOP_LINES = 200


class _Loader(yaml.BaseLoader):
    """Leaves every value as text, so `no` and `3.10` stay as written."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        return keeping_repeats([(str(key), value) for key, value in self.construct_pairs(node, deep=True)])


def split_front_matter(text: str, access: AccessFields) -> tuple[dict[str, Any], str]:
    """The fields, and the text with empty lines in their place. What does not parse is text between two rules."""
    front = _FRONT_MATTER.match(text)
    if not front:
        return {}, text
    block, fields = front["yaml"] or front["toml"] or "", None
    with suppress(yaml.YAMLError, tomllib.TOMLDecodeError, RecursionError):
        fields = tomllib.loads(block) if front["toml"] else yaml.load(block, _Loader)
    # A slip of the pen can leave a key inside another's value, or the whole block unreadable.
    keys = list(filter(access.is_access, _keys(fields)))
    for mentioned in (access.mentions(block), list(filter(access.is_access, _FIRST_WORD.findall(block)))):
        if len(mentioned) > len(keys):
            raise unclear(mentioned[0], text.count("\n", 0, text.index(mentioned[0])) + 1)
    if not isinstance(fields, dict):
        return {}, text
    return fields, "\n" * front[0].count("\n") + text[front.end() :]


def refuse_stray_access(text: str, access: AccessFields) -> None:
    """In the opening lines, beside what is left of a fence, in a comment, or in a `meta` element."""
    lines = list(_outside_code(text))
    paragraphs = [list(group) for is_blank, group in groupby(lines, lambda line: not line.strip()) if not is_blank]
    fences = [at for at, paragraph in enumerate(paragraphs) if any(map(_FENCE.fullmatch, paragraph))]
    # Front matter may have empty lines in it, so one that opens the text runs to its next fence.
    opening = 1 if fences[:1] != [0] else next(iter(fences[1:]), len(paragraphs))
    is_closed_at_once = bool(paragraphs) and sum(bool(_FENCE.fullmatch(line)) for line in paragraphs[0]) > 1
    suspects = [*paragraphs[: 1 if is_closed_at_once else opening], *(paragraphs[at] for at in fences)]
    mentioned = [name for paragraph in suspects for name in access.mentions("\n".join(paragraph))]
    mentioned += [name for comment in _COMMENT.findall("\n".join(lines)) for name in access.mentions(comment)]
    mentioned += filter(access.is_access, _META_NAME.findall(text))
    if mentioned:
        raise unclear(mentioned[0], text.count("\n", 0, text.index(mentioned[0])) + 1)


def _outside_code(text: str) -> Iterator[str]:
    is_code = False
    for line in islice(text.lstrip().split("\n", _TOP_LINES), _TOP_LINES):
        is_code ^= bool(_CODE_FENCE.match(line))
        yield "" if is_code else line


def _keys(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _keys(inner)
