"""Lays hits out as numbered passages for a prompt, with as much of what surrounds them as fits."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, takewhile

from shortlist.text.tokens import LETTERS_PER_TOKEN, clip_to_tokens, estimate_tokens
from shortlist.values.checkpoints import QUICK_SIZE, checkpoint, checkpointed
from shortlist.values.documents import CELL_SEPARATOR, HEADING_SEPARATOR, Document, is_blank
from shortlist.values.locations import Place
from shortlist.values.results import Citation, Context, Hit

_BETWEEN = "\n\n"
_CUT_MARK = "…"
_LONGEST_SOURCE = 300

# By collection.
Places = Mapping[str, Mapping[Place, Document]]


def build_context(hits: Sequence[Hit], surroundings: Places, budget: int) -> Context:
    """Each passage is charged as if it stood alone, so joining them can only leave the text shorter."""
    chosen: list[Hit] = []
    left = budget
    for hit in hits:
        checkpoint(slow=len(hit.document.text) > QUICK_SIZE)
        block = _block(len(chosen) + 1, [hit.document], budget, hit.document)
        size = estimate_tokens(_BETWEEN + block if chosen else block)
        if size > left and not chosen:
            text = clip_to_tokens(block, left - 1) + _CUT_MARK
            citation = Citation(1, hit.collection, hit.document, truncated=True, passage_ids=[hit.document.id])
            return Context(text, [citation], estimate_tokens(text))
        if size <= left:
            chosen.append(hit)
            left -= size
    placed = _with_neighbors(chosen, surroundings, left)
    blocks, citations, shown = list[str](), list[Citation](), set[int]()
    for hit in checkpointed(chosen):
        # By identity, since the records of an attached index may share an id.
        if id(hit.document) in shown:
            continue
        run = _run_through(hit.document, placed[hit.collection])
        shown.update(map(id, run))
        blocks.append(_block(len(blocks) + 1, run, budget, hit.document))
        ids = [document.id for document in run]
        citations.append(Citation(len(blocks), hit.collection, hit.document, truncated=False, passage_ids=ids))
    text = _BETWEEN.join(blocks)
    return Context(text, citations, estimate_tokens(text))


def _with_neighbors(hits: Sequence[Hit], surroundings: Places, left: int) -> Places:
    """Outwards from each hit in turn, a step at a time. A side stops growing at the first passage that does not fit."""
    placed = defaultdict[str, dict[Place, Document]](dict)
    edges = []
    for hit in hits:
        if place := hit.document.place:
            placed[hit.collection].setdefault(place, hit.document)
            edges += [(hit.collection, place, step) for step in (1, -1)]
    while edges:
        growing, edges = edges, []
        for collection, edge, step in growing:
            neighbor = surroundings.get(collection, {}).get(place := edge.moved(step))
            if neighbor is None or place in placed[collection] or len(neighbor.text) > left * LETTERS_PER_TOKEN:
                continue
            checkpoint(slow=len(neighbor.text) > QUICK_SIZE)
            if (size := estimate_tokens("\n".join(["", ">", *_quoted(neighbor, None, left)]))) <= left:
                placed[collection][place] = neighbor
                left -= size
                edges.append((collection, place, step))
    return placed


def _run_through(hit: Document, placed: Mapping[Place, Document]) -> list[Document]:
    """The passages that adjoin the hit, and the hit, in order."""
    place = hit.place
    if place is None or placed[place] is not hit:
        return [hit]
    before, after = (takewhile(placed.__contains__, map(place.moved, count(step, step))) for step in (-1, 1))
    return [placed[near] for near in [*reversed(list(before)), place, *after]]


def _block(number: int, run: Sequence[Document], budget: int, hit: Document) -> str:
    """Every line of the text is quoted, so a document cannot pass itself off as another numbered passage."""
    source = f"({hit.source[:_LONGEST_SOURCE]})" if hit.source else ""
    lines = [" ".join(f"[{number}] {hit.title} {source}".split())]
    for previous, document in zip([None, *run], run, strict=False):
        lines += _quoted(document, previous, budget)
    return "\n".join(lines)


def _quoted(document: Document, previous: Document | None, budget: int) -> Iterator[str]:
    lines = document.text.strip()[: budget * LETTERS_PER_TOKEN].splitlines()
    goes_on = previous is not None and previous.section == document.section
    if previous and goes_on and lines and _repeats_a_header(lines[0], previous):
        del lines[0]
    elif previous:
        yield ">"
    if (page := document.location.page) and not (previous and previous.location.page == page):
        yield f"(page {page})"
    section = f"{document.section}{HEADING_SEPARATOR}".removeprefix(document.title + HEADING_SEPARATOR)
    if (
        document.position is not None
        and not goes_on
        and not is_blank(section := section.removesuffix(HEADING_SEPARATOR))
    ):
        yield " ".join(f"> # {section}".split())
    yield from (f"> {line}" for line in lines)


def _repeats_a_header(line: str, previous: Document) -> bool:
    """Each piece of a long table has the table's header."""
    return CELL_SEPARATOR in line and previous.text.rpartition("\n\n")[2].startswith(line + "\n")
