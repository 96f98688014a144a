"""The mirror's plan, with no disk and no server."""

import pytest

from shortlist.mirror.options import IngestOptions
from shortlist.mirror.plan import Situation, make_plan
from shortlist.mirror.rules import Rules
from shortlist.mirror.walk import Drive, LocalFile
from shortlist.v1.file_pb2 import File, FileTerms, Folder, Readers

PUBLIC, HR = Readers(is_default=True), Readers(principals=["hr"], is_default=True)
RULES = {"d": PUBLIC, "d/hr": HR}


def record(path, checksum, readers=PUBLIC, **fields):
    usual = {"size": 1, "passages": 1, "is_complete": True, "reader_version": 1, "marks": {"etag": "same"}}
    summary = {"principals": readers.principals, "public": not readers.principals, "given_readers": readers}
    return File(path=path, checksum=checksum, **usual | summary | fields)


def plan(files, records, rules=RULES, unknown=(), reader_version=1, **options):
    """`files` has each path's checksum."""
    local = {path: LocalFile(path, 1, 0, "same", checksum) for path, checksum in files.items()}
    drive = Drive(local, folders={"d", "d/hr"}, unknown=set(unknown))
    folders = {path: Folder(path=path, readers=readers) for path, readers in rules.items()}
    situation = Situation(["d"], drive, Rules(folders), {it.path: it for it in records}, reader_version, FileTerms())
    return make_plan(situation, IngestOptions("c", **options))


def test_an_unchanged_drive_needs_no_call():
    made = plan({"d/a.md": "1", "d/hr/b.md": "2"}, [record("d/a.md", "1"), record("d/hr/b.md", "2", HR)], prune=True)
    assert (made.updates, made.deletes, made.puts) == ([], [], [])


@pytest.mark.parametrize(
    "why", [{"checksum": "old"}, {"is_complete": False}, {"reader_version": 0}, {"options": {"split_rows": True}}]
)
def test_a_file_is_sent_again_when_its_passages_may_differ(why):
    [put] = plan({"d/a.md": "1"}, [record("d/a.md", **{"checksum": "1"} | why)]).puts
    assert put.request.path == "d/a.md"


def test_a_move_and_a_change_of_rule_send_no_bytes():
    made = plan({"d/hr/a.md": "1", "d/hr/b.md": "2"}, [record("d/a.md", "1"), record("d/hr/b.md", "2")])
    calls = [(it.path, it.move_to, it.principals) for it in made.updates]
    assert (calls, made.puts) == ([("d/a.md", "d/hr/a.md", ["hr"]), ("d/hr/b.md", "", ["hr"])], [])
    assert made.outcomes == {"d/hr/a.md": "moved", "d/hr/b.md": "restricted"}


def test_an_edited_file_is_narrowed_before_it_is_sent_and_widened_only_with_its_new_text():
    [update] = plan({"d/hr/a.md": "new"}, [record("d/hr/a.md", "old")]).updates
    assert (update.principals, update.terms.only_narrows) == (["hr"], True)
    made = plan({"d/a.md": "new"}, [record("d/a.md", "old", HR)], lift_restrictions=True)
    assert (made.updates, made.puts[0].request.public, made.puts[0].narrowing.terms.only_narrows) == ([], True, True)


def test_no_update_notes_the_etag_of_bytes_that_are_not_stored_yet():
    made = plan({"d/hr/a.md": "new"}, [record("d/hr/a.md", "old")])
    assert [it.marks.etag for it in (made.updates[0], made.puts[0].narrowing, made.puts[0].request)] == ["", "", "same"]


def test_only_prune_removes_but_a_gone_file_is_still_narrowed():
    files, records = {"d/a.md": "1"}, [record("d/a.md", "1"), record("d/hr/gone.md", "2"), record("other/x.md", "3")]
    kept = plan(files, records)
    assert (kept.deletes, kept.unpruned, kept.updates[0].principals) == ([], ["d/hr/gone.md"], ["hr"])
    assert plan(files, records, prune=True).deletes == ["d/hr/gone.md"]
    assert plan(files, records, unknown=["d/hr"], prune=True).deletes == []


def test_losing_most_files_holds_pruning_back_but_moving_them_does_not():
    records = [record(f"d/{n}.md", str(n)) for n in range(5)]
    held = plan({"d/0.md": "0"}, records, prune=True)
    assert (held.deletes, len(held.problems)) == ([], 1)
    assert len(plan({"d/0.md": "0"}, records, prune=True, force=True).deletes) == 4
    assert plan({f"d/new{n}.md": str(n) for n in range(4)}, records, prune=True).deletes == ["d/4.md"]


def test_text_that_is_public_somewhere_brings_no_restriction():
    records = [record("d/hr/a.md", "1", HR), record("d/a.md", "1")]
    files = {"d/hr/a.md": "1", "d/a.md": "1", "d/copy.md": "1"}
    assert plan(files, records).puts[0].request.public
    del files["d/a.md"]
    assert plan(files, records[:1]).puts[0].request.principals == ["hr"]


def test_a_new_file_may_be_any_restricted_one_that_went_before_it_had_a_checksum():
    [put] = plan({"d/new.md": "1"}, [record("d/old.md", "", HR, size=0, is_complete=False)]).puts
    assert put.request.principals == ["hr"]


def test_under_a_missing_rule_every_call_only_narrows():
    records = [record("d/a.md", "old"), record("d/people/b.md", "2", HR)]
    made = plan({"d/a.md": "1", "d/staff/b.md": "2", "d/new.md": "3"}, records, RULES | {"d/people": HR})
    assert [put.request.path for put in made.puts] == ["d/a.md"]
    assert all(call.terms.only_narrows for call in [*made.updates, made.puts[0].request])
    assert made.outcomes["d/new.md"] == "held back"
