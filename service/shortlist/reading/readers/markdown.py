"""Reads Markdown and MDX, with the extensions that documentation sites and note-taking apps add to it."""

import html
import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Literal

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, html_block
from markdown_it.rules_core import StateCore
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from mdit_py_plugins.admon import admon_plugin
from mdit_py_plugins.footnote import footnote_plugin

from shortlist.reading.readers import html_markup
from shortlist.reading.readers.blocks import Content
from shortlist.reading.readers.html import read_markup
from shortlist.values.errors import BadInputError

_MDX_IMPORT = re.compile(r"""^import [^\n]{1,200} from ["'](?:@theme|@site|@docusaurus|@astrojs)/""", re.MULTILINE)
_MDX_STATEMENT = re.compile(
    r"""import (?:[\w\s{},*]{1,2000}\sfrom )?["'][^"'\n]+["'];?$|export (?:const|default|function|let) """, re.MULTILINE
)
_RAW_IN_MDX = re.compile(r"<(?:!--|script|style|pre|table)")
_COMMENT_BLOCK = re.compile(
    r"(?:%%(?:(?!%%).){0,20000}+%%|\{/\*(?:(?!\*/|\{/\*).){0,20000}+\*/\})[ \t]*(?=\n|\Z)", re.DOTALL
)
_CODE_SPAN = r"(?P<code>(?<!`)(?P<ticks>`{1,3})(?!`).{1,500}?(?P=ticks))"
# After `<`, one letter is more often a variable than a tag, unless it has attributes that only a tag would have.
_TAG = r"""<(?:/[a-zA-Z]|[a-zA-Z]{2}[\w-]*+(?:\s[\w\s=:./-]{0,200}+)?/?>
    |[a-zA-Z][\w-]*+\s[^<>$]{0,200}?(?:=\s*["']|(?i:hidden|style\s*=)))"""
# Prices and shell variables have dollar signs too, so a formula holds no code, link, comment, tag, embed or heading.
_NOT_TEX = rf"""(?x: \]\( | <!-- | %% | {_TAG} | !\[\[ | \{{\{{[<%] | \{{! | \n[ \t]*+(?:\n|\#{{1,6}}[ ]) )"""
_TEX = rf"(?:(?!{_NOT_TEX})[^$`]){{1,2000}}+"
_FORMULA = re.compile(rf"\$\${_TEX}\$\$|\$(?!\s){_TEX}(?<!\s)\$(?![a-zA-Z0-9{{(])")
_FORMULA_BLOCK = re.compile(rf"\$\${_TEX}\$\$[ \t]*+(?:\([\w.:-]{{1,40}}\)[ \t]*+)?(?=\n|\Z)")
_SITE_SYNTAX = re.compile(
    rf"""{_CODE_SPAN}
    | (?P<formula>{_FORMULA.pattern})
    | ^[ \t]*+(?::{{3,}}+|/{{3,}}+)[ \t]*+(?P<box>[\w-]*+)[ \t|\[]*+(?P<box_title>[^\n\]]{{0,200}}+)\]?$  # ::: note
    | ^\[!(?P<alert>\w+)\][+-]?                         # > [!NOTE]
    | !\[\[[^\]\n]{{1,300}}\]\]                         # an embedded file
    | \[\[(?:[^\]|\n]{{1,300}}\|)?(?P<link>[^\W\d][^\]|\n]{{0,300}})\]\]  # [[note|label]]
    | (?<!\S)%%.{{1,2000}}?%%(?![\w'"])                 # a comment in a note
    | \{{\*[ ][^\n]{{1,500}}?[ ]\*\}} | \{{![^\n]{{1,500}}?!\}}     # an include
    | \{{\{{[<%][^\n]{{1,500}}?[>%]\}}\}}               # a shortcode
    | \{{:[ .\#][^}}\n]{{0,200}}\}} | (?<=\))\{{[ ]?(?:[.\#]|\w+=)[^}}\n]{{0,200}}\}}  # attributes
    """,
    re.VERBOSE | re.MULTILINE | re.DOTALL,
)
_JSX = re.compile(
    rf"""{_CODE_SPAN}
    | \{{/\*.{{0,2000}}?\*/\}}
    | </?[A-Z][\w.]*+ (?P<props>
        (?: [^<>{{"'] | "[^"]{{0,500}}+" | '[^']{{0,500}}+'
          | \{{ (?:[^{{}}] | \{{[^{{}}]{{0,500}}+\}}){{0,2000}}+ \}}  # an expression, which may hold an object
        ){{0,500}}+
      )>
    """,
    re.VERBOSE | re.DOTALL,
)
_JSX_LABEL = re.compile(r"""\b(?:label|title)=["']([^"']*)""")
_OWN_ANCHOR = re.compile(r"\{ ?(?:/\* ?)?#([\w:.-]{1,200}) ?(?:\*/ ?)?\}\s*$")
_TAG_NAME = re.compile(r"</?([a-zA-Z][\w-]*)")
_VOID_TAGS = ("br", "img", "hr", "wbr", "input", "source", "li", "p")
_LINED_TOKENS = ("paragraph_open", "heading_open", "list_item_open", "tr_open")
_DEEPEST_NESTING = 40

_Dialect = Literal["plain", "site", "mdx"]


def read_markdown(text: str) -> Content:
    return _read(text, "mdx" if _MDX_IMPORT.search(text) else "site")


def read_mdx(text: str) -> Content:
    return _read(text, "mdx")


def read_plain_markdown(text: str) -> Content:
    """For what a converter wrote, in which nothing is a site's own syntax."""
    return _read(text, "plain")


def _read(text: str, dialect: _Dialect) -> Content:
    return read_markup("<body>" + html_markup.with_lone_tags_as_text(_parser(dialect).render(text)))


@cache
def _parser(dialect: _Dialect) -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"maxNesting": _DEEPEST_NESTING}).enable(["table", "strikethrough"])
    parser.use(footnote_plugin, inline=False, move_to_end=False)
    parser.inline.ruler.before("escape", "formula", _formula)
    parser.block.ruler.before("fence", "formula", _formula_block, {"alt": ["paragraph"]})
    if dialect == "mdx":
        parser.disable("code")
        parser.block.ruler.at("html_block", _html_block_in_mdx, {"alt": ["paragraph", "reference", "blockquote"]})
        parser.core.ruler.before("inline", "jsx", _remove_jsx)
    if dialect != "plain":
        parser.use(admon_plugin)
        parser.block.ruler.before("fence", "comment", _comment_block, {"alt": ["paragraph"]})
        parser.core.ruler.before("inline", "site_syntax", _remove_site_syntax)
    parser.core.ruler.push("places", _mark_places)
    # Addresses are never shown, so none need be checked or encoded.
    parser.validateLink = lambda url: True  # type: ignore[method-assign]
    parser.normalizeLink = lambda url: url  # type: ignore[method-assign]
    for kind in ("fence", "code_block"):
        parser.add_render_rule(kind, _render_code)
    parser.add_render_rule("footnote_reference_open", lambda _, tokens, at, *__: f"<div>[{_label(tokens[at])}]")
    parser.add_render_rule("footnote_reference_close", lambda *_: "</div>")
    parser.add_render_rule("footnote_ref", lambda _, tokens, at, *__: f"[{_label(tokens[at])}]")
    return parser


def _html_block_in_mdx(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """In MDX, most elements hold Markdown from their first line on."""
    is_raw = _RAW_IN_MDX.match(state.src, state.bMarks[start] + state.tShift[start])
    return bool(is_raw) and html_block(state, start, end, silent)


def _comment_block(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """A comment that may have empty lines in it."""
    comment = _COMMENT_BLOCK.match(state.src, state.bMarks[start] + state.tShift[start])
    if comment and not silent:
        state.line = min(start + comment[0].count("\n") + 1, end)
    return bool(comment)


def _formula_block(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """One paragraph, though a line of it may look like a list's item or a heading's underline."""
    formula = _FORMULA_BLOCK.match(state.src, state.bMarks[start] + state.tShift[start])
    if formula and not silent:
        state.line = min(start + formula[0].count("\n") + 1, end)
        state.push("paragraph_open", "p", 1).map = [start, state.line]
        inline = state.push("inline", "", 0)
        inline.content, inline.children = state.getLines(start, state.line, state.blkIndent, False).strip(), []
        state.push("paragraph_close", "p", -1)
    return bool(formula)


def _formula(state: StateInline, silent: bool) -> bool:
    """Kept as it is written, since its underscores and backslashes are not Markdown's."""
    if formula := _FORMULA.match(state.src, state.pos, state.posMax):
        state.pending += "" if silent else formula[0]
        state.pos = formula.end()
    return bool(formula)


def _remove_jsx(state: StateCore) -> None:
    def visible(found: re.Match[str]) -> str:
        return found["code"] or " ".join(_JSX_LABEL.findall(found["props"] or ""))

    for token in state.tokens:
        if token.type == "inline":
            token.content = "" if _MDX_STATEMENT.match(token.content) else _JSX.sub(visible, token.content)


def _remove_site_syntax(state: StateCore) -> None:
    def visible(found: re.Match[str]) -> str:
        label = found["box_title"] or (found["box"] or found["alert"] or "").capitalize()
        return found["code"] or found["formula"] or found["link"] or (label and f"{label.rstrip(':：')}:")

    for opening, token in zip(state.tokens, state.tokens[1:], strict=False):
        if opening.type == "heading_open" and (own := _OWN_ANCHOR.search(token.content[-300:])):
            opening.attrSet("id", own[1])
            token.content = token.content.removesuffix(own[0])
        if token.type == "inline":
            token.content = _SITE_SYNTAX.sub(visible, token.content)


def _mark_places(state: StateCore) -> None:
    slugs: Counter[str] = Counter()
    for at, token in enumerate(state.tokens):
        if token.level >= _DEEPEST_NESTING - 1:
            # The parser would drop all that follows.
            raise BadInputError("its lists or quotations are nested too deeply", token.map[0] + 1 if token.map else 0)
        if token.map and token.type in _LINED_TOKENS:
            token.attrSet(html_markup.LINE, token.map[0] + 1)
        elif token.map and token.type == "html_block":
            token.content = html_markup.with_lines(token.content, token.map[0] + 1)
        elif token.children:
            _show_lone_tags(token.children)
        if token.type == "heading_open" and not token.attrGet("id"):
            token.attrSet("id", _slug(state.tokens[at + 1], slugs))


def _show_lone_tags(children: Sequence[Token]) -> None:
    """`<your-key>` and `List<String>` are meant as text."""
    tags = [
        (token, found[1].lower())
        for token in children
        if token.type == "html_inline" and (found := _TAG_NAME.match(token.content))
    ]
    closed = {name for token, name in tags if token.content.startswith("</")}
    for token, name in tags:
        is_html = name in closed or name in _VOID_TAGS or token.content.endswith("/>") or "=" in token.content
        if not is_html:
            token.type = "text"


def _slug(heading: Token, used: Counter[str]) -> str:
    """As GitHub makes it."""
    text = "".join(child.content for child in heading.children or () if child.type in ("text", "code_inline"))
    slug = re.sub(r"[^\w\- ]", "", text.strip().lower()).replace(" ", "-")
    used[slug] += 1
    return slug if used[slug] == 1 else f"{slug}-{used[slug] - 1}"


def _render_code(_: object, tokens: Sequence[Token], at: int, *__: object) -> str:
    token = tokens[at]
    line = token.map[0] + 1 + (token.type == "fence") if token.map else 0
    language = html.escape("".join(token.info.split()[:1]))
    return (
        f'<pre {html_markup.LINE}="{line}"><code class="language-{language}">{html.escape(token.content)}</code></pre>'
    )


def _label(footnote: Token) -> str:
    return html.escape(footnote.meta["label"])
