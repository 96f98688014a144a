"""Parses HTML, and takes out all that is not the page's own visible content."""

import re

from selectolax.lexbor import LexborHTMLParser, LexborNode

from shortlist.ingest.stats import BadInputError

LINE = "data-source-line"

_STARTS_A_BLOCK = re.compile(r"<(?:p|h[1-6]|li|tr|pre|div|dt|dd)(?=[\s>])", re.IGNORECASE)
_NESTING = re.compile(r"<(/?)(?:div|span|blockquote|ul|ol|section|table|font|b|i)(?=[\s>])", re.IGNORECASE)
# The standard's parsing takes time by the square of the depth.
_MAX_DEPTH = 10_000
_UNSEEN = """
    script, style, template, noscript, svg, iframe, select, button, textarea, rp,
    [hidden]:not([role=tabpanel]), [aria-hidden=true]:not([role=tabpanel]), .sr-only, .visually-hidden,
    [style*="display:none" i], [style*="display: none" i],
    [style*="visibility:hidden" i], [style*="visibility: hidden" i]
"""
_FURNITURE = """
    nav, [role=navigation], [role=search], [role=contentinfo], #footer,
    footer:not(article footer, blockquote footer, figure footer, section footer),
    :is(div, ol, ul, p, span):is([class*=breadcrumb i], [id*=breadcrumb i]):not(:has(h1, h2, p, table)),
    a.headerlink, a.hash-link, .mw-editsection, .linenos, .MathJax_Preview, ix\\:header
"""


def parse(markup: str) -> LexborHTMLParser:
    _check_depth(markup)
    page = LexborHTMLParser(markup)
    for formula in reversed(page.css('math, script[type^="math/tex"]')):
        _show_once(formula)
    # Innermost first, so that no node is touched after its parent has gone.
    for node in reversed(list(dict.fromkeys(page.css(f"body :is({_UNSEEN}, {_FURNITURE})")))):
        node.decompose()
    return page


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
        if annotation != tex:
            annotation.decompose()
    text = tex.text() if tex else formula.attrs.get("alttext") or formula.text()
    wrapper = formula.parent
    is_wrapped = wrapper and "mathml" in (wrapper.attrs.get("class") or "") and len(wrapper.css("math")) == 1
    (wrapper if wrapper and is_wrapped else formula).replace_with(text.strip())
