"""Reading and splitting: against markitdown, against all the text that PDFium finds, and at ten times the size."""

import tempfile
import unicodedata
from collections import Counter, defaultdict
from pathlib import Path

from shortlist.reading.formats import FORMATS
from shortlist.text.scripts import letters
from shortlist.values.errors import BadInputError
from tests.benchmarks.harness import peers, timed
from tests.support import office
from tests.support.reading import reading as reader_in
from tests.support.tables import print_table

# Those that markitdown converts. It passes Markdown and the like through as they are.
_COMPARED = (".pdf", ".docx", ".pptx", ".xlsx", ".xls", ".epub", ".html")
_SENTENCE = "Expenses over {} pounds need a receipt and a manager's approval."


def reading(data):
    """On every file under the data folder's `documents`."""
    seconds, kept, refused = defaultdict(list), [], Counter()
    files = [file for file in sorted((data / "documents").rglob("*")) if file.suffix in _COMPARED]
    with tempfile.TemporaryDirectory() as scratch, reader_in(Path(scratch)) as read, peers() as peer:
        for file in [*{file.suffix: file for file in files if file.stat().st_size}.values(), None, *files]:
            if file is None:  # Both sides are now warm.
                seconds, kept, refused = defaultdict(list), [], Counter()
                continue
            try:
                ours, found = timed(read, file.name, file.read_bytes())
            except BadInputError as error:
                refused[str(error)] += 1
                continue
            theirs, is_read = peer("markitdown", str(file), settle=False)
            seconds[file.suffix] += [(ours, theirs)] * is_read
            if file.suffix == ".pdf":
                kept.append((file.name, *_kept(found, peer("pdfium_lines", str(file), settle=False)[1])))
    seconds["all"] = [pair for pairs in seconds.values() for pair in pairs]
    print_table([_timing_row(suffix, pairs) for suffix, pairs in seconds.items()])
    share = sum(ours for _, ours, _ in kept) / sum(theirs for *_, theirs in kept)
    below = [f"{name} ({ours} of {theirs})" for name, ours, theirs in kept if ours < 0.98 * theirs]
    print(f"Of the characters in {len(kept)} PDFs, {share:.2%} are kept. Below 98%: {', '.join(below) or 'none'}.")
    print(f"Refused: {dict(refused)}\n")


def reading_growth(data):
    def rows(count):
        return [["City", "Limit"], *([f"City {n}", _SENTENCE.format(n)] for n in range(count))]

    def markdown(count):
        return "".join(f"## Rule {n}\n\n{_SENTENCE.format(n)}\n\n- one\n- two\n\n" for n in range(count))

    makers = {
        "a.md": markdown,
        "a.mdx": markdown,
        "a.rst": lambda count: "".join(f"Rule {n}\n==========\n\n{_SENTENCE.format(n)}\n\n" for n in range(count)),
        "unpunctuated.txt": lambda count: "没有标点的中文" * 10 * count,
        "unpunctuated.md": lambda count: "没有标点的中文" * 10 * count,
        "spaces.md": lambda count: f"a{' ' * 20 * count}b",
        "tags.html": lambda count: "<a " * 7 * count,
        "a.html": lambda count: office.html("A", "B", rows(count)),
        "a.docx": lambda count: office.docx("A", "B", rows(count)),
        "a.odt": lambda count: office.odt("A", "B", rows(count)),
        "a.epub": lambda count: office.epub("A", "B", rows(count)),
        "a.pptx": lambda count: office.slides("A", "B", rows(count // 10)),
        "a.xlsx": lambda count: office.workbook({"A": rows(count)}),
        "a.pdf": lambda count: office.pdf([[_SENTENCE.format(n * at) for n in range(20)] for at in range(count // 20)]),
    }
    assert {Path(name).suffix for name in makers} <= FORMATS.keys()
    table = []
    with tempfile.TemporaryDirectory() as scratch, reader_in(Path(scratch)) as read:
        for name, make in makers.items():
            _, usual, large = (timed(read, name, make(count))[0] for count in (100, 1_000, 10_000))
            table.append({"file": name, "ms": usual * 1000, "at ten times": large * 1000, "×": large / usual})
    print_table(table)


def _timing_row(suffix, pairs):
    ours, theirs = map(sum, zip(*pairs, strict=True))
    return {"format": suffix, "files": len(pairs), "read and split s": ours, "markitdown s": theirs, "×": theirs / ours}


def _kept(documents, pages):
    """Letters and digits. A line that opens or closes several pages is a running header, and counts once."""
    edges = Counter(_without_numbers(line) for lines in pages for line in {*lines[:2], *lines[-2:]})
    lines = [line for page in pages for line in page]
    running = {key: line for line in lines if edges[key := _without_numbers(line)] > 1}
    theirs = _characters([*running.values(), *(line for line in lines if _without_numbers(line) not in running)])
    ours = _characters([*{it.section for it in documents}, *(it.text for it in documents)])
    return (ours & theirs).total(), theirs.total()


def _without_numbers(line):
    return "".join(filter(str.isalpha, line))


def _characters(texts):
    return Counter(letters(unicodedata.normalize("NFKC", "".join(texts))))
