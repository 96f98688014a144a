"""Brings a collection in step with one file, without loosening a permission or overwriting another file's document."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from shortlist.ingest.files import origin_of
from shortlist.ingest.options import IngestOptions
from shortlist.ingest.records import Passage
from shortlist.ingest.remote import RemoteCollection
from shortlist.ingest.tally import BadInputError, Tally
from shortlist.ingest.uploader import Upload, Uploader
from shortlist.values import limits
from shortlist.values.errors import quoted

Principals = tuple[str, ...]

_LOOK_UP_AT_ONCE = 256
_NEEDS_PERMISSIONS = "give it principals, or pass --public"


@dataclass(slots=True)
class Run:
    """What the files of one run share. `all_were_restricted` is true when those ingested before all were."""

    remote: RemoteCollection
    uploader: Uploader
    options: IngestOptions
    tally: Tally
    all_were_restricted: bool = False
    # The file and line of each (tenant, id) so far.
    seen: dict[tuple[str, str], tuple[Path, int]] = field(default_factory=dict)


class FileSync:
    def __init__(self, path: Path, run: Run) -> None:
        self.path = path
        self.passages = 0
        self.had_problems = False
        self._run = run
        self._options = run.options
        self._origin = origin_of(path)
        self._before: dict[str, dict[str, Principals]] = {}
        self._audiences: dict[str, set[Principals]] = {}
        self._undecided: list[tuple[str, Passage]] = []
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
        # When the rows name their tenants, the file speaks for every tenant, even one that no row names any more.
        speaks_for_all = self._states_tenants and not self._options.tenant
        for tenant in self._run.remote.tenants(self._origin) if speaks_for_all else [self._options.tenant or ""]:
            self._earlier(tenant)
        self._send_undecided()

    def stale_ids(self) -> Iterable[tuple[str, list[str]]]:
        """For each tenant, what the file had before and no file of this run has now."""
        for tenant, before in self._before.items():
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
        else:
            return own or given or ""
        return None

    def _earlier(self, tenant: str) -> dict[str, Principals]:
        if tenant not in self._before:
            entries = self._run.remote.manifest(tenant, self._origin)
            self._before[tenant] = {entry.id: tuple(entry.allowed_principals) for entry in entries}
            self._audiences[tenant] = set(self._before[tenant].values())
        return self._before[tenant]

    def _send_group(self, tenant: str, passages: Sequence[Passage]) -> None:
        before = self._earlier(tenant)
        others = self._run.remote.entries(
            tenant, [each.document.id for each in passages if each.document.id not in before]
        )
        for passage in passages:
            id_ = passage.document.id
            other = others.get(id_)
            if clash := self._clash(tenant, id_, other.origin if other else ""):
                self.report(BadInputError(f"the id {quoted(id_)} {clash}", passage.line))
                continue
            self._run.seen[tenant, id_] = (self.path, passage.line)
            self.passages += 1
            self._states_principals |= bool(passage.document.allowed_principals)
            earlier = tuple(other.allowed_principals) if other else before.get(id_)
            if passage.document.allowed_principals or self._options.principals or self._options.public:
                self._upload(tenant, passage, self._options.principals)
            elif earlier is not None:
                self._keep(tenant, passage, earlier)
            elif self._run.all_were_restricted or any(self._audiences[tenant]):
                self._undecided.append((tenant, passage))
            else:
                self._upload(tenant, passage, ())

    def _clash(self, tenant: str, id_: str, other_origin: str) -> str | None:
        if seen := self._run.seen.get((tenant, id_)):
            advice = "" if seen[0] == self.path else "; ingest the files separately, each with its own --id-prefix"
            return f"is already used at {seen[0]}:{seen[1]}{advice}"
        # A file that is no longer there was moved or renamed.
        if other_origin not in ("", self._origin) and not self._options.replace and Path(other_origin).exists():
            return f"belongs to {other_origin}; pass --id-prefix to keep both, or --replace"
        return None

    def _send_undecided(self) -> None:
        """New passages that state no principals, among earlier ones that were restricted."""
        for tenant, passage in self._undecided:
            audiences = self._audiences[tenant]
            if self._states_principals and (() in audiences or not audiences):
                # The file says row by row what is restricted.
                self._upload(tenant, passage, ())
            elif len(audiences) == 1:
                self._keep(tenant, passage, next(iter(audiences)))
            elif audiences:
                self.report(
                    BadInputError(f"it is new in a file with restricted passages; {_NEEDS_PERMISSIONS}", passage.line)
                )
            else:
                self.report(
                    BadInputError(f"it is new, and the files beside it are all restricted; {_NEEDS_PERMISSIONS}")
                )
                return

    def _keep(self, tenant: str, passage: Passage, earlier: Principals) -> None:
        self._run.tally.kept_restricted += bool(earlier)
        self._upload(tenant, passage, earlier)

    def _upload(self, tenant: str, passage: Passage, default_principals: Principals) -> None:
        if not passage.document.allowed_principals:
            passage.document.allowed_principals.extend(default_principals)
        self._run.uploader.add(tenant, Upload(self.path, passage.line, passage.document))
