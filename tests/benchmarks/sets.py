"""The judged sets that ranking defaults are chosen and reported on, each split into two halves of its questions."""

import math
import os
import tempfile
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from shortlist.evaluation.labels import SourceLabel
from tests.benchmarks import manuals
from tests.benchmarks.harness import questions
from tests.support.server import Server

# Each set's passages, and its questions with their judgments.
PUBLIC = {
    "scifact": ("scifact", "scifact"),
    "cranfield": ("cranfield", "cranfield"),
    "squad-dev": ("squad-dev", "squad-dev"),
    "cross-language": ("xquad-zh", "xquad-en"),
    "pooled-trec": ("trec-dl-2019", "trec-dl-2019"),
    "cmrc2018": ("cmrc2018", "cmrc2018"),
}
MANUALS = ("fastapi", "apisix")


@dataclass(frozen=True)
class Asked:
    """`gain` grades a hit, and `ideal` lists the gains of the best possible answer. In a manual, one hit is enough."""

    text: str
    gain: Callable
    ideal: list
    kind: str = ""

    def ndcg(self, hits):
        gains = [self.gain(hit) for hit in hits[:10]]
        if self.kind and 1 in gains:
            del gains[gains.index(1) + 1 :]
        return _dcg(gains) / _dcg(self.ideal[:10])

    def reciprocal_rank(self, hits):
        return next((1 / rank for rank, hit in enumerate(hits[:10], 1) if self.gain(hit)), 0)


def halves(data, name):
    """The questions to choose settings on, and those to report on."""
    if name in MANUALS:
        asked = [
            Asked(row["question"], partial(_holds, row["expected"]), [1] * bool(row["expected"]), row["kind"])
            for row in sorted(manuals.labelled(name), key=lambda row: row["kind"])
        ]
    else:
        asked = [
            Asked(question.text, partial(_grade, question.relevant), sorted(question.relevant.values(), reverse=True))
            for question in questions(data / PUBLIC[name][1], 300)
        ]
    return asked[::2], asked[1::2]


@contextmanager
def serving(data, names, checkout=None, language=""):
    """A server with a collection for each set, run from this checkout or another.

    With BENCH_WORK set to a folder, the collections are kept there from one run to the next.
    """
    env = {"PYTHONPATH": f"{checkout}/service"} if checkout else None
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(os.environ.get("BENCH_WORK", scratch))
        folder = work / f"{'baseline' if checkout else 'current'}{language}"
        with Server(folder, env=env) as server:
            for name in names:
                if name in MANUALS:
                    corpus = manuals.assemble(data, name, work / name)
                else:
                    corpus = data / PUBLIC[name][0] / "corpus.jsonl"
                options = ["--language", language] if language else []
                server.cli("ingest", name, corpus, "--prune", *options, env=env)
            yield server


def _holds(expected, hit):
    return int(any(SourceLabel(**place).is_met_by(hit) for place in expected))


def _grade(relevant, hit):
    return relevant.get(hit.id, 0)


def _dcg(gains):
    return sum(gain / math.log2(rank + 1) for rank, gain in enumerate(gains, 1))
