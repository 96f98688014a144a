"""Works out the calls that make a tenant's records those of a drive. It reads nothing and changes nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from shortlist.mirror.audience import Audience, audience_of
from shortlist.mirror.options import IngestOptions
from shortlist.mirror.origins import Origins, restriction_of
from shortlist.mirror.paths import is_within, upwards
from shortlist.mirror.rules import Rules
from shortlist.mirror.walk import Drive, LocalFile
from shortlist.v1 import file_pb2 as pb
from shortlist.values.files import Principals, common_readers
from shortlist.values.instants import time_as_text
from shortlist.wire.documents import write_metadata

ADDED, CHANGED, MOVED, RESTRICTED, OPENED, RELABELLED, REMOVED, HELD, UNREADABLE, UNCHANGED = OUTCOMES = (
    *("added", "changed", "moved", "restricted", "opened", "relabelled", "removed", "held back", "unreadable"),
    "unchanged",
)
# Hashing a smaller file again costs less than a call to note its new etag.
_WORTH_NOTING_BYTES = 1024 * 1024
_NO_RECORD = pb.File()


class Put(NamedTuple):
    """`narrowing` takes away the readers that it must lose, should its new version not be stored."""

    file: LocalFile
    request: pb.PutFileRequest
    narrowing: pb.UpdateFileRequest


@dataclass(slots=True)
class Plan:
    """The calls are made in this order, so that nothing waits for the slow ones in order to be restricted."""

    updates: list[pb.UpdateFileRequest] = field(default_factory=list)
    deletes: list[str] = field(default_factory=list)
    puts: list[Put] = field(default_factory=list)
    outcomes: dict[str, str] = field(default_factory=dict)
    problems: list[tuple[str, str]] = field(default_factory=list)
    # The gone files that stay searchable, and the files that --public did not open.
    unpruned: list[str] = field(default_factory=list)
    still_restricted: list[str] = field(default_factory=list)
    # Each restricted file that gains readers, with all who may then read it.
    opened: dict[str, Principals] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Situation:
    """`records` may include other folders' files. `terms` are those of every call of the run."""

    roots: Sequence[str]
    drive: Drive
    rules: Rules
    records: Mapping[str, pb.File]
    reader_version: int
    terms: pb.FileTerms


def make_plan(situation: Situation, options: IngestOptions) -> Plan:
    return _Planner(situation, options).plan()


class _Planner:
    def __init__(self, situation: Situation, options: IngestOptions) -> None:
        self._drive, self._rules, self._records = situation.drive, situation.rules, situation.records
        self._situation, self._options, self._plan = situation, options, Plan()
        self._roots = set(situation.roots)
        absent = [
            it for path, it in self._records.items() if path not in self._drive.files and is_within(path, self._roots)
        ]
        # A link stands where a folder may have been, so it is no sign that the folder is still there.
        self._left_out = self._drive.left_out - self._drive.links
        self._out_of_sight = {record.path: record for record in absent if self._is_out_of_sight(record)}
        gone = (record for record in absent if record.path not in self._out_of_sight)
        self._origins = Origins(self._drive.files, self._records, gone)
        self._missing_rules = self._find_missing_rules()
        self._labels = pb.File()
        write_metadata(options.metadata, self._labels.metadata)

    def plan(self) -> Plan:
        advice = "nothing new becomes readable until you restore it, mend --access, or pass --drop-rule"
        self._plan.problems += [
            (path, f"it has a rule but does not exist, so {advice}") for path in self._missing_rules
        ]
        for path, file in self._drive.files.items():
            self._plan.outcomes[path] = self._file(path, file)
        for record in [*self._out_of_sight.values(), *self._prune()]:
            self._narrow_what_stays(record)
        # Files that change readers first, since the old ones keep the old text until then.
        self._plan.puts.sort(key=lambda put: not (put.narrowing.principals and put.request.path in self._records))
        return self._plan

    def _find_missing_rules(self) -> list[str]:
        """Each may be a slip, or a folder that was renamed, whose files would then fall under a wider rule."""
        drive = self._drive
        unseen = self._left_out | drive.unknown
        ruled = (path for path, folder in self._rules.folders.items() if folder.HasField("readers"))
        absent = (it for it in ruled if it not in drive.files and it not in drive.folders and it not in self._roots)
        return sorted(
            {it for it in absent if is_within(it, self._roots) and not is_within(it, unseen)} | drive.missing_beside
        )

    def _is_out_of_sight(self, record: pb.File) -> bool:
        """It could not be listed, or it is left out here and had its readers from a command of its own."""
        folders, left_out = self._rules.folders, self._left_out
        commands = (folders[above].given_by for above in upwards(record.path) if above in folders)
        is_taken_over = bool(record.principals) and not record.checksum and is_within(record.path, left_out)
        return (
            is_within(record.path, self._drive.unknown)
            or is_taken_over
            or any(is_within(it, left_out) for it in commands)
        )

    def _audience(self, path: str, before: pb.File, brought: Principals = ()) -> Audience:
        return audience_of(
            self._rules.readers(path), before, brought, lifts_restrictions=self._options.lift_restrictions
        )

    def _file(self, path: str, file: LocalFile) -> str:
        """Returns its outcome."""
        before = self._records.get(path) or self._origins.moved_from(path) or _NO_RECORD
        has_same_bytes = bool(before.checksum) and before.checksum == file.checksum
        has_arrived = before.path != path or not has_same_bytes
        brought = self._origins.restriction(path, file, is_new=path not in self._records) if has_arrived else ()
        audience = self._audience(path, before, brought)
        if audience.is_narrower_than_its_rule(before) and not audience.is_blocked:
            self._plan.still_restricted.append(path)
        # An etag vouches for the record's checksum, so it is noted only with the bytes that it belongs to.
        marks = pb.FileMarks(etag=file.etag if has_same_bytes else "", kept_principals=audience.kept)
        update = self._update(before.path or path, audience.to_state, marks)
        update.move_to = "" if update.path == path else path
        if audience.is_blocked:
            return self._hold(path, audience, update)
        if audience.widens(before) and not self._missing_rules:
            self._plan.opened[path] = audience.principals
        outcome = self._outcome(path, before, audience)
        if has_same_bytes and self._is_current(path, before, audience):
            return self._relabel(path, file, before, update, outcome)
        self._prepare_for_put(path, before, audience, update)
        if self._missing_rules and before is _NO_RECORD:
            return HELD
        narrowing = self._update(path, audience.to_state, marks)
        narrowing.terms.only_narrows = True
        self._plan.puts.append(Put(file, self._put(path, file, before, audience), narrowing))
        if outcome == MOVED or (has_same_bytes and outcome != UNCHANGED):
            return outcome
        return HELD if self._missing_rules else CHANGED if before.checksum or before.passages else ADDED

    def _outcome(self, path: str, before: pb.File, audience: Audience) -> str:
        if before.path not in ("", path):
            return MOVED
        if audience.narrows(before):
            return RESTRICTED
        return OPENED if path in self._plan.opened else UNCHANGED

    def _is_current(self, path: str, before: pb.File, audience: Audience) -> bool:
        """Whether the same bytes would give the passages that it has, but for what an update can change."""
        is_read_alike = (before.reader_version, before.options) == (
            self._situation.reader_version,
            self._rules.options(path),
        )
        return before.is_complete and is_read_alike and not (audience.is_new and before.states_readers)

    def _hold(self, path: str, audience: Audience, update: pb.UpdateFileRequest) -> str:
        advice = "give it a rule with --access, or pass --lift-restrictions"
        update.problem.message = f"its text was restricted to {', '.join(audience.kept)} at another path; {advice}"
        update.terms.only_narrows = True
        self._plan.problems.append((path, update.problem.message))
        self._plan.updates.append(update)
        return HELD

    def _relabel(self, path: str, file: LocalFile, before: pb.File, update: pb.UpdateFileRequest, outcome: str) -> str:
        """For a file whose bytes need not be sent."""
        url = self._rules.url(path)
        is_relabelled = before.url != url or before.metadata != self._labels.metadata
        has_new_etag = before.marks.etag != file.etag and file.size > _WORTH_NOTING_BYTES
        is_remarked = has_new_etag or before.marks.kept_principals != update.marks.kept_principals
        if update.move_to or update.principals or update.public or is_relabelled or is_remarked:
            update.MergeFrom(pb.UpdateFileRequest(url=url, metadata=self._labels.metadata, replaces_metadata=True))
            self._plan.updates.append(update)
        return RELABELLED if is_relabelled and outcome == UNCHANGED else outcome

    def _prepare_for_put(self, path: str, before: pb.File, audience: Audience, update: pb.UpdateFileRequest) -> None:
        """Deals with its old text, which may have to wait long for the new, or never get it."""
        rule = self._rules.readers(path)
        has_left = any(self._rules.readers(it) != rule for it in self._origins.arrivals_of(before) if it != path)
        if has_left and before.path == path and audience.readers and (audience.principals or not before.principals):
            self._plan.deletes.append(path)
            return
        # With no reader in common, narrowing would delete the passages whose vectors the put can use.
        loses_some = audience.narrows(before) and common_readers(audience.principals, tuple(before.principals))
        if update.move_to or loses_some or audience.kept != tuple(before.marks.kept_principals):
            update.terms.only_narrows = True
            self._plan.updates.append(update)

    def _prune(self) -> list[pb.File]:
        """Returns the gone files that stay."""
        staying, by_root = [], dict[str, list[pb.File]]()
        for record in self._origins.gone.values():
            by_root.setdefault([it for it in upwards(record.path) if it in self._roots][-1], []).append(record)
        for root, records in by_root.items():
            remaining = sum(is_within(path, {root}) for path in self._drive.files)
            moved = {record.path for record in records if remaining and self._origins.has_arrived_elsewhere(record)}
            lost = sum(bool(record.passages) for record in records if record.path not in moved)
            # A drive that is not mounted looks just like this.
            is_suspect = lost > max(remaining, 1) and not self._options.force
            if is_suspect and self._options.prune:
                detail = f"{lost:,} of its files are gone and only {remaining:,} remain"
                self._plan.problems.append((root, f"{detail}, so nothing is pruned; if that is right, pass --force"))
            for record in records:
                was_never_stored = not (record.checksum or record.passages or restriction_of(record))
                if record.path in moved or was_never_stored or (self._options.prune and not is_suspect):
                    self._plan.deletes.append(record.path)
                    self._plan.outcomes[record.path] = REMOVED
                else:
                    staying.append(record)
        self._plan.unpruned = [] if self._options.prune else [record.path for record in staying]
        return staying

    def _narrow_what_stays(self, record: pb.File) -> None:
        audience = self._audience(record.path, record)
        if audience.narrows(record) and not audience.is_blocked:
            self._plan.updates.append(update := self._update(record.path, audience.readers, record.marks))
            update.terms.only_narrows = True
            self._plan.outcomes[record.path] = RESTRICTED

    def _update(self, path: str, readers: pb.Readers | None, marks: pb.FileMarks) -> pb.UpdateFileRequest:
        return pb.UpdateFileRequest(path=path, marks=marks, **self._stating(readers))

    def _put(self, path: str, file: LocalFile, before: pb.File, audience: Audience) -> pb.PutFileRequest:
        modified = time_as_text(file.modified_ns)
        return pb.PutFileRequest(
            path=path,
            url=self._rules.url(path),
            metadata=self._labels.metadata,
            # A fresh copy of the same bytes has not been modified.
            modified=before.modified if before.checksum and before.checksum == file.checksum else modified,
            options=self._rules.options(path),
            marks=pb.FileMarks(etag=file.etag, kept_principals=audience.kept),
            **self._stating(audience.readers),
        )

    def _stating(self, readers: pb.Readers | None) -> dict[str, Any]:
        terms = pb.FileTerms(
            readers_are_default=bool(readers and readers.is_default), only_narrows=bool(self._missing_rules)
        )
        terms.MergeFrom(self._situation.terms)
        # A rule of --access is a statement about the folder's own tenant.
        terms.keeps_tenant &= readers is None or readers.is_default
        return {
            "terms": terms,
            "principals": readers and readers.principals,
            "public": bool(readers and not readers.principals),
        }
