"""Chooses the built-in fusion, prior and thresholds, on the first half of each set's questions.

The server recalls and scores once, and the pipeline's own ranking is then replayed for each setting.
"""

import shelve
from contextlib import contextmanager

from shortlist.text.excerpts import Excerpter
from shortlist.values.collections import CHANNELS, default_reranker
from shortlist.values.documents import Document
from shortlist.values.results import Recalled
from tests.benchmarks import sets


class Replay:
    """One question, with all that was recalled for it."""

    def __init__(self, server, name, asked, language, logits):
        self.asked, self._server, self._logits = asked, server, logits
        self._reranker = default_reranker(language)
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
        self._excerpter, self._known = Excerpter(asked.text, language), {}

    def logits(self, ids):
        if new := [id_ for id_ in ids if id_ not in self._known]:
            texts = {id_: self._excerpter.excerpt(self.documents[id_].as_passage()) for id_ in new}
            keys = {id_: f"{self._reranker}\n{self.asked.text}\n{text}" for id_, text in texts.items()}
            if missing := [id_ for id_ in new if keys[id_] not in self._logits]:
                documents = [{"id": id_, "text": texts[id_]} for id_ in missing]
                for result in self._server.rerank(self.asked.text, documents, reranker=self._reranker).results:
                    self._logits[keys[result.id]] = result.rerank_logit
            self._known |= {id_: self._logits[keys[id_]] for id_ in new}
        return [self._known[id_] for id_ in ids]


@contextmanager
def replays(data, names, language="", half=0):
    with (
        sets.serving(data, names, language=language) as server,
        shelve.open(server.folder / "logits") as logits,
    ):
        yield {
            name: [Replay(server, name, asked, language, logits) for asked in sets.halves(data, name)[half]]
            for name in names
        }
