"""Every format gives what a reader of the document sees."""

import json
from datetime import date

import pytest
from liteparse.types import LayoutBlock, LayoutCell

from shortlist.reading.readers import pdf
from shortlist.reading.readers.markdown import read_markdown
from shortlist.reading.sandbox import Sandbox
from shortlist.values.errors import BadInputError
from tests.support import office

ROWS = [["City", "Limit"], ["北京", "500"], ["Oslo", "900"]]
CONTENT = ("Hotels", "Limits by night:", ROWS)
MARKDOWN = "## Hotels\n\nLimits by *night*:\n\n| City | Limit |\n|---|---|\n| 北京 | 500 |\n| Oslo | 900 |\n"
RST = "Hotels\n------\n\nLimits by :term:`night <x>`:\n\n"
RST += ".. csv-table::\n   :header: City, Limit\n\n   北京, 500\n   Oslo, 900\n"
SAME_DOCUMENT = {
    "md": MARKDOWN,
    "mdx": f"import Tabs from './tabs';\n\n<Tabs values={{[{{a: 1}}]}}>\n{MARKDOWN}\n</Tabs>\n",
    "ipynb": json.dumps({"cells": [{"cell_type": "markdown", "source": MARKDOWN.splitlines(keepends=True)}]}),
    "rst": RST,
    "html": office.html(*CONTENT),
    "docx": office.docx(*CONTENT),
    "odt": office.odt(*CONTENT),
    "epub": office.epub(*CONTENT),
    "pptx": office.slides(*CONTENT),
    "xlsx": office.workbook({"Hotels": [["Limits by night:"], [], ROWS[0], ["北京", 500], [], ["Oslo", 900.0]]}),
}


def text_of(documents):
    return "\n\n".join(document.text for document in documents)


@pytest.mark.parametrize("suffix", SAME_DOCUMENT)
def test_each_format_gives_the_same_passage(read, suffix):
    [found] = read(f"travel.{suffix}", SAME_DOCUMENT[suffix])
    assert found.section == "Hotels"
    assert found.text == "Limits by night:\n\nCity | Limit\n北京 | 500\nOslo | 900"
    assert found.position == 1


@pytest.mark.parametrize(
    "noise",
    [
        f"![diagram](data:image/png;base64,{'QUJD' * 100_000})",
        "[![build](https://example.com/badge.svg)](https://example.com)",
        "<!--\nnoise\n\n# noise\n-->",
        "%%\nnoise\n\nnoise\n%%",
        "{/* noise\n\nnoise */}",
        '<div style="display: none">noise</div>',
        "<script>\nnoise\n\nnoise\n</script>",
        "{* ../noise.py *}",
        "![[noise.png]]",
        "***",
    ],
    ids=lambda noise: noise[:12],
)
@pytest.mark.parametrize("suffix", ["md", "mdx"])
def test_what_markdown_does_not_show_is_left_out(read, suffix, noise):
    assert text_of(read(f"a.{suffix}", f"Before.\n\n{noise}\n\nAfter.")) == "Before.\n\nAfter."


@pytest.mark.parametrize(
    ("written", "seen"),
    [
        ("Use **bold**, `a<b>` and [a link](https://example.com).", "Use bold, a<b> and a link."),
        ("Send <your-key> as a List<String> in <script> tags.", "Send <your-key> as a List<String> in <script> tags."),
        ("See [[Travel policy|the policy]] or `[[this]]`.", "See the policy or [[this]]."),
        ("/// tip\n\nRest.\n\n///", "Tip:\n\nRest."),
        ('!!! note "Mind"\n\n    The gap.', "Mind\n\nThe gap."),
        ('Embed <iframe src="URL"> here.\n\nMore.', 'Embed <iframe src="URL"> here.\n\nMore.'),
        ('<iframe src="video" />\n\nMore.', "More."),
        ("LIKE '%%tea%%' in f(x){return 1} %%50% off%%", "LIKE '%%tea%%' in f(x){return 1}"),
        ("10<sup>6</sup> at ~~5~~ 7", "10^6 at ~~5~~ 7"),
        ("差旅报销需要\n发票。", "差旅报销需要发票。"),
        ("A claim.[^1]\n\n[^1]: Its source.", "A claim.[1]\n\n[1]\n\nIts source."),
        ("3. three\n   - inner\n4. four", "3. three\n  - inner\n4. four"),
        ("````py\n```\n  x\n````", "````py\n```\n  x\n````"),
    ],
)
def test_markdown_reads_as_it_is_shown(read, written, seen):
    assert text_of(read("a.md", written)) == seen


def test_a_page_s_furniture_is_left_out_and_a_formula_is_there_once(read):
    math = '<math><semantics><mi>x</mi><annotation encoding="application/x-tex">x^2</annotation></semantics></math>'
    formula = f'<span class="katex-mathml">{math}</span><span aria-hidden="true">x2</span>'
    page = f'<ol class="breadcrumbs"><li>Home</ol><p>Area: {formula}</p><p hidden>No</p><footer>© Us</footer>'
    assert text_of(read("a.html", page)) == "Area: x^2"


def test_what_a_click_would_show_is_content(read):
    page = '<h2><button>Why?</button></h2><div hidden="until-found">Because.</div><button>Copy</button>'
    [found] = read("a.xhtml", f'<title/><script src="a.js"/>{page}')
    assert (found.section, found.text) == ("Why?", "Because.")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.docx", office.docx("A", "Shown.</w:t></w:r><w:r><w:rPr><w:vanish/></w:rPr><w:t>secret", ROWS)),
        ("a.odt", office.odt("A", "Shown.<office:annotation><text:p>secret</text:p></office:annotation>", ROWS)),
        ("a.rtf", rb"{\rtf1 Shown.{\v secret {\b secret}}\v secret\v0 \par}"),
        ("a.xlsx", office.workbook({"A": [["Name", "Pay", "Team"], ["Shown.", "secret", "x"], ["secret"]]}, ["B", 3])),
    ],
    ids=["docx", "odt", "rtf", "xlsx"],
)
def test_what_an_office_file_hides_is_left_out(read, name, content):
    text = text_of(read(name, content))
    assert "Shown." in text
    assert "secret" not in text


def test_an_ordinary_table_is_not_taken_for_records_or_for_access(read):
    [found] = read("a.xlsx", office.workbook({"Rent": [["Who", "Content"], ["Tenant", "Pays"]]}))
    assert found.text == "Who | Content\nTenant | Pays"


def test_rst_that_does_not_parse_is_kept_as_written(read):
    assert text_of(read("a.rst", ".. list-table::\n\n   * - one\n     - two\n   * - ragged\n")).count("ragged") == 1


def test_merged_cells_leave_every_row_whole(read):
    head = "<tr><th rowspan=2>City<th colspan=2>Limit<tr><th>Day<th>Night"
    [found] = read("a.html", f"<table>{head}<tr><td rowspan=2>Oslo<td>1<td>2<tr><td>3<td>4</table>")
    assert found.text == "City | Limit Day | Limit Night\nOslo | 1 | 2\nOslo | 3 | 4"


@pytest.mark.parametrize(
    ("name", "content", "title"),
    [
        ("a.md", '+++\ntitle = "Leave"\n+++\nText.', "Leave"),
        ("a.md", '<h1 align="center">Leave</h1>\n\nText.', "Leave"),
        ("a.md", "# Leave { #leave }\n\nText.", "Leave"),
        ("Leave 0123456789abcdef0123456789abcdef.md", "Text.", "Leave"),
        ("Leave.txt", "Text.", "Leave"),
    ],
)
def test_the_title_is_the_document_s_or_else_its_file_s(read, name, content, title):
    [found] = read(name, content)
    assert found.title == title
    assert found.text == "Text."


def test_front_matter_gives_numbers_the_source_and_other_names(read):
    front = "version: 2023\ncode: 007\nurl: https://example.com/a\naliases: [PTO]\ntags: holiday"
    first, second = read("time-off.md", f"---\n{front}\n---\n# Leave\n\nOne.\n\n## More\n\nTwo.")
    assert first.metadata["version"].int_value == 2023
    assert first.metadata["code"].string_value == "007"
    assert first.source == "https://example.com/a"
    assert first.aliases == ["PTO", "holiday", "time off"]
    assert second.aliases == []


def test_a_passage_knows_its_line_and_anchor(read):
    found = read("a.md", "---\na: b\n---\n# The `Fee`\n\nOne.\n\n## Own { #mine }\n\nTwo.\n\n# The Fee\n\n- Three.")
    assert [(it.location.line, it.location.anchor) for it in found] == [(6, "the-fee"), (10, "mine"), (14, "the-fee-1")]
    assert [passage.position for passage in found] == [1, 2, 3]
    [page] = read("a.html", '<h1 id="top">A</h1>\n\n<p>One.')
    assert (page.location.line, page.location.anchor) == (3, "top")


def test_rst_keeps_what_sphinx_would_show_and_follows_no_include(read, tmp_path):
    (secret := tmp_path / "secret.txt").write_text("secret,words")
    includes = f".. include:: {secret}\n\n.. raw:: html\n   :file: {secret}\n\n.. csv-table::\n   :file: {secret}\n\n"
    sphinx = ".. versionadded:: 2.0\n   Now *faster*.\n\n.. code-block:: python\n   :linenos:\n\n   x = 1\n"
    assert text_of(read("a.rst", includes + sphinx)) == "2.0 Now faster.\n\n```python\nx = 1\n```"


def test_a_notebook_has_its_code_and_text_output_but_no_pictures(read):
    outputs = [{"text": ["2\n"]}, {"data": {"image/png": "QUJD" * 99, "text/plain": "<Figure size 640x480>"}}]
    cells = [{"cell_type": "code", "source": "print(1 + 1)", "outputs": outputs}]
    notebook = {"metadata": {"language_info": {"name": "python"}}, "cells": cells}
    assert text_of(read("a.ipynb", json.dumps(notebook))) == "```python\nprint(1 + 1)\n```\n\n```\n2\n```"


def test_a_pdf_s_passages_have_their_pages_and_one_without_text_is_named(read):
    found = read("a.pdf", office.pdf([["Refunds take five days."], None, ["Hotels cost nine hundred."]]))
    assert [(passage.location.page, passage.text) for passage in found] == [
        (1, "Refunds take five days."),
        (3, "Hotels cost nine hundred."),
    ]
    assert "no text layer on page 2" in read.said[0]


def test_no_page_of_a_long_pdf_is_dropped(read):
    pages = [[f"Rule {chr(97 + n % 26) * (n % 7 + 2)} has the number {n}."] for n in range(1_010)]
    assert read("a.pdf", office.pdf(pages))[-1].location.page == 1_010


def test_a_slide_has_its_number_and_notes_and_a_hidden_one_is_named(read):
    [found] = read("a.pptx", office.slides(*CONTENT, notes="Ask first.", hidden_first=True))
    assert found.location.page == 2
    assert found.text.endswith("Ask first.")
    assert "slide 1 is hidden" in read.said[0]


def test_a_sheet_with_a_text_column_is_read_as_csv_is(read):
    rows = [["Export"], ["ID", "Text", "Due"], [7, "Two\nlines", date(2026, 3, 2)], [], [8, "Next", None]]
    first, second = read("a.xlsx", office.workbook({"Pay": [["text"], ["secret"]], "FAQ": rows}, hidden=["Pay"]))
    assert (first.id, first.text) == ("7", "Two\nlines")
    assert first.metadata["Due"].string_value == "2026-03-02"
    assert (second.location.page, second.location.line) == (2, 5)
    assert "'Pay' is hidden" in read.said[0]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("scan.pdf", office.pdf([None]), "no text layer"),
        ("locked.pdf", office.pdf([["x"]], password="open"), "needs a password"),
        ("locked.pptx", b"\xd0\xcf\x11\xe0" + "EncryptedPackage".encode("utf-16-le"), "needs a password"),
        ("empty.docx", b"", "is empty"),
        ("bomb.docx", office.archive({"word/document.xml": bytes(70_000_000)}), "would expand to 66 MiB"),
        ("deep.html", "<div>" * 20_000, "nested over"),
        ("a.ipynb", '{"worksheets": []}', "not a notebook"),
        ("open.xlsx", office.workbook({"Pay": [["Name", "principals"], ["Ann", "hr"]]}), "who may see"),
        ("open.xlsx", office.workbook({"Pay": [["Name", "Principals (groups)"], ["Ann", "hr"]]}), "who may see"),
        ("deep.md", "".join(f"{'  ' * depth}- item\n" for depth in range(25)), "nested too deeply"),
        ("open.docx", office.docx("Pay", "principals: hr", ROWS), "who may see"),
        *((f"cut.{suffix}", b"PK\x03\x04 cut short", "damaged") for suffix in ("pdf", "docx", "pptx", "xlsx", "epub")),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(read, name, content, cause):
    with pytest.raises(BadInputError, match=cause):
        read(name, content)


@pytest.mark.parametrize(
    ("program", "cause"),
    [("import time; time.sleep(60)", "takes over 1 s"), ("bytearray(2**30)", "needs over 512 MiB")],
)
def test_a_reader_that_breaks_a_limit_costs_only_its_file(program, cause):
    sandbox = Sandbox(memory_bytes=2**29)
    with pytest.raises(BadInputError, match=cause):
        sandbox.call("builtins:exec", (program,), seconds=1)
    assert sandbox.call("builtins:len", ("next",), seconds=1) == 4
    sandbox.close()


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        (r"$$\vec{v}_a \\ {b}_c$$ 和$x_{1}*y*_2$的", r"$$\vec{v}_a \\ {b}_c$$ 和$x_{1}*y*_2$的"),
        ("$$\na\n=\n+ b_2\n$$", "$$ a = + b_2 $$"),
        ("If $a<b$ in $[[a,b]]$", "If $a<b$ in $[[a,b]]$"),
        (r"$$\begin{cases} 0<x \\ y>0 \end{cases}$$", r"$$\begin{cases} 0<x \\ y>0 \end{cases}$$"),
        (r"$f'(x)<g'(x) \{a\}$ and $<a,b> = \|a\|$", r"$f'(x)<g'(x) \{a\}$ and $<a,b> = \|a\|$"),
        ("$i<n and k=0 or j>0$", "$i<n and k=0 or j>0$"),
        ("For $5 <b hidden>US$ secret</b>only", "For $5 only"),
        ("For $5 <script async>US$ secret</script>only", "For $5 only"),
        ("Pay US$, ![[secret.png]]or CA$.", "Pay US$, or CA$."),
        ("From $5, **or** $10.", "From $5, or $10."),
        ('For $5 <span style="display:none">secret</span>in US$ only', "For $5 in US$ only"),
        ("Pay in US$, <script>secret</script>or CA$.", "Pay in US$, or CA$."),
        ("Set $HOME, **then** `$PATH` and $A<!-- secret -->/$B", "Set $HOME, then $PATH and $A/$B"),
    ],
)
def test_a_formula_is_kept_as_written_but_prices_and_variables_are_not_formulas(written, shown):
    assert [block.text for block in read_markdown(written).blocks] == [shown]


def test_the_text_between_two_formulas_is_not_taken_for_one():
    numbered = read_markdown("$$\nx=1\n$$ (1)\nSee **this**\n$$\ny=2\n$$").blocks
    assert [block.text for block in numbered] == ["$$ x=1 $$ (1)", "See this", "$$ y=2 $$"]
    opened_late = read_markdown("So $$\nx=1\n$$\n## Next\n$$\ny=2\n$$").blocks
    assert [block.text for block in opened_late if block.kind == "heading"] == ["Next"]


def test_a_pdf_table_with_merged_cells_keeps_each_value_under_its_headings():
    rows = [
        [LayoutCell("City", rowspan=2), LayoutCell("Limit", colspan=2)],
        [LayoutCell("2026"), LayoutCell("2027")],
        [LayoutCell("Oslo", rowspan=2), LayoutCell("800"), LayoutCell("900")],
        [LayoutCell("none", colspan=2)],
    ]
    table = pdf._block(LayoutBlock("merged_table", rows=rows, header_rows=2))
    assert table.text.splitlines() == ["City | Limit 2026 | Limit 2027", "Oslo | 800 | 900", "Oslo | none"]
