"""Stores a new version of a file."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from collections.abc import Collection as Several
from dataclasses import replace
from typing import NamedTuple

from shortlist.catalog import Catalog
from shortlist.indexing.documents import Indexer
from shortlist.indexing.files.access import FileAccess, narrowed, restated, with_audiences
from shortlist.indexing.files.naming import Namer
from shortlist.indexing.files.records import saving
from shortlist.indexing.files.replacement import Replacement
from shortlist.indexing.files.stored import Earlier, StoredPassages, with_principals
from shortlist.indexing.vectors import check_own_vectors
from shortlist.resilience.deadline import Caller
from shortlist.resilience.work import compute, in_thread
from shortlist.values import limits
from shortlist.values.checkpoints import QUICK_SIZE, checkpointed
from shortlist.values.collections import Collection
from shortlist.values.documents import Document
from shortlist.values.errors import BadInputError, InvalidArgumentError, quoted
from shortlist.values.files import (
    TAKEN_ID,
    FilePassage,
    FileRecord,
    Outcome,
    Principals,
    Problem,
    ReadFile,
    Terms,
    common_readers,
)
from shortlist.values.spool import read_spool

_WORD = re.compile(r"\w+")
_TELLING_CHARACTERS = 32


class _Named(NamedTuple):
    passage: FilePassage
    document: Document


class Put:
    """`before` is the file's record, and `asked` has what the call says of the new version."""

    def __init__(
        self,
        catalog: Catalog,
        collection: Collection,
        before: FileRecord,
        asked: FileRecord,
        terms: Terms,
        caller: Caller,
    ) -> None:
        self.collection, self.file = collection, asked
        self.progress = 0.0
        # The line of each row that has an id of its own, by tenant and id.
        self.own_ids: dict[tuple[str, str], int] = {}
        # By tenant, the origins of other files whose passages it may take.
        self.displaced: defaultdict[str, set[str]] = defaultdict(set)
        self._catalog, self._before, self._terms, self._caller = catalog, before, terms, caller
        self._stored = StoredPassages(catalog, collection)
        self._namer = Namer(asked)
        self._earlier: dict[str, Earlier] = {}
        self._written: defaultdict[str, set[str]] = defaultdict(set)
        self._audiences: set[Principals] = set()
        self._refusals: dict[str, int] = {}
        self._refused = 0

    async def run(self, read: ReadFile, indexer: Indexer, others: Several[Put]) -> Outcome:
        """`others` are the puts that are under way, whose ids are not in the store yet."""
        before = await self._look_back(read)
        access = FileAccess(self._terms, self.file.options, before, await indexer.access_history(self.collection))
        access.check(read)
        replacement = Replacement(
            self._catalog, indexer, self.collection, saving(self._pending(before, read)), self._caller
        )
        batches = ((len(batch), self._by_tenant(batch, access)) for batch in read_spool(read.spool))
        # Not through `compute`, since it cannot be repeated.
        while batch := next(batches, None) if read.size <= QUICK_SIZE else await in_thread(next, batches, None):
            count, by_tenant = batch
            for tenant, named in by_tenant.items():
                documents = await self._admit(tenant, named, access, others)
                former_ids = filter(None, map(self._earlier[tenant].id_of_text, documents))
                await replacement.add(tenant, documents, list(former_ids))
            self.progress += count / read.passages
        problems = self._problems(read)
        if problems and not any(self._written.values()):
            raise BadInputError(problems[0].message, problems[0].line)
        spared = await self._narrow_the_spared(replacement)
        stale = {
            tenant: [id_ for id_ in earlier.principals if id_ not in self._written[tenant]]
            for tenant, earlier in self._earlier.items()
        }
        is_complete = not (spared or self._refused or self._terms.only_narrows)
        after = replace(self._record(before, read), problems=problems, is_complete=is_complete)
        await replacement.finish(stale, saving(after))
        return Outcome(after, replacement.embedded, sum(map(len, stale.values())))

    async def _look_back(self, read: ReadFile) -> FileRecord:
        """Reads the file's stored passages, and returns its record as they show it."""
        before, is_spared = self._before, await compute(_is_in_unread_lines, read, self.file.options.id_prefix)
        named = read.tenants if self._terms.file_names_tenants else set()
        for tenant in (tenants := {*before.tenants, *named}):
            self._terms.require_tenant(tenant)
        for tenant in await self._stored.own_tenants(before, tenants):
            self._earlier[tenant] = await self._stored.earlier(before, tenant, is_spared)
        if before.tenant and not before.checksum and self._earlier[before.tenant].principals:
            self.displaced[before.tenant].add(before.path)
        held = tuple(tenant for tenant, earlier in self._earlier.items() if earlier.principals)
        audiences = {audience for earlier in self._earlier.values() for audience in set(earlier.principals.values())}
        return with_audiences(replace(before, tenants=held or before.tenants), audiences)

    def _by_tenant(self, batch: Sequence[FilePassage], access: FileAccess) -> dict[str, list[_Named]]:
        by_tenant = defaultdict(list)
        for passage in checkpointed(batch):
            try:
                if (tenant := access.tenant(passage.statement)) not in self._earlier:
                    raise BadInputError(f"the tenant {quoted(tenant)} has a file of its own at this path")
                by_tenant[tenant].append(_Named(passage, self._namer.name(passage, tenant)))
            except BadInputError as error:
                self._refuse(passage, error)
        return by_tenant

    async def _admit(
        self, tenant: str, named: Sequence[_Named], access: FileAccess, others: Several[Put]
    ) -> list[Document]:
        """Those that may be stored, with their readers."""
        named = [each for each in named if not each.passage.document.id or self._reserve(tenant, each.passage, others)]
        earlier = self._earlier[tenant]
        new_ids = [id_ for passage, _ in named if (id_ := passage.document.id) and id_ not in earlier.principals]
        displaced = {other.id: other async for found in self._stored.read(tenant, new_ids) for other in found}
        admitted = []
        for passage, document in named:
            try:
                if document.vector is not None:
                    await self._check_vector(document)
                had = self._had(passage, document, earlier, displaced.get(document.id))
                principals = access.principals(passage.statement, had)
            except BadInputError as error:
                self._refuse(passage, error)
                continue
            if (allowed := self._within_terms(principals, document, earlier)) is not None:
                admitted.append(with_principals(document, allowed))
                if (other := displaced.get(document.id)) and other.origin:
                    self.displaced[tenant].add(other.origin)
                self._written[tenant].add(document.id)
                self._audiences.add(allowed)
        return admitted

    def _reserve(self, tenant: str, passage: FilePassage, others: Several[Put]) -> bool:
        key = (tenant, id_ := passage.document.id)
        if key in self.own_ids:
            error = BadInputError(f"the id {quoted(id_)} is already used at line {self.own_ids[key]}")
        elif owner := next(
            (it for it in others if key in it.own_ids and it.collection.line == self.collection.line), None
        ):
            error = _taken(id_, owner.file.path)
        else:
            self.own_ids[key] = passage.line
            return True
        self._refuse(passage, error)
        return False

    def _had(
        self, passage: FilePassage, document: Document, earlier: Earlier, displaced: Document | None
    ) -> Principals | None:
        if displaced and not self._terms.takes_ids:
            raise _taken(displaced.id, displaced.origin)
        if displaced and displaced.allowed_principals:
            return displaced.allowed_principals
        is_known = passage.document.id or document.id in earlier.principals
        return earlier.principals.get(document.id if is_known else earlier.id_of_text(document) or "")

    def _within_terms(self, principals: Principals, document: Document, earlier: Earlier) -> Principals | None:
        if not self._terms.only_narrows:
            return principals
        same_text = earlier.id_of_text(document)
        return None if same_text is None else common_readers(principals, earlier.principals[same_text])

    async def _check_vector(self, document: Document) -> None:
        space = self.file.options.vector_space
        try:
            self.collection = await check_own_vectors(self._catalog, self.collection, [document], space, self._caller)
        except InvalidArgumentError as error:
            raise BadInputError(str(error).removeprefix("documents[0].")) from None

    def _refuse(self, passage: FilePassage, error: BadInputError) -> None:
        """Its earlier version stays. Each reason is given once, since it tends to hold for every row."""
        self._refused += 1
        if len(self._refusals) < limits.PROBLEMS:
            self._refusals.setdefault(str(error), 0 if passage.is_prose else passage.line)
        for earlier in self._earlier.values():
            earlier.spared.add(passage.document.id or earlier.id_of_text(passage.document) or "")

    async def _narrow_the_spared(self, replacement: Replacement) -> int:
        """They are the earlier versions of rows that could not be stored, and must gain no reader by that."""
        count = 0
        for tenant, earlier in self._earlier.items():
            ids = sorted((earlier.spared & earlier.principals.keys()) - self._written[tenant])
            async for documents in self._stored.read(tenant, ids, vectors=True):
                judged = ((it, narrowed(earlier.principals[it.id], self._before, self._terms)) for it in documents)
                kept = [
                    replace(it, allowed_principals=left, origin=self.file.path)
                    for it, left in judged
                    if left is not None
                ]
                await replacement.add(tenant, kept)
                self._written[tenant].update(document.id for document in kept)
                self._audiences.update(document.allowed_principals for document in kept)
                count += len(kept)
        return count

    def _problems(self, read: ReadFile) -> tuple[Problem, ...]:
        refusals = [Problem(line, message) for message, line in self._refusals.items()]
        named = sorted([*read.problems, *refusals], key=lambda problem: problem.line)[: limits.PROBLEMS]
        more = read.bad_rows + self._refused - len(named)
        return (*named, *([Problem(0, f"{more:,} more of its rows are not stored either")] if more else []))

    def _pending(self, before: FileRecord, read: ReadFile) -> FileRecord:
        """Until the write is done, the record is shown to nobody whom the new version may shut out."""
        readers = self._terms.readers
        return replace(
            before,
            is_complete=False,
            tenants=tuple(sorted({*before.tenants, *(read.tenants & self._earlier.keys())})),
            public=before.public and not read.principals and not (readers and readers.principals),
            states_readers=before.states_readers or bool(read.principals),
            marks=self.file.marks,
        )

    def _record(self, before: FileRecord, read: ReadFile) -> FileRecord:
        readers = self._terms.readers
        is_open = not (before.principals or before.is_mixed) and bool(readers or before.public)
        summary = replace(self.file, principals=before.principals, public=is_open, is_mixed=before.is_mixed)
        return replace(
            with_audiences(restated(summary, self._terms), self._audiences),
            passages=sum(map(len, self._written.values())),
            tenants=tuple(sorted(tenant for tenant, ids in self._written.items() if ids)) or before.tenants,
            given_readers=readers,
            states_readers=bool(read.principals),
            notes=tuple(read.notes[: limits.PROBLEMS]),
            head_id=self._namer.head_id,
            is_titled_by_name=self._namer.is_titled_by_name,
        )


def _taken(id_: str, origin: str) -> BadInputError:
    owner = quoted(origin) if origin else "a document that no file wrote"
    return BadInputError(f"the id {quoted(id_)} belongs to {owner}; {TAKEN_ID}")


def _is_in_unread_lines(read: ReadFile, id_prefix: str) -> Callable[[Document], bool]:
    """Tells a stored row that may have become unreadable, by its id or its opening words, from one that is gone."""
    if not (lines := read.unread_lines):
        return lambda _: lines is None
    words = set(_WORD.findall(lines))

    def is_in_them(document: Document) -> bool:
        id_ = re.sub(r"#\d+$", "", document.id.removeprefix(id_prefix))
        opening = _WORD.findall(document.text[:_TELLING_CHARACTERS])
        return words.issuperset(_WORD.findall(id_)) or (len(opening) > 2 and words.issuperset(opening[:-1]))

    return is_in_them
