import json
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from shortlist.pipeline.context import build_context
from shortlist.text.terms import ANY_LANGUAGE
from shortlist.text.tokens import clip_to_tokens, estimate_tokens
from shortlist.text.windows import best_text_window, token_windows
from shortlist.values.collections import ANALYSIS
from shortlist.values.documents import Document
from shortlist.values.locations import Location
from shortlist.values.results import Hit

texts = st.text(st.characters(exclude_categories=["Cs"]) | st.sampled_from("ab \n中文1.-"), max_size=120)


def context_of(documents, surroundings, budget):
    return build_context([Hit("c", document, (), 0, None) for document in documents], {"c": surroundings}, budget)


def test_a_chinese_character_is_a_token_and_so_are_four_letters():
    assert [estimate_tokens(text) for text in ("", "差旅报销", "word", "words", "2024")] == [0, 4, 1, 2, 4]


@given(texts, st.integers(0, 60))
def test_clipping_keeps_the_longest_start_that_fits(text, limit):
    clipped = clip_to_tokens(text, limit)
    assert text.startswith(clipped)
    assert estimate_tokens(clipped) <= limit
    assert clipped == text or estimate_tokens(text[: len(clipped) + 1]) > limit


@given(texts)
def test_a_text_is_found_by_its_own_terms_and_no_term_holds_a_space(text):
    terms = ANY_LANGUAGE.terms(text)
    assert set(ANY_LANGUAGE.query_terms(text)) <= set(terms)
    assert bool(ANY_LANGUAGE.query_terms(text)) == bool(terms)
    assert all(term.split() == [term] for term in terms)


def test_the_terms_that_engines_hold_never_change():
    recorded = json.loads((Path(__file__).parents[1] / "data/terms.json").read_text())
    assert ANY_LANGUAGE.terms(recorded["text"]) == recorded[str(ANALYSIS)].split()


@given(st.integers(0, 3_000), st.integers(8, 500), st.integers(1, 5))
def test_windows_are_bounded_and_cover_the_passage_unless_they_say_otherwise(length, size, most):
    passage = list(range(length))
    windows, unread = token_windows([length - 1], passage, size, most)
    read = {token for window in windows for token in passage[window]}
    assert sum(len(passage[window]) for window in windows) <= most * size
    assert all(len(passage[window]) <= size for window in windows)
    assert unread == (len(read) < length)
    assert most == 1 or not passage or passage[-1] in read


@given(st.integers(0, 400))
def test_the_best_window_has_the_answer_wherever_it_is(position):
    passage = "Nothing here. " * position + "Passports renew. " + "Nothing here. " * (400 - position)
    window = best_text_window("renewing a passport", passage, 64)
    assert "Passports renew" in window
    assert estimate_tokens(window) <= 64


@given(st.lists(st.tuples(texts, texts), min_size=1, max_size=9), st.randoms(), st.integers(16, 400))
def test_neighbors_never_cost_a_hit_its_place_or_break_the_budget(rows, chance, budget):
    page = [
        Document(str(n), text, "Title", "a\n[9].pdf", section, location=Location(n // 2), position=n)
        for n, (section, text) in enumerate(rows)
    ]
    hits = chance.sample(page, chance.randint(1, len(page)))
    alone, context = (context_of(hits, {it.place: it for it in near}, budget) for near in ([], page))
    shown = [id_ for citation in context.citations for id_ in citation.passage_ids]
    assert context.tokens <= budget
    assert len(shown) == len(set(shown))
    assert {id_ for citation in alone.citations for id_ in citation.passage_ids} <= set(shown)


def test_a_context_says_where_each_page_starts():
    page = [Document(str(n), "x", "A", "a.pdf", location=Location(at), position=n) for n, at in enumerate((3, 3, 4))]
    context = context_of(page[1:2], {piece.place: piece for piece in page}, 99)
    assert context.text == "[1] A (a.pdf)\n(page 3)\n> x\n>\n> x\n>\n(page 4)\n> x"


def test_a_table_s_header_is_not_repeated_where_its_pieces_join():
    page = [Document(str(n), f"City | Limit\nRow {n} | 9", position=n) for n in range(2)]
    context = context_of(page[:1], {piece.place: piece for piece in page}, 99)
    assert context.text == "[1]\n> City | Limit\n> Row 0 | 9\n> Row 1 | 9"


@given(st.lists(st.tuples(texts, texts), max_size=6), st.integers(16, 200))
def test_a_context_is_within_its_budget_and_numbered_like_its_citations(rows, budget):
    context = context_of([Document(str(n), text, title) for n, (title, text) in enumerate(rows)], {}, budget)
    assert context.tokens == estimate_tokens(context.text) <= budget
    headings = [line.split("]")[0] for line in context.text.splitlines() if line.startswith("[")]
    assert headings == [f"[{citation.number}" for citation in context.citations]
    assert bool(context.citations) == bool(rows)
