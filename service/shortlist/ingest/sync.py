"""Brings a collection in step with one file, without loosening a permission or overwriting another file's document."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import groupby, islice
from pathlib import Path

from shortlist.ingest.access import AccessRules, Audience, audience_of, worth_remembering
from shortlist.ingest.history import History, marker
from shortlist.ingest.options import IngestOptions
from shortlist.ingest.prune import others_have_it
from shortlist.ingest.records import Passage
from shortlist.ingest.remote import RemoteCollection
from shortlist.ingest.stats import BadInputError, IngestStats
from shortlist.ingest.trees import SourceFile, Tree, is_gone
from shortlist.ingest.uploader import Upload, Uploader
from shortlist.v1.index_pb2 import ManifestEntry
from shortlist.values.errors import quoted

_LOOK_UP_AT_ONCE = 256


@dataclass(slots=True)
class Run:
    """What the files of one run share."""

    remote: RemoteCollection
    uploader: Uploader
    history: History
    trees: Sequence[Tree]
    options: IngestOptions
    stats: IngestStats
    # The file and line of each (tenant, id) so far.
    seen: dict[tuple[str, str], tuple[Path, int]] = field(default_factory=dict)


class FileSync:
    """One file's part in a run."""

    def __init__(self, file: SourceFile, run: Run) -> None:
        self.path = file.path
        self.origins = file.origins
        self.passages = 0
        self.had_problems = False
        self._run = run
        self._options = run.options
        self._before = run.history.of_file(file.origins)
        self._rules = AccessRules(run.options, self._before.audiences, run.history.of_collection)
        self._audiences: set[Audience] = set()
        self._contested: list[tuple[str, Passage, ManifestEntry]] = []
        self._refusals: set[str] = set()
        self._states_tenants = False

    def send(self, passages: Iterable[Passage | BadInputError]) -> None:
        passages = iter(passages)
        while chunk := list(islice(passages, _LOOK_UP_AT_ONCE)):
            by_tenant: defaultdict[str, list[Passage]] = defaultdict(list)
            for passage in chunk:
                if isinstance(passage, BadInputError):
                    self.report(passage)
                    continue
                self._states_tenants |= passage.statement.tenant is not None
                with self._refusing(passage):
                    tenant = self._rules.tenant(passage.statement)
                    by_tenant[tenant].append(passage)
            for tenant, group in by_tenant.items():
                self._send_group(tenant, group)

    def send_contested(self, read_whole: Container[str]) -> None:
        """Passages whose ids another file had. One that was `read_whole` and lacks them has let them go."""
        for tenant, passage, other in self._contested:
            if other.origin in read_whole or (tenant, other.id) in self._run.seen:
                self._send_one(tenant, passage, other)
            else:
                advice = "pass --id-prefix to keep both, or --replace"
                self.report(
                    BadInputError(f"the id {quoted(other.id)} belongs to {other.origin}; {advice}", passage.line)
                )

    def remove_stale(self) -> None:
        """Removes what the file had before and no file of this run has now, once the rest is stored."""
        if self._states_tenants and self._options.tenant:
            for origin in self.origins:
                self._before.passages |= self._run.history.in_other_tenants(origin)
        stale = [key for key in self._before.passages if self._speaks_for(key[0]) and key not in self._run.seen]
        if self._states_tenants and any(tree.name for tree in self._run.trees) and not self._options.force:
            named = {self._options.tenant or "", *self._run.stats.stated_tenants}
            if others := {tenant for tenant, _ in stale} - named:
                self._run.stats.problem(self.path, others_have_it(others))
                stale = [key for key in stale if key[0] in named]
        if self.had_problems or self.path in self._run.uploader.refused_paths:
            if stale:
                self._run.stats.say(f"{self.path}: {len(stale):,} earlier passages are kept until it is mended")
            return
        self._delete(self._update_markers(stale))
        self._run.stats.removed += self._delete(stale)

    def report(self, error: BadInputError) -> None:
        self.had_problems = True
        self._run.stats.problem(self.path, error)

    def _speaks_for(self, tenant: str) -> bool:
        """When the rows name their tenants, the file speaks for every tenant, even one that no row names any more."""
        if self._states_tenants:
            return True
        if self._options.tenant is not None:
            return tenant == self._options.tenant
        return not self.passages or tenant == next(iter(self._audiences)).tenant

    def _update_markers(self, stale: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
        """Writes those that are needed, and returns those that no longer are."""
        old = {key: audience for key, audience in self._before.markers.items() if self._speaks_for(key[0])}
        is_restated = self.passages and (self._options.public or self._options.principals)
        lost = {self._before.passages[key] for key in stale} | (set() if is_restated else set(old.values()))
        for audience in worth_remembering(lost, self._audiences):
            document = marker(self.origins[0], audience)
            if old.pop((audience.tenant, document.id), None) is None:
                self._run.remote.upsert(audience.tenant, document)
        return list(old)

    def _delete(self, keys: Iterable[tuple[str, str]]) -> int:
        by_tenant = groupby(sorted(keys), key=lambda key: key[0])
        return sum(self._run.remote.delete(tenant, [id_ for _, id_ in group]) for tenant, group in by_tenant)

    @contextmanager
    def _refusing(self, passage: Passage) -> Iterator[None]:
        """Each reason is given once for a file, since it tends to hold for every row."""
        try:
            yield
        except BadInputError as error:
            if str(error) in self._refusals:
                self._run.stats.problems += 1
            else:
                self._refusals.add(str(error))
                self.report(BadInputError(str(error), passage.line))

    def _send_group(self, tenant: str, passages: Sequence[Passage]) -> None:
        before = self._before.passages
        unknown = [passage.document.id for passage in passages if (tenant, passage.document.id) not in before]
        others = self._run.remote.entries(tenant, unknown)
        for passage in passages:
            other = others.get(passage.document.id)
            if other is None or self._may_displace(other):
                self._send_one(tenant, passage, other)
            else:
                self._contested.append((tenant, passage, other))

    def _may_displace(self, other: ManifestEntry) -> bool:
        # A file that is no longer there was moved or renamed.
        return other.origin in ("", *self.origins) or self._options.replace or is_gone(other.origin, self._run.trees)

    def _send_one(self, tenant: str, passage: Passage, other: ManifestEntry | None) -> None:
        """`other` has the passage's id now, and came from elsewhere."""
        id_ = passage.document.id
        if seen := self._run.seen.get((tenant, id_)):
            advice = "" if seen[0] == self.path else "; ingest the files separately, each with its own --id-prefix"
            self.report(
                BadInputError(f"the id {quoted(id_)} is already used at {seen[0]}:{seen[1]}{advice}", passage.line)
            )
            return
        own = self._before.passages.get((tenant, id_))
        earlier = own.principals if own else None
        displaced = audience_of(tenant, other.allowed_principals).principals if other else ()
        with self._refusing(passage):
            principals = self._rules.principals(passage.statement, earlier, displaced)
            self._run.stats.made_public += bool(earlier or displaced) and not principals
            self._run.seen[tenant, id_] = (self.path, passage.line)
            self.passages += 1
            self._audiences.add(audience_of(tenant, principals))
            self._run.stats.kept_restricted += bool(principals) and not (
                passage.statement.principals or self._options.principals
            )
            passage.document.allowed_principals.extend(principals)
            self._run.uploader.add(tenant, Upload(self.path, passage.line, passage.document))
