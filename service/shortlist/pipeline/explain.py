"""Traces each document through the stages of one Retrieve."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from shortlist.values.documents import Document, Scope
from shortlist.values.filters import check
from shortlist.values.results import Explanation, Outcome, Recall, Recalled
from shortlist.values.steps import Steps


def recall_places(recalled: Sequence[Recalled], ids: Collection[str]) -> Mapping[str, list[Recall]]:
    places: defaultdict[str, list[Recall]] = defaultdict(list)
    for ranked in recalled:
        for rank, (id_, score) in enumerate(ranked.matches, 1):
            if id_ in ids:
                places[id_].append(Recall(ranked.channel, rank, score, ranked.variant))
    return places


@dataclass(slots=True)
class Outcomes:
    """What became of each document. The first thing to drop one is what counts."""

    by_id: dict[str, Outcome] = field(default_factory=dict)
    reranked: dict[str, float] = field(default_factory=dict)
    boosts: dict[str, float] = field(default_factory=dict)

    def settle(self, documents: Iterable[Document], outcome: Outcome) -> None:
        for document in documents:
            self.by_id.setdefault(document.id, outcome)

    def explain(self, recalled: Sequence[Recalled], fused: Mapping[str, float]) -> list[Explanation]:
        """Only documents that were read, and so checked against the scope, have an outcome and are listed."""
        places = recall_places(recalled, self.by_id)
        rerank_ranks = {id_: rank for rank, id_ in enumerate(self.reranked, 1)}
        return [
            Explanation(
                id_,
                self.by_id[id_],
                places[id_],
                rank,
                fused[id_],
                rerank_ranks.get(id_),
                self.reranked.get(id_),
                self.boosts.get(id_, 0),
            )
            for rank, id_ in enumerate((id_ for id_ in fused if id_ in self.by_id), 1)
        ]


def explain_absent(ids: Sequence[str], readable: Mapping[str, Document], scope: Scope) -> Steps[list[Explanation]]:
    """Of documents that no channel recalled."""
    explanations = []
    for id_ in ids:
        if id_ not in readable:
            outcome = Outcome.NOT_FOUND
        elif scope.filter and not (yield from check(scope.filter, readable[id_].filterable)):
            outcome = Outcome.FILTERED_OUT
        else:
            outcome = Outcome.NOT_RECALLED
        explanations.append(Explanation(id_, outcome))
    return explanations
