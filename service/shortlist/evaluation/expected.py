"""Finds in the collection what the questions expect."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from shortlist.evaluation.labels import LabelIndex, SourceLabel
from shortlist.evaluation.probing import Prober
from shortlist.evaluation.questions import Question
from shortlist.values.errors import InvalidArgumentError, quoted


def resolve_expected(prober: Prober, questions: Sequence[Question], say: Callable[[str], None]) -> list[Question]:
    """The questions, each with the documents that meet its labels. What is no document's id is tried as a source."""
    labels = {str(label): label for question in questions for label in question.labels}
    expected = {answer for question in questions for answer in question.relevant}
    ids = sorted(expected - labels.keys())
    labels |= {name: SourceLabel(name) for name in set(ids) - prober.passages(ids).keys()}
    index, meeting = LabelIndex(labels.values()), defaultdict(list)
    for document in prober.documents() if labels else ():
        for label in index.met_by(document):
            meeting[str(label)].append(document.id)
    if missing := sorted(labels.keys() - meeting.keys()):
        message = f"{len(missing)} of {len(expected)} expected answers, such as {quoted(missing[0])}, are not found"
        if len(missing) == len(expected):
            raise InvalidArgumentError(f"{message}; `shortlist documents list` and `sources` show what there is")
        say(f"warning: {message}, and count as misses")
    return [
        replace(question, meeting={id_: answer for answer in question.relevant for id_ in meeting.get(answer, ())})
        for question in questions
    ]
