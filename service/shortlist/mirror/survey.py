"""Gathers what a plan needs: the names of the paths, the files on disk, and the server's records."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from shortlist.mirror.folders import Folders, Root, path_for
from shortlist.mirror.options import IngestOptions
from shortlist.mirror.paths import is_within, upwards
from shortlist.mirror.plan import Situation
from shortlist.mirror.remote import RemoteCollection, RemoteFiles
from shortlist.mirror.report import Report
from shortlist.mirror.rules import Rules, read_rules
from shortlist.mirror.takeover import Takeover, stored_origins, take_over
from shortlist.mirror.walk import Drive, Walk
from shortlist.reading.formats import is_export, suffix_of
from shortlist.v1 import file_pb2 as pb
from shortlist.v1.index_pb2 import ListTenantsResponse
from shortlist.values.errors import InvalidArgumentError, quoted

_EXPORT_SUFFIXES = (".jsonl", ".ndjson", ".json")


@dataclass(slots=True)
class Survey:
    """One tenant's part of a run. `renames` move records into the folder around them, ahead of the plan."""

    tenant: str
    roots: Sequence[Root]
    folders: Folders
    takeover: Takeover
    renames: Mapping[str, str | None]
    situation: Situation


def is_an_export(path: Path) -> bool:
    with suppress(OSError):
        return suffix_of(path.name) in _EXPORT_SUFFIXES and is_export(path)
    return False


class Surveyor:
    """`remote` is None when the collection does not exist yet."""

    def __init__(self, remote: RemoteCollection | None, options: IngestOptions, report: Report) -> None:
        self._remote, self._options, self._report = remote, options, report
        self._held = remote.tenants() if remote else ListTenantsResponse()

    def survey(self, paths: Sequence[Path]) -> list[Survey]:
        folders, by_tenant = self._folders(), defaultdict[str, list[Root]](list)
        access = read_rules(self._options.access) if self._options.access else {}
        if "" in access and (self._options.public or self._options.principals):
            raise InvalidArgumentError('has a rule for "/", so leave out --public and --principal', field="--access")
        for root in sorted(map(Root.at, paths), key=lambda root: len(root.location)):
            tenant = self._tenant_of(root, folders)
            folders.setdefault(tenant, Folders({})).add(root, self._options, access, self._report.say)
            by_tenant[tenant].append(root)
        return [self._survey(tenant, roots, folders[tenant]) for tenant, roots in by_tenant.items()]

    def _files_of(self, tenant: str) -> RemoteFiles | None:
        return RemoteFiles(self._remote.client, self._remote.name, tenant) if self._remote else None

    def _folders(self) -> dict[str, Folders]:
        """By tenant. Without --tenant, a folder may be any tenant's."""
        tenants, found = [self._options.tenant or ""], dict[str, Folders]()
        for tenant in tenants:
            if remote := self._files_of(tenant):
                saved, others = remote.folders()
                found[tenant] = Folders(saved)
                tenants += others if self._options.tenant is None and not tenant else []
        return found

    def _tenant_of(self, root: Root, folders: Mapping[str, Folders]) -> str:
        if self._options.tenant is not None:
            return self._options.tenant
        placed = [] if self._options.name else [tenant for tenant, known in folders.items() if known.known_place(root)]
        tenants = placed or [
            it for it, known in folders.items() if is_within(path_for(root, self._options), known.by_path)
        ]
        if tenants[1:] or (any(tenants) and not (placed or self._options.name)):
            whose = " and ".join(map(quoted, tenants[:2]))
            raise InvalidArgumentError(f"the name of {root.disk} is known in the tenant {whose}; pass --tenant")
        return tenants[0] if tenants else ""

    def _survey(self, tenant: str, roots: Sequence[Root], folders: Folders) -> Survey:
        _refuse_clashes(roots)
        drive, rules, paths = Drive(), Rules(folders.by_path), [root.path for root in roots]
        for root in roots:
            Walk(root, rules, self._options, drive, self._report).run()
        remote, is_given = self._files_of(tenant), self._has_given_tenant(roots, folders)
        # Other folders' records matter only for the restrictions that their text may bring.
        is_narrow = len(roots) == 1 and not (self._held.has_held_restricted or folders.renamed)
        records = {file.path: file for file in remote.files(paths[0] if is_narrow else "")} if remote else {}
        takeover = Takeover()
        if self._remote and (new := [root for root in roots if root.is_new]):
            tenants = [it for it in self._held.tenants if not tenant or it == tenant]
            stored = stored_origins(self._remote, new, tenants)
            takeover = take_over(
                new, stored, folders, tenant, any_tenant=not is_given, present=drive.files, recorded=records
            )
        records |= {record.path: record for record in takeover.records}
        renames = _rename(records, folders.renamed)
        self._look_into(drive, records)
        self._refuse_namesakes(roots, drive, records)
        terms = pb.FileTerms(
            lifts_restrictions=self._options.lift_restrictions,
            file_names_tenants=not tenant,
            keeps_tenant=not (tenant or is_given),
            takes_ids=self._options.replace,
            was_unrestricted=not self._held.has_held_restricted,
            was_single_tenant=not self._held.has_held_other_tenants,
        )
        situation = Situation(paths, drive, rules, records, remote.reader_version if remote else 0, terms)
        return Survey(tenant, roots, folders, takeover, renames, situation)

    def _has_given_tenant(self, roots: Sequence[Root], folders: Folders) -> bool:
        given = {path for path, folder in folders.by_path.items() if folder.has_given_tenant}
        return self._options.tenant is not None or all(is_within(root.path, given) for root in roots)

    def _look_into(self, drive: Drive, records: Mapping[str, pb.File]) -> None:
        """Opens only the files that may have changed. One that cannot be opened is reported when it is sent."""
        sizes = {record.size for record in records.values()}
        for path, file in list(drive.files.items()):
            if (record := records.get(path)) and record.is_complete and record.marks.etag == file.etag:
                file.checksum = record.checksum
            elif path.lower().endswith(_EXPORT_SUFFIXES) and is_an_export(Path(file.disk)):
                self._report.skip(drive.files.pop(path).disk, "it is an export, which is restored only when named")
                drive.left_out.add(path)
            elif file.size in sizes:
                with suppress(OSError), Path(file.disk).open("rb") as content:
                    file.checksum = hashlib.file_digest(content, "sha256").hexdigest()

    def _refuse_namesakes(self, roots: Sequence[Root], drive: Drive, records: Mapping[str, pb.File]) -> None:
        """Names such as README.md say too little for one file to replace another unasked."""
        for root in (root for root in roots if root.elsewhere):
            record, file = records.get(root.path), drive.files.get(root.path)
            if record and file and record.checksum != file.checksum and not self._options.replace:
                advice = "pass --replace if this is a newer version, or --as NAME to keep both"
                raise InvalidArgumentError(f"{root.path} was ingested from {root.elsewhere}; {advice}")
            if root.is_folder:
                self._report.say(
                    f"{root.disk} is taken for the folder {root.path} that was ingested from {root.elsewhere}"
                )


def _refuse_clashes(roots: Sequence[Root]) -> None:
    first: dict[str, Root] = {}
    for root in roots:
        if (other := first.setdefault(root.path, root)).location != root.location:
            advice = "give the folder that holds both, or ingest each with its own --as"
            raise InvalidArgumentError(f"{other.disk} and {root.disk} have the same name; {advice}")


def _rename(records: dict[str, pb.File], folders: Mapping[str, str]) -> dict[str, str | None]:
    """Gives the `records` their new paths. One whose new path is taken has None, and is to be deleted."""
    renames: dict[str, str | None] = {}
    for path in list(records) if folders else ():
        if old := next((above for above in upwards(path) if above in folders), None):
            record = records.pop(path)
            record.path = folders[old] + path[len(old) :]
            renames[path] = record.path if records.setdefault(record.path, record) is record else None
    return renames
