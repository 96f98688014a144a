"""Chooses the built-in fusion, prior and thresholds, on the first half of each set's questions.

The server recalls and scores once, and the pipeline's own ranking is then replayed for each setting.
"""

import shelve
from contextlib import contextmanager
from itertools import islice, product
from statistics import fmean

from shortlist.pipeline.ranking import FusedRecall, Verdict, foreign_to, judge, mark_distant, rank
from shortlist.text.excerpts import Excerpter
from shortlist.values.collections import CHANNELS, DENSE, Fusion, default_reranker
from shortlist.values.documents import Document
from shortlist.values.requests import DEFAULT_CANDIDATES
from shortlist.values.results import Recalled
from tests.benchmarks import sets
from tests.support.tables import print_table

_SETS = (*sets.PUBLIC, sets.MANUALS[0])
_THRESHOLDS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 0.5)
_SHOWN = 8
_NOISE = 0.002
_ASKED = 80


class Replay:
    """One question, with all that was recalled for it."""

    def __init__(self, server, name, asked, logits):
        self.asked, self._server, self._logits = asked, server, logits
        self._reranker = default_reranker("")
        explained = server.retrieve(name, asked.text, reranker="noop", explain=True).explanations
        places = sorted((at.rank, at.channel, found.id, at.score) for found in explained for at in found.recall)
        self.recalled = [
            Recalled(channel, 0, [(id_, score) for _, its, id_, score in places if its == channel])
            for channel in CHANNELS
        ]
        found = server.call("GetDocuments", collection=name, ids=[found.id for found in explained]).documents
        self.documents = {
            it.id: Document(it.id, it.text, it.title, it.source, it.section, aliases=tuple(it.aliases)) for it in found
        }
        self._excerpter, self._known = Excerpter(asked.text, ""), {}

    def ndcg(self, ids):
        return self.asked.ndcg([self.documents[id_] for id_ in ids])

    def fused(self, fusion):
        return list(islice(FusedRecall(self.recalled, fusion).scores, DEFAULT_CANDIDATES))

    def reranked(self, fusion, prior):
        ids = self.fused(fusion)
        verdict = Verdict({at: judge(logit, "logit") for at, logit in enumerate(self.logits(ids))}, prior=prior)
        foreign = foreign_to(self.asked.text, {id_: self.documents[id_].text for id_ in ids})
        return [ids[at] for at in rank(ids, verdict, None, FusedRecall(self.recalled, fusion), foreign).kept]

    def logits(self, ids):
        if new := [id_ for id_ in ids if id_ not in self._known]:
            passages = [self.documents[id_].as_passage() for id_ in new]
            texts = {
                it.id: self._excerpter.excerpt(it)
                for it in mark_distant({each.id: each for each in passages}, self.recalled)
            }
            keys = {id_: f"{self._reranker}\n{self.asked.text}\n{text}" for id_, text in texts.items()}
            if missing := [id_ for id_ in new if keys[id_] not in self._logits]:
                documents = [{"id": id_, "text": texts[id_]} for id_ in missing]
                for result in self._server.rerank(self.asked.text, documents, reranker=self._reranker).results:
                    self._logits[keys[result.id]] = result.rerank_logit
            self._known |= {id_: self._logits[keys[id_]] for id_ in new}
        return [self._known[id_] for id_ in ids]


@contextmanager
def replays(data, names):
    with (
        sets.serving(data, names) as server,
        shelve.open(server.folder / "logits") as logits,
    ):
        yield {
            name: [Replay(server, name, asked, logits) for asked in sets.halves(data, name)[0] if asked.ideal]
            for name in names
        }


def tuning(data):
    """The best fusions by their own order, which callers get in an outage; then the prior for the best of them."""
    with replays(data, _SETS) as by_set:

        def row(setting, order):
            means = {name: fmean(it.ndcg(order(it)) for it in questions) for name, questions in by_set.items()}
            return (
                setting
                | {name: f"{mean:.3f}" for name, mean in means.items()}
                | {"mean": f"{fmean(means.values()):.4f}"}
            )

        leads = [
            it.recalled[1].matches[0][1] - it.recalled[1].matches[-1][1] for each in by_set.values() for it in each
        ]
        spread = round(fmean(leads), 1)
        print(f"The best cosine stands {fmean(leads):.3f} above the last, so the spread is {spread}.\n")
        rows = []
        for k, weight, by_lead in product((1, 2, 5, 60), (0.8, 1, 1.2, 1.5), (False, True)):
            fusion = Fusion("rrf", k, {DENSE: weight}, by_lead, spread)
            setting = {"k": k, "dense": str(weight), "by lead": str(by_lead)}
            rows.append((row(setting, lambda it, fusion=fusion: it.fused(fusion)), fusion))
        rows.sort(key=lambda entry: entry[0]["mean"], reverse=True)
        print_table([entry for entry, _ in rows[:_SHOWN]])
        # Of those that noise cannot tell from the best, the one that favours neither channel much.
        tied = [fusion for entry, fusion in rows if float(entry["mean"]) > float(rows[0][0]["mean"]) - _NOISE]
        best = min(tied, key=lambda fusion: abs(fusion.weight(DENSE) - 1))
        print(f"Chosen: {best}\n")
        print_table(
            [
                row({"prior": prior}, lambda it, prior=prior: it.reranked(best, prior))
                for prior in (0, 5, 10, 15, 20, 25)
            ]
        )


def thresholds(data):
    """A question counts as kept if an answer among its hits passes, and one with no answer as refused if none does.

    Near misses are the manual's unanswerable questions. Off-topic ones are each set's questions, asked of another set.
    """
    pairs = {
        "": (("cmrc2018", "fastapi"), ("fastapi", "scifact"), ("squad-dev", "cranfield"), ("scifact", "squad-dev"))
    }
    pairs["en"] = pairs[""][2:]
    rows = []
    for language, each in pairs.items():
        with sets.serving(data, {name for pair in each for name in pair}, language=language) as server:
            scores = {"answers kept": [], "off-topic refused": [], "near misses refused": []}
            for name, other in each:
                for asked in sets.halves(data, name)[0][:_ASKED]:
                    hits = server.retrieve(name, asked.text).hits
                    if not asked.ideal:
                        scores["near misses refused"].append(max(hit.rerank_score for hit in hits))
                        continue
                    if answers := [hit.rerank_score for hit in hits if asked.gain(hit)]:
                        scores["answers kept"].append(max(answers))
                    scores["off-topic refused"].append(
                        max(hit.rerank_score for hit in server.retrieve(other, asked.text).hits)
                    )
        for threshold in _THRESHOLDS:
            shares = {
                label: f"{fmean((score >= threshold) == ('kept' in label) for score in values):.0%} of {len(values)}"
                if values
                else "-"
                for label, values in scores.items()
            }
            rows.append({"reranker": default_reranker(language), "threshold": str(threshold)} | shares)
    print_table(rows)
