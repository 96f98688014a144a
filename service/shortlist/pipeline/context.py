"""Lays hits out as numbered passages for a prompt, with as much of what surrounds them as fits."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count, takewhile

from shortlist.text.tokens import LETTERS_PER_TOKEN, clip_to_tokens, estimate_tokens
from shortlist.values.documents import CELL_SEPARATOR, HEADING_SEPARATOR, Document, is_blank
from shortlist.values.locations import Place
from shortlist.values.results import Citation, Context
from shortlist.values.steps import SLOW, Steps

_BETWEEN = "\n\n"
_CUT_MARK = "…"
_QUICK_CHARACTERS = 100_000


def build_context(hits: Sequence[Document], surroundings: Mapping[Place, Document], budget: int) -> Steps[Context]:
    """Each passage is charged as if it stood alone, so joining them can only leave the text shorter."""
    chosen: list[Document] = []
    left = budget
    for hit in hits:
        yield SLOW if len(hit.text) > _QUICK_CHARACTERS else None
        block = _block(len(chosen) + 1, [hit], budget)
        size = estimate_tokens(_BETWEEN + block if chosen else block)
        if size > left and not chosen:
            text = clip_to_tokens(block, left - 1) + _CUT_MARK
            return Context(text, [Citation(1, hit, truncated=True, passage_ids=[hit.id])], estimate_tokens(text))
        if size <= left:
            chosen.append(hit)
            left -= size
    placed = {place: hit for hit in reversed(chosen) if (place := hit.place)}
    yield from _add_neighbors(placed, chosen, surroundings, left)
    blocks, citations, shown = list[str](), list[Citation](), set[int]()
    for hit in chosen:
        # By identity, since the records of an attached index may share an id.
        if id(hit) in shown:
            continue
        run = _run_through(hit, placed)
        shown.update(map(id, run))
        blocks.append(_block(len(blocks) + 1, run, budget, hit.title))
        citations.append(Citation(len(blocks), hit, truncated=False, passage_ids=[document.id for document in run]))
        yield None
    text = _BETWEEN.join(blocks)
    return Context(text, citations, estimate_tokens(text))


def _add_neighbors(
    placed: dict[Place, Document], hits: Sequence[Document], surroundings: Mapping[Place, Document], left: int
) -> Steps[None]:
    """Outwards from each hit in turn, a step at a time. A side stops growing at the first passage that does not fit."""
    edges = [(place, step) for hit in hits if (place := hit.place) for step in (1, -1)]
    while edges:
        growing, edges = edges, []
        for edge, step in growing:
            neighbor = surroundings.get(place := edge.moved(step))
            if neighbor is None or place in placed or len(neighbor.text) > left * LETTERS_PER_TOKEN:
                continue
            yield SLOW if len(neighbor.text) > _QUICK_CHARACTERS else None
            if (size := estimate_tokens("\n".join(["", ">", *_quoted(neighbor, None, left)]))) <= left:
                placed[place] = neighbor
                left -= size
                edges.append((place, step))


def _run_through(hit: Document, placed: Mapping[Place, Document]) -> list[Document]:
    """The passages that adjoin the hit, and the hit, in order."""
    place = hit.place
    if place is None or placed[place] is not hit:
        return [hit]
    before, after = (takewhile(placed.__contains__, map(place.moved, count(step, step))) for step in (-1, 1))
    return [placed[near] for near in [*reversed(list(before)), place, *after]]


def _block(number: int, run: Sequence[Document], budget: int, title: str | None = None) -> str:
    """Every line of the text is quoted, so a document cannot pass itself off as another numbered passage."""
    lines = [" ".join(f"[{number}] {run[0].title if title is None else title}".split())]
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
