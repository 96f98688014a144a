"""An attached collection behind the `Searchable` protocol. Its channels may live in different engines."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from shortlist.resilience import budgets
from shortlist.resilience.deadline import Deadline
from shortlist.resilience.guard import report_degradation
from shortlist.stores.attached.health import Health
from shortlist.stores.attached.source import Source
from shortlist.stores.engines.connection import EngineConnection
from shortlist.stores.engines.settings import AttachedSettings, SourceSettings
from shortlist.stores.protocol import Fetched, Matches, Search, best_matches
from shortlist.values.collections import DENSE, KEYWORD, Collection, RankingSettings
from shortlist.values.documents import Document, Scope
from shortlist.values.errors import DependencyError, Reason, SetupError
from shortlist.values.results import Degradation
from shortlist.values.vectors import Vector

_MAX_FETCH = 128
_MAX_VERDICT_WAIT_S = 5.0


@dataclass(frozen=True, slots=True, order=True)
class _Matched:
    """A record that a search found. Of several with one id, the one with the best rank is returned."""

    rank: int
    is_dense: bool
    document: Document = field(compare=False)


class AttachedStore:
    """The keyword index, if there is one, is the authority on text, metadata and permissions.

    A dense index elsewhere may lag behind it, so its own copy is used only where the settings allow
    that, and only while the authority is down.
    """

    in_process = False

    def __init__(
        self, name: str, settings: AttachedSettings, connections: Mapping[str, EngineConnection], vector_space: str
    ) -> None:
        declared = {KEYWORD: settings.keyword, DENSE: _reading_alike(settings.dense, settings.keyword)}
        self._sources = {
            channel: Source(source, connections[source.store]) for channel, source in declared.items() if source
        }
        self._authority = next(iter(self._sources.values()))
        self._health = Health(self._authority.probe)
        dense = self._sources.get(DENSE)
        self._spare = (
            dense if dense and settings.allow_stale_permissions and dense.name != self._authority.name else None
        )
        self.name = f"attached:{name}"
        self.system = "+".join(dict.fromkeys(source.connection.client.system for source in self._sources.values()))
        self._collection = Collection(
            name, name, self.name, settings.language, settings.embedder, vector_space, channels=tuple(self._sources)
        )
        if settings.keyword and self._authority.connection.client.system == "qdrant":
            raise SetupError(
                f"attached.{name}.keyword cannot be in Qdrant, since it is not known how its terms were made"
            )

    def rank_by(self, ranking: RankingSettings) -> None:
        self._collection = replace(self._collection, ranking=ranking)

    async def collections(self, deadline: Deadline) -> list[Collection]:
        return self.last_seen_collections()

    def last_seen_collections(self) -> list[Collection]:
        return [self._collection]

    async def collection(self, name: str) -> Collection | None:
        return self._collection if name == self._collection.name else None

    async def count(self, collection: Collection, tenant: str) -> int:
        return await self._authority.count(Search(collection, Scope(tenant, None), 0))

    async def search_keyword(self, search: Search, query: str) -> Matches:
        return await self._search(KEYWORD, search, query)

    async def search_dense(self, search: Search, vector: Vector) -> Matches:
        return await self._search(DENSE, search, vector)

    async def find(self, search: Search) -> list[Document]:
        return await self._authority.find(search)

    async def get(self, search: Search, ids: Sequence[str], *, vectors: bool = False) -> Fetched:
        ids = ids[:_MAX_FETCH]
        documents = {id_: document for id_ in ids if (document := self._from_authority(search, id_))}
        if unread := [id_ for id_ in ids if id_ not in documents]:
            for record in await self._read(search, unread):
                # Of several with one id, the one whose text the dense index matched.
                matched = search.found.get((DENSE, record.id))
                if record.id not in documents or (matched and matched.document.text == record.text):
                    documents[record.id] = record
        return Fetched(list(documents.values()), len(ids), sum(len(document.text) for document in documents.values()))

    async def _search(self, channel: str, search: Search, wanted: str | Vector) -> Matches:
        found = await self._sources[channel].search(search, wanted)
        for rank, (document, _) in enumerate(found):
            matched, key = _Matched(rank, channel == DENSE, document), (channel, document.id)
            search.found[key] = min(matched, search.found.get(key, matched))
        return best_matches([document.id for document, _ in found], [score for _, score in found], search.limit)

    def _from_authority(self, search: Search, id_: str) -> Document | None:
        """What a search has read already. Two channels read alike only if they map the same fields of one index."""
        authority = self._authority
        channels = [
            channel
            for channel, source in self._sources.items()
            if (source.name, source.settings.fields) == (authority.name, authority.settings.fields)
        ]
        matches: list[_Matched] = [search.found[channel, id_] for channel in channels if (channel, id_) in search.found]
        return min(matches).document if matches else None

    async def _read(self, search: Search, ids: Sequence[str]) -> list[Document]:
        if self._spare is None:
            return await self._authority.read(search, ids)
        if not self._health.outage:
            deadline = search.deadline.within(budgets.stage_budget(search.deadline.remaining))
            try:
                return await self._authority.read(replace(search, deadline=deadline), ids)
            except DependencyError as error:
                # A costly filter or a short deadline must not be a way round the authority's permissions.
                await self._health.check(budgets.wait_budget(search.deadline.remaining, _MAX_VERDICT_WAIT_S))
                if not self._health.outage:
                    # No breaker counts this: one that opened would shut the spare out as well.
                    reason = Reason.DEADLINE if error.reason is Reason.TIMEOUT else error.reason
                    raise DependencyError(reason, str(error)) from None
        if search.report is None:
            raise DependencyError(Reason.CIRCUIT_OPEN, f"{self._authority.name} is down")
        detail = f"text and permissions are from {self._spare.name}, which may lag behind"
        outage = self._health.outage or Reason.UNAVAILABLE
        report_degradation(search.report, Degradation("read", self._authority.name, outage, detail))
        return await self._spare.read(search, ids)


def _reading_alike(dense: SourceSettings | None, keyword: SourceSettings | None) -> SourceSettings | None:
    """Over one index, the dense search reads the whole record, so that the hit is the very one that matched."""
    if dense and keyword and (dense.store, dense.index, dense.id) == (keyword.store, keyword.index, keyword.id):
        return keyword.model_copy(update={"vector": dense.vector})
    return dense
