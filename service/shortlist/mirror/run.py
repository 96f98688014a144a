"""One run of `shortlist ingest`."""

from collections.abc import Sequence
from pathlib import Path

from shortlist.client import Client
from shortlist.mirror import backup
from shortlist.mirror.apply import Applier
from shortlist.mirror.options import IngestOptions
from shortlist.mirror.plan import HELD, UNREADABLE, Plan, make_plan
from shortlist.mirror.remote import RemoteCollection, RemoteFiles
from shortlist.mirror.report import Report
from shortlist.mirror.survey import Survey, Surveyor, is_an_export
from shortlist.v1.file_pb2 import UpdateFileRequest
from shortlist.v1.index_pb2 import CreateCollectionRequest
from shortlist.values.errors import InvalidArgumentError

_NAMED = 20


def ingest(client: Client, paths: Sequence[Path], options: IngestOptions, report: Report) -> None:
    remote = RemoteCollection(client, options.collection)
    for export in filter(is_an_export, paths):
        backup.restore(export, remote, options, report)
    for survey, plan in plans(client, paths, options, report):
        remote.ensure(
            CreateCollectionRequest(language=options.language, embedder=options.embedder, store=options.store)
        )
        _apply(remote, survey, plan, report)


def plans(
    client: Client | None, paths: Sequence[Path], options: IngestOptions, report: Report
) -> list[tuple[Survey, Plan]]:
    """One for each tenant. It changes nothing. With no `client`, the collection is taken to be new."""
    if not (paths := [path for path in paths if not is_an_export(path)]):
        return []
    remote = client and RemoteCollection(client, options.collection)
    surveys = Surveyor(remote if remote and remote.find() else None, options, report).survey(paths)
    if report.skipped and not options.lists_skipped:
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in report.skipped.most_common())
        report.say(f"skipped: {kinds}; --list-skipped names them")
    planned = [(survey, make_plan(survey.situation, options)) for survey in surveys]
    for survey, plan in planned:
        _announce(survey, plan, report)
    has_files = any(plan.outcomes or plan.unpruned or plan.problems for _, plan in planned)
    # The rule of an empty folder is for the files that it will have.
    gives_rules = (options.access or options.principals or options.public) and all(map(Path.is_dir, paths))
    if not (has_files or gives_rules):
        if not options.prune:
            raise InvalidArgumentError("found no file that can be ingested")
        return []
    return planned


def _announce(survey: Survey, plan: Plan, report: Report) -> None:
    report.outcomes |= plan.outcomes
    files = survey.situation.drive.files
    for path, problem in plan.problems:
        report.problem(files[path].disk if path in files else path, problem)
    for root in (root for root in survey.roots if not root.disk.exists()):
        if root.is_new and not survey.takeover.records:
            report.problem(root.disk, "it does not exist, and nothing was ingested from it")
        else:
            report.say(f"{root.disk} does not exist; is its drive mounted?")
    _name_some(
        [
            f"{path}: it was restricted, and opens to {', '.join(who) or 'everyone'}"
            for path, who in plan.opened.items()
        ],
        report,
    )
    _name_some([f"{path}: held back" for path, outcome in plan.outcomes.items() if outcome == HELD], report)
    if gone := plan.unpruned:
        report.say(f"{len(gone):,} gone or excluded files, such as {min(gone)}, stay searchable until you pass --prune")
    if kept := plan.still_restricted:
        report.say(
            f"{len(kept):,} files, such as {min(kept)}, stay restricted as before; --lift-restrictions would open them"
        )


def _name_some(lines: Sequence[str], report: Report) -> None:
    for line in lines[:_NAMED]:
        report.say(line)
    if more := lines[_NAMED:]:
        report.say(f"and {len(more):,} more like those; --dry-run lists every change")


def _apply(collection: RemoteCollection, survey: Survey, plan: Plan, report: Report) -> None:
    """Each step can be cut off: the next run finds what is left."""
    remote, situation = RemoteFiles(collection.client, collection.name, survey.tenant), survey.situation
    remote.save(files=survey.takeover.records)
    for tenant, markers in survey.takeover.markers.items():
        collection.delete(tenant, markers)
    remote.save(folders=survey.folders.changed)
    for old, new in survey.renames.items():
        if new:
            remote.update(UpdateFileRequest(path=old, move_to=new))
        else:
            remote.delete(old)
    remote.save(forgotten=survey.folders.forgotten)
    applier = Applier(remote, plan, {root.path for root in survey.roots}, report)
    applier.run()
    sent = {put.request.path for put in plan.puts} | {path for path, _ in plan.problems}
    for path, file in situation.drive.files.items():
        if record := applier.stored.get(path) or situation.records.get(path):
            report.passages += record.passages
            for problem in record.problems if path not in sent and report.outcomes[path] != UNREADABLE else ():
                report.problem(file.disk, problem.message, problem.line)
