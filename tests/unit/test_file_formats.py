"""Files as people save them give the same passages as clean ones."""

import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shortlist.reading.rows import json as json_rows
from shortlist.reading.rows.tables import read_table
from shortlist.text.scripts import letters
from shortlist.text.tokens import estimate_tokens
from shortlist.values.errors import BadInputError

CHINESE = ["差旅报销需要发票，发票抬头必须是公司全称。", '食堂周末休息; 工作日, "照常"\n供应午餐。']
WESTERN = ["The café’s menu costs €5 – naïve prices.", 'Müller said; "no", twice\nand left.']


def table(rows, **dialect):
    csv.writer(output := io.StringIO(), lineterminator="\n", **dialect).writerows(rows)
    return output.getvalue()


def samples(texts):
    records = [{"id": str(n), "text": text} for n, text in enumerate(texts)]
    rows = [["id", "text"], *(record.values() for record in records)]
    return {
        "a.jsonl": "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records),
        "a.json": json.dumps(records, ensure_ascii=False, indent=2),
        "a.csv": table(rows),
        "a.tsv": table(rows, delimiter="\t"),
        "a.md": f"# One\n\n{texts[0]}\n\n# Two\n\n{texts[1]}\n",
        "a.html": f"<h1>One</h1>\n<p>{texts[0]}</p>\n<h1>Two</h1>\n<pre>{texts[1]}</pre>",
    }


@pytest.mark.parametrize("name", [*samples(CHINESE), "a.txt"])
@pytest.mark.parametrize(
    ("texts", "encoding"),
    [(CHINESE, each) for each in ("utf-8-sig", "utf-16", "utf-16-be", "gbk")]
    + [(WESTERN, "cp1252"), (WESTERN, "utf-16")],
)
def test_encoding_and_line_ends_make_no_difference(read, name, texts, encoding):
    content = samples(texts).get(name, "\n\n".join(texts))
    clean = read(name, content)
    assert letters("".join(each.text for each in clean)) == letters("".join(texts))
    assert read(name, content.replace("\n", "\r\n").encode(encoding)) == clean


@pytest.mark.parametrize(
    ("text", "encoding"), [("差旅報銷需要發票", "big5"), ("パスポートを更新する", "euc-jp"), ("Отпуск", "koi8-r")]
)
def test_a_page_is_read_in_the_encoding_that_it_declares(read, text, encoding):
    page = f'<meta charset="{encoding}">\n<p>{text}</p>'
    assert read("a.html", page.encode(encoding))[0].text == text
    assert read("converted.html", page.encode())[0].text == text


@pytest.mark.parametrize("text", [CHINESE[0], WESTERN[0], "A café."])
def test_a_stray_byte_in_utf8_is_refused_by_its_line(read, text):
    with pytest.raises(BadInputError, match="not valid text") as caught:
        read("a.md", f"{text}\n\nbad ".encode() + b"\xe9 byte")
    assert caught.value.line == 3


def test_a_repeated_column_is_a_list(read):
    [found] = read("a.csv", "text,Labels,Labels,Labels\nx,red,,blue\n")
    assert [value.string_value for value in found.metadata["Labels"].list_value.values] == ["red", "blue"]


def test_an_encoding_is_found_after_any_amount_of_ascii(read):
    content = "id,text\n" + "".join(f"{n},plain words only\n" for n in range(20_000)) + f"last,{CHINESE[0]}\n"
    assert read("a.csv", content.encode("gbk"))[-1].text == CHINESE[0]


ROWS = [["1", "Fees", CHINESE[1]], ["2", "", WESTERN[1]]]
HEADER = ["id", "title", "text"]


@pytest.mark.parametrize(
    "content",
    [
        table([HEADER, *ROWS], delimiter=";"),
        table([HEADER, *ROWS], delimiter="\t"),
        "sep=;\n" + table([HEADER, *ROWS], delimiter=";"),
        table([[" ID", "Title ", "TEXT"], *ROWS], quoting=csv.QUOTE_ALL),
        table([["Content", "", ""], ["Exported 2024-01-31, by Ann"], [], HEADER, *ROWS]),
        table([HEADER, [], ROWS[0], ["", "", ""], HEADER, ROWS[1], []]),
        table([["", *row, "", ""] for row in (HEADER, *ROWS)]),
        table([["编号", "标题", "正文"], *ROWS]),
    ],
)
def test_a_table_s_layout_makes_no_difference(read, content):
    found = read("a.csv", content)
    assert [[each.id, each.title, each.text] for each in found] == ROWS
    assert all(each.metadata.keys() == {"file_name", "file_type"} for each in found)


def test_quotes_in_a_program_s_tsv_are_text(read):
    texts = ['"Hello" she said', '"unclosed', "plain"]
    assert [each.text for each in read("a.tsv", "id\ttext\n" + "".join(f"{t[1]}\t{t}\n" for t in texts))] == texts


def test_stray_quotes_that_pair_up_do_not_merge_rows_unnoticed(read):
    [found] = read("a.tsv", 'id\ttext\tprincipals\na\t"secret pay\thr\nb\tpipe of 5"\t\n')
    assert isinstance(found, BadInputError)
    assert found.line == 2


def test_a_row_of_a_one_column_table_is_not_taken_for_the_header(read):
    assert len(read("a.csv", "text\nfirst row\nhead; body; legs\nlast row\n")) == 3


def test_front_matter_is_metadata_and_other_text_between_rules_is_text(read):
    [found] = read("a.md", "---\nversion: 3.10\nid: x\n---\nBody")
    assert found.text == "Body"
    assert found.metadata["version"].string_value == "3.10"
    assert found.id != "x"
    assert "Real paragraph" in read("a.md", "---\nNote: read this\n\nReal paragraph.\n\n---\nrest")[0].text


def test_bad_table_rows_are_reported_by_line(read):
    found = read("a.csv", 'id,text,principals\n1,"two\nlines",\n2,one,too,many\n3,short\n,no id,\n5,"open\n6,lost,\n')
    assert [each.line if isinstance(each, BadInputError) else each.id for each in found] == ["1", 4, 5, 6, 7]


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("question,answer\na,b\n", {}, "--text-column"),
        ("text,text\na,b\n", {}, "two columns"),
        ("text,principals,principals\na,b,c\n", {}, "two columns"),
        ("text,readers\na,b\n", {"columns": {"principals": "acl"}}, "'acl'"),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_cause(read, content, options, cause):
    with pytest.raises(BadInputError, match=cause):
        read("a.csv", content, **options)


def test_other_fields_become_metadata_exactly(read):
    record = {"text": "x", "n": 2**63 - 1, "huge": 2**64, "none": None, "metadata": {"a": {"b": [1, "c"]}, "ok": False}}
    [found] = read("a.json", json.dumps({"version": 1, "documents": [record]}))
    assert set(found.metadata) == {"n", "huge", "a.b", "ok", "file_name", "file_type"}
    assert found.metadata["n"].int_value == 2**63 - 1
    assert found.metadata["huge"].string_value == str(2**64)


def test_markdown_divides_at_headings_but_not_in_code(read):
    text = "---\ntitle: Guide\n---\nIntro\n\nSetup\n=====\n\n```\n# a comment\n```\n\n## Empty\n\n## Linux\n\nRun it.\n"
    assert [(each.title, each.section, each.text) for each in read("a.md", text)] == [
        ("Guide", "", "Intro"),
        ("Guide", "Setup", "```\n# a comment\n```\n\nEmpty"),
        ("Guide", "Setup > Linux", "Run it."),
    ]


def test_html_gives_the_text_that_a_reader_sees(read):
    page = "<title>Fees</title><style>p{}</style><nav>Home</nav>"
    page += "<H2>A &amp; B</H2><p>One <b>two</b>\n three<script>x<y</script>"
    [found] = read("a.HTM", page + "<table><tr><td>a</td> <td>b<tr><td>c<td>d</table>")
    assert found.title == "Fees"
    assert found.section == "A & B"
    assert found.text == "One two three\n\na | b\nc | d"


@pytest.mark.parametrize("sentence", ["这是第{}句话，它讲的是报销。", "Sentence {} is about refunds. "])
def test_long_text_is_split_at_sentences_and_nothing_is_lost(read, sentence):
    text = "".join(map(sentence.format, range(300)))
    pieces = [each.text for each in read("a.txt", text, passage_tokens=64)]
    assert all(piece[-1] in "。." and 16 <= estimate_tokens(piece) <= 80 for piece in pieces)
    assert "".join(pieces).replace(" ", "") == text.replace(" ", "")


def test_a_row_with_an_id_is_split_only_when_asked(read):
    row = json.dumps({"id": "a", "text": "One sentence. " * 100})
    assert [each.id for each in read("a.jsonl", row)] == ["a"]
    assert [each.id for each in read("a.jsonl", row, split_rows=True)] == ["a#1", "a#2"]
    two_rows = f"{row}\n{row}"
    assert [each.position for each in read("a.jsonl", two_rows, split_rows=True)] == [1, 2, 13, 14]


cells = st.text(st.characters(exclude_categories=["Cs", "Cc"]) | st.sampled_from('",;\t\n|'), max_size=12).map(
    str.strip
)


@given(rows=st.lists(st.tuples(cells, cells), max_size=5), separator=st.sampled_from(",;\t|"))
def test_any_table_that_a_spreadsheet_writes_is_read_back(rows, separator):
    content = table([("id", "text", "more"), *((str(n), *row) for n, row in enumerate(rows))], delimiter=separator)
    assert [(row["text"], row["more"]) for _, row in read_table(io.StringIO(content), {})] == rows


@given(texts=st.lists(st.text(max_size=30), max_size=6), indent=st.sampled_from([None, 0, 2]), chunk=st.integers(1, 40))
def test_a_json_array_is_read_alike_whatever_the_buffer(texts, indent, chunk):
    records = [{"text": text} for text in texts]
    content = json.dumps(records, indent=indent)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_rows, "_CHUNK", chunk)
        found = list(json_rows.read_json(io.StringIO(content), {}))
    assert found == [(1 if indent is None else 2 + 3 * n, record) for n, record in enumerate(records)]


def test_broken_json_names_its_line(read):
    with pytest.raises(BadInputError) as caught:
        read("a.json", '[\n{"text": "a"},\n{"text":\n oops}\n]')
    assert caught.value.line == 4
