from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shortlist.pipeline.ranking import mark_distant
from shortlist.text.excerpts import EXCERPT_TOKENS, Excerpter
from shortlist.text.tokens import estimate_tokens
from shortlist.values.documents import Passage
from shortlist.values.results import Recalled

FILLER = "Nothing of note happened on that day. "
pieces = st.sampled_from(
    ["refund ", "word ", "退款", "中文" * 40, ". ", "。", ", ", "\n", "  ", "x" * 300, FILLER, "😀"]
)


@given(
    st.lists(pieces, max_size=80).map("".join), st.sampled_from(["refund", "退款"]), st.sampled_from(["", "Refunds"])
)
def test_spans_are_ordered_apart_and_within_the_budget(text, query, heading):
    spans = Excerpter(query).spans(Passage("", text, heading))
    parts = [text[start:end] for start, end in spans]
    assert all(part and part == part.strip() for part in parts)
    assert all(text[earlier.end : later.start].strip() for earlier, later in pairwise(spans))
    assert estimate_tokens("".join("".join(parts).split())) <= EXCERPT_TOKENS


@given(st.integers(0, 2_000))
def test_the_answer_is_found_wherever_it_is(position):
    text = f"{FILLER * position}Refunds take five days. {FILLER * (2_000 - position)}"
    excerpt = Excerpter("How long does a refund take?").excerpt(Passage("", text, "Billing"))
    assert excerpt.startswith("Billing\n")
    assert "Refunds take five days." in excerpt
    assert estimate_tokens(excerpt) < EXCERPT_TOKENS + 10


def test_a_sentence_with_a_new_term_beats_another_with_the_same_ones():
    text = "The refund policy is long and dull and hard to read for most of us. " * 12 + "Vouchers expire."
    assert Excerpter("refund policy for vouchers").excerpt(Passage("", text)).endswith("Vouchers expire.")


@pytest.mark.parametrize(
    ("query", "filler", "answer"),
    [
        (
            "Сколько длится отпуск?",
            "Погода всю неделю была мягкой. ",
            "Работник имеет право на отпуск в двадцать восемь дней.",
        ),
        ("staff expnese cliam", "Staff like the mild weather here. ", "Send in an expense claim."),
        ("privacy policy", "Privacy is a word, and so are many others. " * 20, "Read the privacy policy."),
    ],
)
def test_the_answer_is_kept_in_any_script_and_through_a_slip(query, filler, answer):
    text = f"{filler * 40}{answer} {filler * 40}"
    excerpt = Excerpter(query).excerpt(Passage("", text))
    assert answer in excerpt
    assert len(excerpt) < len(text) / 4


def test_a_long_title_gives_way_to_the_section():
    passage = Passage(
        "", f"{FILLER * 30}Leave lasts a year.", "The very long name of a handbook " * 9 + "\nParental leave"
    )
    assert "\nParental leave\n" in Excerpter("parental leave").excerpt(passage)


def test_a_first_line_stands_for_a_missing_title():
    text = f"Billing\n{FILLER * 30}Refunds take five days. {FILLER * 30}"
    assert Excerpter("refund").excerpt(Passage("", text)).startswith("Billing ")


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("When do I get my money back?", FILLER * 30),
        ("When was Tesla born?", "Tesla 是一位发明家。" + "他于一八五六年出生。" * 30),
        ("Tesla 是哪一年出生的？", "Tesla was an inventor. " + FILLER * 30),
        ("notes on money", FILLER.replace("note", "worth") * 30),
        ("Where is Acme?", "Компания Acme находится в Москве. " * 30),
        ("钱什么时候退", "这一周的天气一直很温和，有时下雨。" * 20),
    ],
    ids=["no shared word", "into Chinese", "into English", "only the title", "into Russian", "only lone characters"],
)
def test_a_passage_is_read_whole_where_words_give_no_guidance(query, text):
    assert Excerpter(query).excerpt(Passage("", text, "Notes")) == f"Notes\n{text}"


def test_where_words_give_no_guidance_a_passage_is_read_whole_unless_meaning_does_not_favour_it_either():
    text = "The canteen opens early. " * 40 + "Refunds take five days."
    passages = [Passage(str(n), text) for n in range(7)] + [Passage("zh", "食堂很早开门。" * 40)]
    dense = Recalled("dense", 0, [(passage.id, 0.5) for passage in passages])
    excerpt = Excerpter("money back").excerpt
    assert [excerpt(it) == it.text for it in mark_distant({each.id: each for each in passages}, [dense])] == [
        True
    ] * 5 + [False] * 2 + [True]
    assert all(excerpt(it) == it.text for it in mark_distant({each.id: each for each in passages}, []))
