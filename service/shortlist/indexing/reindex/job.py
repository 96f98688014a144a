"""One server's run of one reindex, from wherever the last run stopped."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import Any

from shortlist.catalog import Catalog
from shortlist.indexing.reindex.claims import advance, describe
from shortlist.indexing.reindex.copying import Copier
from shortlist.indexing.reindex.journal import SOME_DELETED, Journal, ids_in
from shortlist.indexing.reindex.pacing import Pacer
from shortlist.resilience.racing import abandon
from shortlist.values.collections import Collection, Reindex
from shortlist.values.documents import Scope
from shortlist.values.errors import DependencyError, DiskFullError, NotFoundError, ShortlistError, TakenAwayError
from shortlist.values.files import holds_records

log = logging.getLogger(__name__)


BEAT_S = 1.0
_AT_ONCE = 1_000
# Writers are stopped once the journal is this short, or has been emptied this often without becoming so.
_SHORT_JOURNAL = 64
_MAX_ROUNDS = 8
# They are let in again if the switch takes longer than this. The next try may take twice as long.
_SWITCH_S = (4, 8, 16, 32, 64)
_RETRY_S = (1, 2, 5, 15, 30)


class Job:
    """`source` has its reindex in the phase `copying`, with this server as the runner."""

    def __init__(self, catalog: Catalog, source: Collection, target: Collection, copier: Copier, pacer: Pacer) -> None:
        assert source.reindex is not None
        self._catalog = catalog
        self._source, self._target = source, target
        self._store = catalog.store_of(source)
        self._claim = source.reindex
        self._journal = Journal(self._store, source)
        self._copier = copier
        self._pacer = pacer
        self._copied = 0
        self._is_urgent = False
        self._switch_by: float | None = None
        self._changing_phase = asyncio.Lock()

    async def run(self) -> None:
        """Returns once it has switched."""
        tasks = [asyncio.create_task(self._work()), asyncio.create_task(self._beat())]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            min(done, key=tasks.index).result()
        finally:
            abandon(tasks)

    async def _work(self) -> None:
        await self._copy_everything()
        tries = 0
        while not await self._try_to_switch(_SWITCH_S[min(tries, len(_SWITCH_S) - 1)]):
            tries += 1

    async def _copy_everything(self) -> None:
        """What an earlier run copied is only compared."""
        target_store, everyone = self._catalog.store_of(self._target), Scope("", None)
        tenants = await self._patiently(partial(self._store.tenants, self._source, everyone))
        counted = {tenant for tenant in tenants if not holds_records(tenant)}
        counts = [await self._patiently(partial(self._store.count, self._source, tenant)) for tenant in counted]
        await self._patiently(partial(self._change, total=sum(counts)))
        for tenant in await self._patiently(partial(target_store.tenants, self._target, everyone)):
            await self._copy(tenant, [SOME_DELETED])
        for tenant in tenants:
            ids = await self._patiently(partial(self._store.all_ids, self._source, Scope(tenant, None)))
            await self._copy(tenant, ids, counts=tenant in counted)

    async def _try_to_switch(self, seconds: float) -> bool:
        """False when the writers had to be let in again."""
        for _ in range(_MAX_ROUNDS):
            if await self._empty_journal() <= _SHORT_JOURNAL:
                break
            # With rests, it might never catch up with the writers.
            self._is_urgent = True
        async with self._changing_phase:
            source = await self._change(phase="switching")
        self._switch_by = monotonic() + seconds
        await self._empty_journal()
        if self._switch_by is None:
            return False
        self._switch_by = None
        await self._catalog.store_of(self._target).change_collection(self._target, partial(_succeeding, source))
        await advance(self._catalog, source, lambda it: self._is_ours(it) and it.phase == "switching", phase="switched")
        return True

    async def _empty_journal(self) -> int:
        """Returns how many documents it named."""
        count = 0
        for tenant, notes in (await self._patiently(self._journal.notes)).items():
            await self._copy(tenant, ids := ids_in(notes))
            for start in range(0, len(notes), _AT_ONCE):
                await self._patiently(partial(self._journal.remove, tenant, notes[start : start + _AT_ONCE]))
            count += len(ids)
        return count

    async def _copy(self, tenant: str, ids: Sequence[str], *, counts: bool = False) -> None:
        if SOME_DELETED in ids:
            surplus = await self._patiently(partial(self._copier.surplus, tenant))
            ids = list({*ids, *surplus} - {SOME_DELETED})
        start = 0
        while lot := ids[start : start + (_AT_ONCE if self._switch_by else min(self._pacer.lot, _AT_ONCE))]:
            async with self._pacer.turn(len(lot), is_urgent=self._is_urgent or bool(self._switch_by)):
                await self._patiently(partial(self._copier.copy, tenant, lot))
            start += len(lot)
            self._copied += len(lot) * counts

    async def _patiently[T](self, step: Callable[[], Awaitable[T]]) -> T:
        """A provider that is down for an hour must not cost the work done so far, nor keep writers waiting."""
        failures = 0
        while True:
            try:
                result = await step()
            except NotFoundError, TakenAwayError:
                raise
            except (DependencyError, ShortlistError) as error:
                log.warning("the reindex of %s is held up: %s", self._source.name, describe(error))
                self._switch_by = None
                await self._change(phase="copying", error=describe(error))
                await asyncio.sleep(_RETRY_S[min(failures, len(_RETRY_S) - 1)])
                failures += 1
            else:
                if failures:
                    await self._change(error="")
                return result

    async def _beat(self) -> None:
        """Ends only by raising, once the reindex is no longer this server's."""
        while True:
            async with self._changing_phase:
                if self._switch_by and monotonic() > self._switch_by:
                    self._switch_by = None
                    await self._change(phase="copying")
            with suppress(DependencyError, DiskFullError):
                await self._change(copied=self._copied)
            await asyncio.sleep(BEAT_S)

    async def _change(self, **fields: Any) -> Collection:
        return await advance(self._catalog, self._source, self._is_ours, **fields)

    def _is_ours(self, reindex: Reindex) -> bool:
        is_claimed = (reindex.successor, reindex.runner) == (self._claim.successor, self._claim.runner)
        return is_claimed and reindex.phase in ("copying", "switching")


def _succeeding(source: Collection, target: Collection) -> Collection:
    is_new_model = source.dimensions > 0 and not source.shares_vectors_with(target)
    return replace(
        target,
        ranking=source.ranking,
        access_history=source.access_history,
        requires_vector_space=source.requires_vector_space or is_new_model,
    )
