import pytest
from hypothesis import given
from hypothesis import strategies as st

from shortlist.reading.readers import blocks
from shortlist.reading.readers.blocks import Block, Part
from shortlist.reading.splitter import split
from shortlist.text.tokens import estimate_tokens

SIZE = 64
SENTENCE = "This sentence is about the usual length. "


def texts(*content):
    return [piece.text for piece in split(content, SIZE)]


def items(count):
    return Block("list", [Part(f"- step {n} of the procedure") for n in range(count)])


@pytest.mark.parametrize("before", range(12))
@pytest.mark.parametrize("following", [items(3), items(6), items(40), blocks.code("x = 1\n" * 14)])
def test_a_lead_in_stays_with_what_it_introduces(before, following):
    found = texts(blocks.paragraph(SENTENCE * before + "To do this:"), following)
    [passage] = [text for text in found if "To do this:" in text]
    assert following.parts[0].text in passage


def test_a_lead_in_before_a_subheading_is_no_passage_of_its_own():
    content = [blocks.heading("A", 1), blocks.paragraph("In summary, you would:"), blocks.heading("B", 2), items(2)]
    [piece] = split(content, SIZE)
    assert piece.text.startswith("In summary, you would:\n\n- step 0")


def test_every_piece_of_a_table_has_its_header_and_whole_rows():
    rows = [[f"City {n}", "words " * (90 if n == 7 else 2) + "end"] for n in range(60)]
    found = [text.split("\n") for text in texts(blocks.table((cells, 0) for cells in [["City", "Note"], *rows]))]
    assert len(found) > 5
    assert {lines[0] for lines in found} == {"City | Note"}
    assert [line for lines in found for line in lines[1:]] == [" | ".join(row) for row in rows]


def test_every_piece_of_code_has_its_fences_and_its_line():
    pieces = list(split([blocks.code("".join(f"  x = {n}\n" for n in range(100)), "py", 11)], SIZE))
    assert len(pieces) > 5
    for piece in pieces:
        assert piece.text.startswith(f"```py\n  x = {piece.location.line - 11}\n")
        assert piece.text.endswith("\n```")


@pytest.mark.parametrize("sentences", range(6, 20))
def test_a_scrap_joins_its_neighbour(sentences):
    found = texts(blocks.paragraph(SENTENCE * sentences), blocks.paragraph("Thanks."))
    assert min(map(estimate_tokens, found)) > SIZE / 6


words = st.lists(st.sampled_from(["word ", "中文", ". ", "。", ":", "x" * 99, "\n"]), min_size=1, max_size=90).map(
    "".join
)
filled = words.map(lambda text: f"a{text}".strip())
any_block = st.one_of(
    filled.map(blocks.paragraph),
    filled.map(blocks.code),
    st.builds(blocks.heading, st.just("Title"), st.integers(1, 3)),
    st.lists(filled.map(Part), min_size=1, max_size=5).map(lambda parts: Block("list", parts)),
)


@given(st.lists(any_block, max_size=8))
def test_no_text_is_lost_or_reordered_and_no_passage_is_far_too_long(content):
    def squeezed(text):
        return "".join(text.replace("`", "").replace("Title", "").split())

    found = texts(*content)
    assert squeezed("".join(found)) == squeezed("".join(block.text for block in content))
    assert all(text.strip() and estimate_tokens(text) <= 2 * SIZE for text in found)
