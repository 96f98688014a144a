"""Brings a collection in step with one file, without loosening a permission or overwriting another file's document."""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from shortlist.ingest.files import origin_of
from shortlist.ingest.history import History, Principals
from shortlist.ingest.options import IngestOptions
from shortlist.ingest.records import Passage
from shortlist.ingest.remote import RemoteCollection
from shortlist.ingest.tally import BadInputError, Tally
from shortlist.ingest.uploader import Upload, Uploader
from shortlist.v1.index_pb2 import ManifestEntry
from shortlist.values import limits
from shortlist.values.errors import quoted

_LOOK_UP_AT_ONCE = 256
_NEEDS_PERMISSIONS = "give it principals, or pass --public"


@dataclass(slots=True)
class Run:
    """What the files of one run share."""

    remote: RemoteCollection
    uploader: Uploader
    history: History
    options: IngestOptions
    tally: Tally
    # The file and line of each (tenant, id) so far.
    seen: dict[tuple[str, str], tuple[Path, int]] = field(default_factory=dict)


class FileSync:
    def __init__(self, path: Path, run: Run) -> None:
        self.path = path
        self.origin = origin_of(path)
        self.passages = 0
        self.had_problems = False
        self._run = run
        self._options = run.options
        self._before = run.history.of(self.origin)
        self._audiences = {principals for ids in self._before.values() for principals in ids.values()}
        self._undecided: list[tuple[str, Passage]] = []
        self._contested: list[tuple[str, Passage, ManifestEntry]] = []
        self._states_principals = False
        self._states_tenants = False

    def send(self, passages: Iterable[Passage | BadInputError]) -> None:
        passages = iter(passages)
        while chunk := list(islice(passages, _LOOK_UP_AT_ONCE)):
            by_tenant: defaultdict[str, list[Passage]] = defaultdict(list)
            for passage in chunk:
                if isinstance(passage, BadInputError):
                    self.report(passage)
                elif (tenant := self._tenant_of(passage)) is not None:
                    by_tenant[tenant].append(passage)
            for tenant, group in by_tenant.items():
                self._send_group(tenant, group)
        self._send_undecided()

    def send_contested(self, read_whole: Container[str]) -> None:
        """Passages whose ids another file had. One that was `read_whole` and lacks them has let them go."""
        for tenant, passage, other in self._contested:
            if other.origin in read_whole or (tenant, other.id) in self._run.seen:
                self._send_one(tenant, passage, tuple(other.allowed_principals))
            else:
                advice = "pass --id-prefix to keep both, or --replace"
                self.report(
                    BadInputError(f"the id {quoted(other.id)} belongs to {other.origin}; {advice}", passage.line)
                )

    def stale_ids(self) -> Iterable[tuple[str, list[str]]]:
        """For each tenant, what the file had before and no file of this run has now."""
        # When the rows name their tenants, the file speaks for every tenant, even one that no row names any more.
        speaks_for_all = self._states_tenants or not self.passages
        for tenant, before in self._before.items():
            if speaks_for_all or tenant == (self._options.tenant or ""):
                yield tenant, [id_ for id_ in before if (tenant, id_) not in self._run.seen]

    def report(self, error: BadInputError) -> None:
        self.had_problems = True
        self._run.tally.problem(self.path, error)

    def _tenant_of(self, passage: Passage) -> str | None:
        given, own = self._options.tenant, passage.tenant
        self._states_tenants |= own is not None
        if own is not None and given and own != given:
            self.report(BadInputError(f"its tenant is {quoted(own)}, but --tenant is {quoted(given)}", passage.line))
        elif len(own or "") > limits.TENANT:
            self.report(BadInputError(f"its tenant is over {limits.TENANT} characters", passage.line))
        elif own is None and given is None and self._before and "" not in self._before:
            earlier = quoted(next(iter(self._before)))
            raise BadInputError(
                f"it was ingested for the tenant {earlier}; name the tenant or its column, or pass --tenant ''"
            )
        else:
            return own or given or ""
        return None

    def _send_group(self, tenant: str, passages: Sequence[Passage]) -> None:
        before = self._before.get(tenant, {})
        others = self._run.remote.entries(
            tenant, [each.document.id for each in passages if each.document.id not in before]
        )
        for passage in passages:
            other = others.get(passage.document.id)
            # A file that is no longer there was moved or renamed.
            if (
                other
                and other.origin not in ("", self.origin)
                and not self._options.replace
                and Path(other.origin).exists()
            ):
                self._contested.append((tenant, passage, other))
            else:
                self._send_one(
                    tenant, passage, tuple(other.allowed_principals) if other else before.get(passage.document.id)
                )

    def _send_one(self, tenant: str, passage: Passage, earlier: Principals | None) -> None:
        id_ = passage.document.id
        if seen := self._run.seen.get((tenant, id_)):
            advice = "" if seen[0] == self.path else "; ingest the files separately, each with its own --id-prefix"
            self.report(
                BadInputError(f"the id {quoted(id_)} is already used at {seen[0]}:{seen[1]}{advice}", passage.line)
            )
            return
        self._run.seen[tenant, id_] = (self.path, passage.line)
        self.passages += 1
        self._states_principals |= bool(passage.document.allowed_principals)
        if passage.document.allowed_principals or self._options.principals or self._options.public:
            self._upload(tenant, passage, self._options.principals)
        elif earlier is not None:
            self._keep(tenant, passage, earlier)
        elif any(self._audiences) if self._before else self._run.history.suspects_new_files(tenant):
            self._undecided.append((tenant, passage))
        else:
            self._upload(tenant, passage, ())

    def _send_undecided(self) -> None:
        """New passages that state no principals, where earlier ones were restricted."""
        for tenant, passage in self._undecided:
            if self._states_principals and (() in self._audiences or not self._before):
                # The file says row by row what is restricted.
                self._upload(tenant, passage, ())
            elif len(self._audiences) == 1:
                self._keep(tenant, passage, next(iter(self._audiences)))
            elif self._before:
                self.report(
                    BadInputError(f"it is new in a file with restricted passages; {_NEEDS_PERMISSIONS}", passage.line)
                )
            else:
                raise BadInputError(
                    f"it is new, and {self._run.history.suspects_new_files(tenant)}; {_NEEDS_PERMISSIONS}"
                )

    def _keep(self, tenant: str, passage: Passage, earlier: Principals) -> None:
        self._run.tally.kept_restricted += bool(earlier)
        self._upload(tenant, passage, earlier)

    def _upload(self, tenant: str, passage: Passage, default_principals: Principals) -> None:
        if not passage.document.allowed_principals:
            passage.document.allowed_principals.extend(default_principals)
        self._run.uploader.add(tenant, Upload(self.path, passage.line, passage.document))
