"""Reads reStructuredText, Sphinx's included. It registers directives for good, so it has a process to itself."""

import re
from collections.abc import Sequence
from typing import Any

from docutils import nodes
from docutils.core import publish_parts
from docutils.parsers.rst import Directive, directives, roles
from docutils.parsers.rst.languages import en
from docutils.statemachine import StringList
from docutils.writers import html5_polyglot

from shortlist.reading.readers import html_markup
from shortlist.reading.readers.blocks import Content
from shortlist.reading.readers.html import read_markup

_SETTINGS = {
    "_disable_config": True,
    "file_insertion_enabled": False,
    "raw_enabled": False,
    "report_level": 2,
    "warning_stream": False,
    "halt_level": 5,
    "doctitle_xform": False,
    "initial_header_level": 1,
    "syntax_highlight": "none",
    "math_output": "latex",
    "embed_stylesheet": False,
    "line_length_limit": 2**31,
}
_DIRECTIVE = re.compile(r"\.\. +([\w:.+-]{1,60}?) ?::")
_ROLE = re.compile(r":([\w:.+-]{1,60}):`")
_READS_A_FILE = re.compile(r"\.\. +(include|raw)::|:(file|url):")
_OPTION = re.compile(r":[\w-]+:( .*)?")
_CODE_DIRECTIVES = ("code", "code-block", "sourcecode", "doctest", "testcode", "testoutput")
_UNSEEN_DIRECTIVES = ("toctree", "index", "highlight", "currentmodule", "literalinclude", "contents", "testsetup")


def read_rst(text: str) -> Content:
    for name in set(map(str.lower, _DIRECTIVE.findall(text))):
        if name not in en.directives or name in ("class", *_CODE_DIRECTIVES, *_UNSEEN_DIRECTIVES):
            directives.register_directive(name, _AnyDirective)
    for name in set(map(str.lower, _ROLE.findall(text))) - en.roles.keys():
        roles.register_local_role(name, _any_role)
    writer = html5_polyglot.Writer()
    writer.translator_class = _Translator
    return read_markup("<body>" + publish_parts(text, writer=writer, settings_overrides=_SETTINGS)["html_body"])


class _AnyDirective(Directive):
    """One that docutils does not know, and would drop with all that it holds."""

    has_content = True

    def run(self) -> list[nodes.Node]:
        if self.name in _UNSEEN_DIRECTIVES:
            return []
        argument = self.block_text.partition("::")[2].partition("\n")[0].strip()
        start = int(bool(argument))
        while start < len(self.content) and _OPTION.fullmatch(self.content[start]):
            start += 1
        body: StringList = self.content[start:]
        if self.name in _CODE_DIRECTIVES:
            block = nodes.literal_block("", "\n".join(body), classes=[f"language-{argument}"])
            block.line = self.content_offset + start + 1
            return [block]
        container = nodes.container()
        self.state.nested_parse(self.content[: bool(argument)] + body, self.content_offset, container)
        return [container]


def _any_role(
    _: str, raw: str, text: str, *__: Any, **___: Any
) -> tuple[Sequence[nodes.reference], Sequence[nodes.reference]]:
    label = nodes.unescape(text).partition(" <")[0].lstrip("~!")
    return [nodes.reference(raw, label, refuri="#")], []


class _Translator(html5_polyglot.HTMLTranslator):
    def visit_system_message(self, node: nodes.system_message) -> None:
        """What does not parse is kept as it is written, without the complaint."""
        for source in node.findall(nodes.literal_block):
            if not _READS_A_FILE.search(source.astext()):
                self.body.append(f"<pre>{self.encode(source.astext())}</pre>")
        raise nodes.SkipNode

    def visit_section(self, node: nodes.section) -> None:
        if "system-messages" in node["classes"]:
            raise nodes.SkipNode
        super().visit_section(node)

    def starttag(self, node: nodes.Element, tagname: str, *arguments: Any, **attributes: Any) -> str:
        if node.line:
            attributes[html_markup.LINE] = node.line
        return super().starttag(node, tagname, *arguments, **attributes)
