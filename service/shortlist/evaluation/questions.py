"""Reads judged questions: a BEIR folder, or a simple file."""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path
from typing import Any, TextIO

from shortlist.evaluation.labels import SourceLabel
from shortlist.reading.columns import plain_name
from shortlist.reading.encodings import open_text
from shortlist.reading.formats import format_of
from shortlist.reading.rows.json import read_json, read_json_lines
from shortlist.reading.rows.tables import read_table
from shortlist.reading.statements import as_text, name_list
from shortlist.values.errors import BadInputError, InvalidArgumentError

_QUESTION_NAMES = ("question", "query", "text", "问题")
_TREC_COLUMNS = ("query", "Q0", "document", "rank", "score")
_EXPECTED_NAMES = ("expected", "expected_ids", "relevant", "relevant_ids", "ids")


@dataclass(frozen=True, slots=True)
class Question:
    """`relevant` grades each expected answer, and is empty for a question that should be declined.

    An answer is a document's id or one of the `labels`. `meeting` has the label that each document meets, once known.
    """

    id: str
    text: str
    relevant: Mapping[str, int]
    labels: Sequence[SourceLabel] = ()
    meeting: Mapping[str, str] = field(default_factory=dict)

    def is_answered_by(self, document: str) -> bool:
        return document in self.relevant or document in self.meeting

    def as_answers(self, ranking: Sequence[str]) -> list[str]:
        """The first document to meet a label stands for it, and any later one earns nothing more."""
        answers: list[str] = []
        for document in ranking:
            label = self.meeting.get(document, document)
            answers.append(document if label in answers else label)
        return answers


def load_questions(path: Path, most: int, seed: int, say: Callable[[str], None]) -> list[Question]:
    """In random order, so that any part is a fair sample."""
    questions = _from_beir(path, say) if path.is_dir() else _from_file(path, say)
    if not any(question.relevant for question in questions):
        raise InvalidArgumentError(f"{path} has no question with an expected document")
    return random.Random(seed).sample(questions, min(most, len(questions)))


def read_lists(path: Path, say: Callable[[str], None]) -> dict[str, list[str]]:
    """Each query's candidates, best first, from a TREC run or from rows that begin with the two ids."""
    keyed: defaultdict[str, list[tuple[list[float], str]]] = defaultdict(list)
    header: list[str] = []
    for line, cells in _id_rows(path, say):
        is_trec = len(cells) > 2 and (cells[1].upper() == "Q0" or (len(cells) > 4 and cells[1] == "0"))
        if not keyed and not header and {"score", "rank"} & set(map(plain_name, cells[2:])):
            header = list(map(plain_name, cells))
            continue
        with _reporting(path, line):
            key = _sort_key(cells, _TREC_COLUMNS[: len(cells)] if is_trec else header)
        keyed[cells[0]].append((key, cells[2] if is_trec else cells[1]))
    return {
        query: list(dict.fromkeys(id_ for _, id_ in sorted(rows, key=itemgetter(0)))) for query, rows in keyed.items()
    }


def _sort_key(cells: Sequence[str], columns: Sequence[str]) -> list[float]:
    """By score, as trec_eval reads a run; then by rank; then as the lines come."""
    signs = {"score": -1, "rank": 1}
    return [sign * _number(cells, columns, column) for column, sign in signs.items() if column in columns]


def _number(cells: Sequence[str], columns: Sequence[str], column: str) -> float:
    with suppress(ValueError, IndexError):
        if math.isfinite(value := float(cells[columns.index(column)])):
            return value
    raise BadInputError(f"its {column} is not a number")


def read_passages(folder: Path, wanted: set[str], say: Callable[[str], None]) -> dict[str, str]:
    return {
        id_: "\n".join(filter(None, (record.get("title"), record.get("text"))))
        for _, record in _records(folder / "corpus.jsonl", say)
        if (id_ := _beir_id(record)) in wanted
    }


def _from_beir(folder: Path, say: Callable[[str], None]) -> list[Question]:
    splits = [folder / "qrels" / f"{split}.tsv" for split in ("test", "dev", "train")]
    qrels = next((split for split in splits if split.exists()), splits[0])
    grades: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for line, cells in _id_rows(qrels, say):
        is_graded = len(cells) > 2 and cells[-1].removeprefix("-").isdecimal()
        if not is_graded and grades:
            raise InvalidArgumentError(f"{qrels}:{line}: expected a query id, a document id and a whole number")
        if is_graded and int(cells[-1]) > 0:
            grades[cells[0]][cells[-2]] = int(cells[-1])
    records = [(line, record) for line, record in _records(folder / "queries.jsonl", say) if _beir_id(record) in grades]
    return [
        Question(_beir_id(record), _question(folder / "queries.jsonl", line, record), grades[_beir_id(record)])
        for line, record in records
    ]


def _from_file(path: Path, say: Callable[[str], None]) -> list[Question]:
    questions = []
    for number, (line, record) in enumerate(_records(path, say), 1):
        with _reporting(path, line):
            ids, labels = _expected(record)
        relevant = dict.fromkeys([*ids, *map(str, labels)], 1)
        questions.append(Question(str(number), _question(path, line, record), relevant, labels))
    return questions


def _expected(record: Mapping[str, Any]) -> tuple[list[str], list[SourceLabel]]:
    names = set(map(plain_name, record))
    if "source" in names and names.isdisjoint(map(plain_name, _EXPECTED_NAMES)):
        return [], [label for label in [_label(record)] if label.source]
    expected = _field(record, _EXPECTED_NAMES)
    listed = [expected] if isinstance(expected, dict) else expected
    if isinstance(listed, list) and any(isinstance(item, dict) for item in listed):
        labels = [_label(item) for item in listed if isinstance(item, dict)]
        if not all(label.source for label in labels):
            raise BadInputError("an expected answer has an empty source")
        return name_list([item for item in listed if not isinstance(item, dict)], "expected ids"), labels
    return name_list(expected, "expected ids"), []


def _label(fields: Mapping[str, Any]) -> SourceLabel:
    source, phrase = (as_text(name, _field({"phrase": "", **fields}, (name,))).strip() for name in ("source", "phrase"))
    if phrase and not source:
        raise BadInputError("it has a phrase, but no source to find it in")
    return SourceLabel(source, phrase)


def _question(path: Path, line: int, record: Mapping[str, Any]) -> str:
    with _reporting(path, line):
        text = _field(record, _QUESTION_NAMES)
        if not isinstance(text, str) or not text.strip():
            raise BadInputError("its question is empty")
        return text


def _field(record: Mapping[str, Any], names: tuple[str, ...]) -> Any:
    by_plain_name = {plain_name(name): value for name, value in record.items()}
    for name in map(plain_name, names):
        if name in by_plain_name:
            return by_plain_name[name]
    raise BadInputError(f"it has no {names[0]!r} field")


def _beir_id(record: Mapping[str, Any]) -> str:
    return str(record.get("_id", record.get("id")))


def _records(path: Path, say: Callable[[str], None]) -> Iterator[tuple[int, Mapping[str, Any]]]:
    with _reporting(path), open_text(path, "", lambda note: say(f"{path}: {note}")) as file:
        kind = format_.name if (format_ := format_of(path.name)) else ""
        if kind == "table":
            rows = read_table(file, {"text": _question_column(file)})
        else:
            rows = read_json(file, {}) if kind == "json" else read_json_lines(file)
        for row in rows:
            if isinstance(row, BadInputError):
                raise row
            if not isinstance(row[1], dict):
                raise BadInputError("it is not a JSON object", row[0])
            yield row


def _question_column(file: TextIO) -> str:
    for name in _QUESTION_NAMES:
        with suppress(BadInputError):
            try:
                next(read_table(file, {"text": name}), None)
            finally:
                file.seek(0)
            return name
    raise BadInputError("no header row has one column named 'question'")


def _id_rows(path: Path, say: Callable[[str], None]) -> Iterator[tuple[int, list[str]]]:
    with _reporting(path), open_text(path, "", lambda note: say(f"{path}: {note}")) as file:
        for line, text in enumerate(file, 1):
            cells = text.strip().split("\t" if "\t" in text else None)
            if len(cells) > 1:
                yield line, cells
            elif text.strip():
                raise BadInputError("expected columns set apart by tabs", line)


@contextmanager
def _reporting(path: Path, line: int = 0) -> Iterator[None]:
    """A figure from only some of the questions would mislead, so any bad row stops the run."""
    try:
        yield
    except BadInputError as error:
        place = f"{path}:{error.line or line}" if error.line or line else path
        raise InvalidArgumentError(f"{place}: {error}") from None
