"""Lays hits out as numbered passages for a prompt."""

from collections.abc import Sequence

from shortlist.text.tokens import LETTERS_PER_TOKEN, clip_to_tokens, estimate_tokens
from shortlist.values.documents import Document
from shortlist.values.results import Citation, Context
from shortlist.values.steps import SLOW, Steps

_BETWEEN = "\n\n"
_CUT_MARK = "…"
_QUICK_CHARACTERS = 100_000


def build_context(documents: Sequence[Document], budget: int) -> Steps[Context]:
    blocks: list[str] = []
    citations: list[Citation] = []
    left = budget
    for document in documents:
        yield SLOW if len(document.text) > _QUICK_CHARACTERS else None
        block = _block(len(blocks) + 1, document, budget)
        size = estimate_tokens(_BETWEEN + block if blocks else block)
        if size > left and blocks:
            continue
        citations.append(Citation(len(blocks) + 1, document, truncated=size > left))
        blocks.append(block if size <= left else clip_to_tokens(block, left - 1) + _CUT_MARK)
        left -= size
    text = _BETWEEN.join(blocks)
    return Context(text, citations, estimate_tokens(text))


def _block(number: int, document: Document, budget: int) -> str:
    """Every line of the text is quoted, so a document cannot pass itself off as another numbered passage."""
    heading = " ".join(f"[{number}] {document.title}".split())
    lines = document.text.strip()[: budget * LETTERS_PER_TOKEN].splitlines()
    return "\n".join([heading, *(f"> {line}" for line in lines)])
