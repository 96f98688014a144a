"""Parses HTML, and takes out all that is not the page's own visible content."""

import re
from collections import defaultdict
from itertools import pairwise

from selectolax.lexbor import LexborHTMLParser, LexborNode

from shortlist.values.errors import BadInputError

LINE = "data-source-line"

_STARTS_A_BLOCK = re.compile(r"<(?:p|h[1-6]|li|tr|pre|div|dt|dd)(?=[\s>])", re.IGNORECASE)
_NESTING = re.compile(r"<(/?)(?:div|blockquote|ul|ol|section|table)(?=[\s>])", re.IGNORECASE)
# The standard's parsing takes time by the square of the depth.
_MAX_DEPTH = 2_000
# Left open, each of these would take all that follows with it.
_SWALLOWING = "script|style|title|textarea|iframe|template|noscript|select|svg|button|nav|footer|math|xmp|plaintext"
_SELF_CLOSED = re.compile(rf"<({_SWALLOWING}|div|span|a)(?=[\s/])([^<>]{{0,2000}})/>", re.IGNORECASE)
_SWALLOWING_TAG = re.compile(rf"<(/?)({_SWALLOWING})(?=[\s>])", re.IGNORECASE)
# What a click would show, as in a tab or an accordion, is content.
_UNSEEN = """
    script, style, template, noscript, svg, iframe, select, textarea, rp, .sr-only, .visually-hidden,
    button:not([aria-expanded], :is(h1, h2, h3, h4, h5, h6, summary, dt) button),
    :is([hidden]:not([hidden=until-found]), [aria-hidden=true]):not([role=tabpanel], [role=region], main, :has(main)),
    [style*="display:none" i], [style*="display: none" i],
    [style*="visibility:hidden" i], [style*="visibility: hidden" i]
"""
_FURNITURE = """
    nav, [role=navigation], [role=search], [role=contentinfo], #footer,
    footer:not(article footer, blockquote footer, figure footer, section footer),
    a.headerlink, a.hash-link, .mw-editsection, .linenos, .MathJax_Preview, ix\\:header
"""
_BREADCRUMBS = "body :is([class*=breadcrumb i], [id*=breadcrumb i]):not([class*=has-bread i], [class*=with-bread i])"
_LONGEST_BREADCRUMBS = 300
_EXPONENT = re.compile(r"[-−+]?\d+")


def parse(markup: str) -> LexborHTMLParser:
    _check_depth(markup)
    page = LexborHTMLParser(_closed(markup))
    for formula in reversed(page.css('math, script[type^="math/tex"]')):
        _show_once(formula)
    for trail in reversed(page.css(_BREADCRUMBS)):
        if len("".join(trail.text().split())) < _LONGEST_BREADCRUMBS and not trail.css_first("h1, h2, p"):
            trail.decompose()
    for raised in page.css("sup"):
        if _EXPONENT.fullmatch(raised.text(deep=False)):
            raised.insert_before("^")
    for struck in page.css("del, s, strike"):
        struck.insert_before("~~")
        struck.insert_after("~~")
    # Innermost first, so that no node is touched after its parent has gone.
    for node in reversed({node.mem_id: node for node in page.css(f"body :is({_UNSEEN}, {_FURNITURE})")}.values()):
        node.decompose()
    return page


def with_lone_tags_as_text(markup: str) -> str:
    """In prose, a `<script>` that is never closed is being talked about."""
    markup, unclosed = _closed(markup), defaultdict[str, list[int]](list)
    for tag in _SWALLOWING_TAG.finditer(markup):
        opened = unclosed[tag[2].lower()]
        if not tag[1]:
            opened.append(tag.start())
        elif opened:
            opened.pop()
    starts = sorted(start for opened in unclosed.values() for start in opened)
    return "&lt;".join(markup[start + 1 : end] for start, end in pairwise([-1, *starts, len(markup)]))


def _closed(markup: str) -> str:
    """XHTML and MDX may close any element with `/>`, which HTML ignores."""
    return _SELF_CLOSED.sub(r"<\1\2></\1>", markup)


def with_lines(markup: str, first: int = 1) -> str:
    """The parser keeps no lines, so each block's is written into its tag."""
    return "\n".join(
        _STARTS_A_BLOCK.sub(rf'\g<0> {LINE}="{number}"', line) if "<" in line else line
        for number, line in enumerate(markup.split("\n"), first)
    )


def _check_depth(markup: str) -> None:
    depth = 0
    for closing in _NESTING.findall(markup):
        depth = max(depth - 1, 0) if closing else depth + 1
        if depth > _MAX_DEPTH:
            raise BadInputError(f"its elements are nested over {_MAX_DEPTH:,} deep")


def _show_once(formula: LexborNode) -> None:
    """A formula may come as MathML, as TeX and as a picture or styled text, some of them hidden. TeX reads best."""
    tex = formula.css_first('annotation[encoding*="tex"]')
    for annotation in formula.css("annotation"):
        if tex is None or annotation.mem_id != tex.mem_id:
            annotation.decompose()
    text = tex.text() if tex else formula.attrs.get("alttext") or formula.text()
    wrapper = formula.parent
    is_alone = not any(near and near.is_element_node for near in (formula.prev, formula.next))
    is_wrapped = wrapper and is_alone and "mathml" in (wrapper.attrs.get("class") or "")
    (wrapper if wrapper and is_wrapped else formula).replace_with(text.strip())
