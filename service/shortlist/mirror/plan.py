"""Works out the calls that make a tenant's records those of a drive. It reads nothing and changes nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from shortlist.mirror.options import IngestOptions
from shortlist.mirror.origins import Origins, restriction_of
from shortlist.mirror.paths import is_within, upwards
from shortlist.mirror.rules import Rules
from shortlist.mirror.walk import Drive, LocalFile
from shortlist.v1 import file_pb2 as pb
from shortlist.values.files import Principals, common_readers
from shortlist.values.instants import moment_of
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


@dataclass(frozen=True, slots=True)
class Situation:
    """`records` may include other folders' files. `terms` are those of every call of the run."""

    roots: Sequence[str]
    drive: Drive
    rules: Rules
    records: Mapping[str, pb.File]
    reader_version: int
    terms: pb.FileTerms


def missing_rules(roots: Sequence[str], drive: Drive, rules: Rules) -> list[str]:
    """Each may be a slip, or a folder that was renamed, whose files would then fall under a wider rule."""
    tops, closed = set(roots), drive.left_out | drive.unknown
    ruled = (path for path, folder in rules.folders.items() if folder.HasField("readers") and path not in tops)
    absent = (path for path in ruled if path not in drive.files and path not in drive.folders)
    return sorted(path for path in absent if is_within(path, tops) and not is_within(path, closed))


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
        self._out_of_sight = [record for record in absent if self._is_out_of_sight(record.path)]
        self._origins = Origins(
            self._drive.files, self._records, (it for it in absent if not self._is_out_of_sight(it.path))
        )
        self._missing_rules = missing_rules(situation.roots, self._drive, self._rules)
        self._labels = pb.File()
        write_metadata(options.metadata, self._labels.metadata)

    def plan(self) -> Plan:
        advice = "nothing new becomes readable until you restore it, mend --access, or drop the rule with --force"
        self._plan.problems += [
            (path, f"it has a rule but does not exist, so {advice}") for path in self._missing_rules
        ]
        for path, file in self._drive.files.items():
            self._plan.outcomes[path] = self._file(path, file)
        for record in [*self._out_of_sight, *self._prune()]:
            self._narrow_what_stays(record)
        # Files that change readers first, since the old ones keep the old text until then.
        self._plan.puts.sort(key=lambda put: not (put.narrowing.principals and put.request.path in self._records))
        return self._plan

    def _is_out_of_sight(self, path: str) -> bool:
        """It could not be listed, or it is left out here and has been given readers by a command of its own."""
        folders = self._rules.folders
        own = (above for above in upwards(path) if above in folders and folders[above].readers.is_default)
        return is_within(path, self._drive.unknown) or is_within(next(own, ""), self._drive.left_out)

    def _file(self, path: str, file: LocalFile) -> str:
        origin = self._origins.moved_from(path)
        before = self._records.get(path) or origin or _NO_RECORD
        readers, kept, is_blocked = self._readers(path, file, before)
        is_restated = readers is not None and self._differ(readers, before)
        marks = pb.FileMarks(etag=file.etag, kept_principals=kept)
        update = self._update(
            before.path or path, readers if is_restated else None, move_to=path if origin else "", marks=marks
        )
        outcome = MOVED if origin else self._change_of_readers(readers, before) if is_restated else UNCHANGED
        if (readers and not (readers.principals or self._lifts(readers))) or kept:
            self._plan.still_restricted += [path] * bool(kept or (before.principals and not before.states_readers))
        if is_blocked:
            advice = "give it a rule with --access, or pass --lift-restrictions"
            why = f"its text was restricted to {', '.join(kept)} at another path; {advice}"
            self._plan.problems.append((path, why))
            self._plan.updates.append(
                self._update(
                    update.path,
                    readers,
                    move_to=update.move_to,
                    marks=marks,
                    problem={"message": why},
                    only_narrows=True,
                )
            )
            return HELD
        is_current = (before.checksum, before.reader_version) == (file.checksum, self._situation.reader_version)
        is_current &= before.is_complete and before.options == self._rules.options(path)
        if is_current and not (is_restated and before.states_readers):
            return self._relabel(path, file, before, update, outcome)
        narrowing = self._update(path, readers if is_restated else None, marks=marks, only_narrows=True)
        loses_some = (
            readers is not None
            and outcome == RESTRICTED
            and common_readers(tuple(readers.principals), tuple(before.principals))
        )
        if origin or kept != tuple(before.marks.kept_principals) or loses_some:
            update.terms.only_narrows = True
            self._plan.updates.append(update)
        if self._missing_rules and before is _NO_RECORD:
            return HELD
        self._plan.puts.append(Put(file, self._put(path, file, before, readers, marks), narrowing))
        if origin or (outcome != UNCHANGED and before.checksum == file.checksum):
            return outcome
        return HELD if self._missing_rules else CHANGED if before.checksum or before.passages else ADDED

    def _readers(self, path: str, file: LocalFile, before: pb.File) -> tuple[pb.Readers | None, Principals, bool]:
        """Those to state, the restriction to keep from another path, and whether the two leave it no reader."""
        rule = self._rules.readers(path)
        if rule and self._lifts(rule):
            return rule, (), False
        has_arrived = before.path != path or before.checksum != file.checksum
        brought = self._origins.restriction(path, file, is_new=path not in self._records) if has_arrived else ()
        allowed = tuple(rule.principals if rule else () if before.public else before.principals)
        is_within_it = allowed and set(allowed) <= set(brought)
        kept = tuple(before.marks.kept_principals) if is_within_it or not brought else brought
        if not kept:
            return rule, (), False
        common = common_readers(allowed, kept)
        return pb.Readers(principals=common or allowed, is_default=True), kept, common is None

    def _lifts(self, readers: pb.Readers) -> bool:
        return not readers.is_default or self._options.lift_restrictions

    def _differ(self, readers: pb.Readers, before: pb.File) -> bool:
        opens = self._options.lift_restrictions and not readers.principals and bool(before.principals)
        return opens or not before.HasField("given_readers") or readers != before.given_readers

    def _change_of_readers(self, readers: pb.Readers | None, before: pb.File) -> str:
        now, had = set(readers.principals if readers else ()), set(before.principals)
        if now and (before.public or had - now):
            return RESTRICTED
        is_wider = now > had if now else bool(readers and self._lifts(readers))
        return OPENED if had and is_wider and not (before.states_readers or self._missing_rules) else UNCHANGED

    def _relabel(self, path: str, file: LocalFile, before: pb.File, update: pb.UpdateFileRequest, outcome: str) -> str:
        """For a file whose bytes need not be sent."""
        is_relabelled = before.url != (url := self._rules.url(path)) or before.metadata != self._labels.metadata
        is_remarked = before.marks.kept_principals != update.marks.kept_principals or (
            before.marks.etag != file.etag and file.size > _WORTH_NOTING_BYTES
        )
        if update.move_to or update.principals or update.public or is_relabelled or is_remarked:
            update.MergeFrom(pb.UpdateFileRequest(url=url, metadata=self._labels.metadata, replaces_metadata=True))
            self._plan.updates.append(update)
        return RELABELLED if is_relabelled and outcome == UNCHANGED else outcome

    def _prune(self) -> list[pb.File]:
        """Returns the gone files that stay."""
        staying, gone = [], self._origins.gone
        by_root: dict[str, list[pb.File]] = {}
        for record in gone.values():
            by_root.setdefault([it for it in upwards(record.path) if it in self._roots][-1], []).append(record)
        for root, records in by_root.items():
            remaining = sum(is_within(path, {root}) for path in self._drive.files)
            moved = {record.path for record in records if remaining and self._origins.has_arrived_elsewhere(record)}
            # A drive that is not mounted looks just like this.
            is_suspect = (lost := sum(bool(it.passages) for it in records if it.path not in moved)) > max(
                remaining, 1
            ) and not self._options.force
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
        rule = self._rules.readers(record.path)
        if (
            rule
            and rule.principals
            and rule != record.given_readers
            and self._change_of_readers(rule, record) == RESTRICTED
        ):
            self._plan.updates.append(self._update(record.path, rule, only_narrows=True))
            self._plan.outcomes[record.path] = RESTRICTED

    def _update(
        self, path: str, readers: pb.Readers | None, *, only_narrows: bool = False, **fields: Any
    ) -> pb.UpdateFileRequest:
        update = pb.UpdateFileRequest(path=path, **self._stating(readers), **fields)
        update.terms.only_narrows |= only_narrows
        return update

    def _put(
        self, path: str, file: LocalFile, before: pb.File, readers: pb.Readers | None, marks: pb.FileMarks
    ) -> pb.PutFileRequest:
        modified = moment_of(file.modified_ns).isoformat(timespec="seconds").replace("+00:00", "Z")
        return pb.PutFileRequest(
            path=path,
            url=self._rules.url(path),
            metadata=self._labels.metadata,
            # A fresh copy of the same bytes has not been modified.
            modified=before.modified if before.checksum and before.checksum == file.checksum else modified,
            options=self._rules.options(path),
            marks=marks,
            **self._stating(readers),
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
