"""Rules by path: who may read a file, when files move, break and go."""

import os
from pathlib import Path

import grpc
import pytest

from shortlist.cli.ingest import run_dry
from shortlist.values.errors import InvalidArgumentError
from tests.support import office
from tests.support import provider as mock
from tests.support.drives import Folders, write_rules
from tests.support.server import document

DRIVE = {"Public/menu.md": "Soup.", "Public/news.md": "News.", "Public/plan.md": "Plan.", "HR/pay.md": "Pay."}
RULES = {"/": "public", "HR/": ["hr"]}
PUBLIC = ["News.", "Plan.", "Soup."]


@pytest.fixture
def drive(server, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folders = Folders(server, capsys, embedder="none")
    folders.write("share", DRIVE)
    return folders


def by_flags(drive):
    drive.ingest("share/HR", principals=("hr",))
    drive.ingest("share", public=True)


def by_rules(drive):
    drive.ingest("share", rules=RULES)


def test_the_longest_path_wins_and_rules_are_remembered(drive):
    drive.write("share", {"Public/Board/minutes.md": "Minutes.", "HR2/party.md": "Party."})
    drive.ingest("share", rules=RULES | {"Public/Board": ["board"]})
    drive.write("share", {"HR/new.md": "New.", "Public/Board/next.md": "Next."})
    assert "files: 2 added, 6 unchanged" in drive.ingest("share")
    assert drive.seen_by() == sorted([*PUBLIC, "Party."])
    assert set(drive.seen_by("board")) - set(drive.seen_by()) == {"Minutes.", "Next."}
    assert set(drive.seen_by("hr")) - set(drive.seen_by()) == {"Pay.", "New."}


@pytest.mark.parametrize("start", [by_flags, by_rules])
def test_moves_and_deletes_apply_beside_a_file_that_cannot_be_read(drive, start):
    start(drive)
    Path("share/Public/plan.md").rename("share/HR/plan.md")
    Path("share/Public/news.md").unlink()
    drive.write("share", {"Public/empty.docx": ""})
    planned = drive.ingest("share", prune=True, run=run_dry, status=1)
    assert "would be moved: share/HR/plan.md from share/Public/plan.md (for hr)" in planned
    assert drive.seen_by() == PUBLIC
    summary = "files: 1 moved, 1 removed, 1 unreadable, 2 unchanged"
    assert summary in planned
    assert summary in drive.ingest("share", prune=True, status=1)
    assert (drive.seen_by(), drive.seen_by("hr")) == (["Soup."], ["Pay.", "Plan.", "Soup."])


@pytest.mark.parametrize("text", ["Plan.", "Plan, revised."])
def test_a_moved_file_leaves_its_old_place_without_prune(drive, text):
    by_rules(drive)
    Path("share/Public/plan.md").unlink()
    drive.write("share", {"HR/plan.md": text})
    drive.ingest("share")
    assert (drive.seen_by(), text in drive.seen_by("hr")) == (["News.", "Soup."], True)


@pytest.mark.parametrize("readers", [("legal",), ("hr", "legal"), ()])
def test_a_file_that_cannot_be_read_loses_readers_and_gains_none(drive, readers):
    drive.write("box", {"a.pdf": office.pdf([["Old."]]), "b.md": "Fine."})
    drive.ingest("box", principals=("hr", "temp"))
    drive.write("box", {"a.pdf": "damaged"})
    drive.ingest("box", principals=readers, public=not readers, lift_restrictions=True, status=1)
    assert drive.seen_by("legal") == ["Fine."]
    assert ("Old." in drive.seen_by("temp")) == (not readers)
    assert ("Old." in drive.seen_by("hr")) == (readers != ("legal",))


def test_narrowing_and_removal_apply_while_the_embedder_is_down(start_server, provider, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    embedder = provider.settings("mirror-outage", "openai", breaker={"failures": 100})
    drive = Folders(start_server({"embedders": {"mock": embedder}}), capsys, embedder="mock")
    drive.write("share", DRIVE | {"Legal/case.md": "Case.", "Legal/deal.md": "Deal."})
    drive.ingest("share", rules=RULES | {"Legal": ["legal"]})
    monkeypatch.setitem(provider.behaviour, "mirror-outage", mock.reply("no", 401))
    Path("share/Public/plan.md").rename("share/HR/renamed.md")
    Path("share/Public/news.md").unlink()
    drive.write("share", {"Legal/case.md": "Case, edited."})
    with pytest.raises(grpc.RpcError):
        drive.ingest("share", rules=RULES | {"Legal": ["board"]}, prune=True)
    assert drive.seen_by("legal") == ["Soup."]


def test_a_restricted_folder_inside_a_public_one_is_neither_published_nor_pruned(drive):
    by_flags(drive)
    drive.write("share", {"HR/new.md": "New."})
    drive.ingest("share", public=True, prune=True)
    drive.ingest("share", public=True, prune=True, excluded=("HR",))
    assert drive.seen_by() == PUBLIC
    assert [source for source, _ in drive.stored(principals=["hr"])][:2] == ["share/HR/new.md", "share/HR/pay.md"]


@pytest.mark.parametrize("prune", [False, True])
def test_the_rule_of_an_empty_folder_is_remembered(drive, prune):
    Path("share/Board").mkdir()
    drive.ingest("share/Board", principals=("board",), prune=prune)
    drive.write("share", {"Board/minutes.md": "Minutes."})
    by_flags(drive)
    assert drive.seen_by() == PUBLIC


def test_an_exclusion_is_remembered(drive):
    drive.ingest("share", public=True, excluded=("HR",))
    drive.ingest("share")
    assert drive.seen_by("hr") == PUBLIC


@pytest.mark.parametrize("how", ["move", "copy", "move and edit", "overwrite"])
def test_restricted_text_stays_restricted_at_another_path_until_a_rule_of_access_covers_it(drive, how):
    by_flags(drive)
    target, text = "Public/menu.md" if how == "overwrite" else "Public/pay.md", "Pay!" if "edit" in how else "Pay."
    drive.write("share", {target: text})
    if how != "copy":
        Path("share/HR/pay.md").unlink()
    for _ in range(2):
        assert "--lift-restrictions" in drive.ingest("share", public=True, prune=True)
        assert (text in drive.seen_by(), text in drive.seen_by("hr")) == (False, True)
    assert f"share/{target}: it was restricted, and opens to everyone" in drive.ingest("share", rules=RULES)
    assert text in drive.seen_by()


def test_text_that_is_moved_to_other_readers_is_held_back_until_that_is_confirmed(drive):
    by_flags(drive)
    drive.write("share", {"Legal/case.md": "Case."})
    drive.ingest("share/Legal", principals=("legal",))
    Path("share/HR/pay.md").rename("share/Legal/pay.md")
    for _ in range(2):
        assert "restricted to hr at another path" in drive.ingest("share", status=1)
        assert "Pay." not in drive.seen_by("hr", "legal")
    drive.ingest("share", lift_restrictions=True)
    assert ("Pay." in drive.seen_by("legal"), "Pay." in drive.seen_by("hr")) == (True, False)


def test_a_renamed_folder_opens_nothing_until_its_rule_is_mended(drive):
    by_rules(drive)
    Path("share/HR").rename("share/People")
    Path("share/Public/news.md").unlink()
    drive.write("share", {"People/new.md": "New.", "Public/plan.md": "---\nprincipals: board\n---\nPlan."})
    assert "from share/HR/pay.md (it gains no reader)" in drive.ingest("share", run=run_dry, status=1)
    for _ in range(2):
        assert "share/HR: it has a rule but does not exist" in drive.ingest("share", prune=True, status=1)
        assert (drive.seen_by(), drive.seen_by("hr")) == (["Soup."], ["Pay.", "Soup."])
    drive.ingest("share", rules={"/": "public", "People": ["hr"]})
    assert (drive.seen_by(), drive.seen_by("hr")) == (["Soup."], ["New.", "Pay.", "Soup."])


@pytest.mark.parametrize(
    ("ingested", "leaves_a_link"), [("share", True), ("share/People", False), ("share/People", True)]
)
def test_neither_a_link_nor_a_run_on_a_part_hides_a_renamed_folder(drive, ingested, leaves_a_link):
    by_rules(drive)
    Path("share/HR").rename("share/People")
    if leaves_a_link:
        Path("share/HR").symlink_to("People")
    assert "share/HR: it has a rule" in drive.ingest(ingested, status=1)
    assert drive.seen_by() == PUBLIC


def test_access_replaces_only_the_rules_that_it_gave_for_the_same_folder(drive):
    drive.write("share", {"HR/Open/jobs.md": "Jobs."})
    by_rules(drive)
    drive.ingest("share/HR", rules={"Open": "public"})
    assert drive.seen_by() == ["Jobs.", *PUBLIC]
    drive.ingest("share/HR", rules={"/": ["hr"]})
    assert "share/HR stays restricted to hr" in drive.ingest(
        "share", rules={"/": "public"}, excluded=("HR",), prune=True
    )
    assert (drive.seen_by(), len(drive.seen_by("hr"))) == (PUBLIC, 5)


def test_an_edit_is_not_forgotten_when_its_run_is_cut_off_after_the_restriction(drive, monkeypatch):
    drive.ingest("share", public=True)
    drive.write("share", {"Public/plan.md": "---\nprincipals: board\n---\nNew plan."})
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("shortlist.mirror.apply.Applier._put", lambda *_: 1 / 0)
        drive.ingest("share", principals=("staff",))
    drive.ingest("share")
    assert (drive.seen_by("staff"), drive.seen_by("board")) == (["News.", "Pay.", "Soup."], ["New plan."])


def test_moved_text_leaves_a_place_that_an_unreadable_file_has_taken(drive):
    by_rules(drive)
    Path("share/Public/plan.md").rename("share/HR/plan.md")
    drive.write("share", {"Public/plan.md": "---\nprincipals: [hr\n---\nx"})
    drive.ingest("share", status=1)
    assert drive.seen_by() == ["News.", "Soup."]


def test_a_line_of_an_ignore_file_that_is_no_pattern_stops_nothing(drive):
    drive.write("share", {".gitignore": "build\\\nnews.md\n"})
    by_rules(drive)
    assert drive.seen_by() == ["Plan.", "Soup."]


@pytest.mark.parametrize("excluded", [None, ("HR",)])
def test_a_takeover_gives_the_parent_s_readers_nothing_of_a_restricted_subfolder(drive, excluded):
    origin = str(Path("share/HR/pay.md").resolve())
    drive.server.upsert(drive.name, [document("old", "Pay.", origin=origin, allowed_principals=["hr"])])
    for _ in range(2):
        drive.ingest("share", principals=("staff",), excluded=excluded, prune=True)
        assert (drive.seen_by("staff"), drive.seen_by("hr")) == (PUBLIC, ["Pay."])
    drive.ingest("share/HR", principals=("hr",))
    assert "restricted" not in drive.ingest("share")


def test_a_row_that_another_file_took_comes_back_when_that_file_goes(drive):
    drive.write("box", {"a.csv": "id,text\n1,First\n"})
    drive.ingest("box")
    drive.write("box", {"b.csv": "id,text\n1,Second\n"})
    drive.ingest("box", replace=True)
    Path("box/b.csv").unlink()
    drive.ingest("box", prune=True)
    assert drive.seen_by() == ["First"]


def test_a_restore_leaves_the_rules_that_the_collection_has_now(drive):
    drive.ingest("share", public=True)
    drive.server.cli("export", drive.name, "backup.jsonl")
    drive.ingest("share", principals=("hr",))
    drive.ingest("backup.jsonl")
    drive.write("share", {"new.md": "New."})
    drive.ingest("share")
    assert drive.seen_by() == []


def test_a_slip_in_a_rule_publishes_nothing_until_it_is_dropped(drive):
    assert "share/hr: it has a rule" in drive.ingest("share", rules={"/": "public", "hr/": ["hr"]}, status=1)
    assert drive.seen_by("hr") == []
    drive.ingest("share", prune=True, force=True, status=1)
    assert "its rule is gone, which was restricted to hr" in drive.ingest("share", dropped_rules=("share/hr",))
    assert len(drive.seen_by()) == 4


def test_a_file_may_narrow_a_rule_of_access_and_not_widen_it(drive):
    files = {"a.md": "principals: [ann]", "b.md": "principals: [staff]", "c.md": "tenant: other"}
    drive.write("share/HR", {name: f"---\n{stated}\n---\n{name}" for name, stated in files.items()})
    said = drive.ingest("share", rules={"/": "public", "HR": ["hr", "ann"]}, tenant="acme", status=1)
    assert "b.md: it names the reader 'staff'" in said
    assert "c.md: it names the tenant 'other'" in said
    assert drive.seen_by("staff", "hr", tenant="acme") == sorted([*PUBLIC, "Pay."])
    assert "a.md" in drive.seen_by("ann", tenant="acme")


def test_a_file_under_a_rule_of_access_cannot_leave_the_default_tenant(drive):
    drive.write("share/HR", {"c.md": "---\ntenant: other\n---\nSecret."})
    assert "c.md: it names the tenant 'other'" in drive.ingest("share", rules=RULES, status=1)
    assert drive.seen_by("hr", tenant="other") == []


def test_a_folder_that_cannot_be_listed_is_not_pruned(drive, monkeypatch):
    by_rules(drive)
    Path("share/Public/news.md").unlink()

    def scandir(folder, real=os.scandir):
        if str(folder).endswith("HR"):
            raise PermissionError(13, "Permission denied")
        return real(folder)

    monkeypatch.setattr(os, "scandir", scandir)
    assert "HR: Permission denied" in drive.ingest("share", prune=True, status=1)
    assert drive.seen_by("hr") == ["Pay.", "Plan.", "Soup."]


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ({"HR": "hr"}, "a list of names"),
        ({"HR": []}, "a list of names"),
        ({"../x": "public"}, "not within"),
        ({"HR": "public", "/HR/": ["hr"]}, "two rules"),
    ],
)
def test_rules_that_are_not_clear_are_refused(drive, rules, cause):
    with pytest.raises(InvalidArgumentError, match=cause):
        drive.ingest("share", rules=rules)


def test_rules_are_never_read_from_inside_the_folder(drive):
    rules = write_rules("share/rules.toml", RULES)
    assert "must be outside" in drive.server.cli("ingest", drive.name, "share", "--access", rules, check=False).stderr


def test_rules_and_records_come_back_with_an_export(drive):
    by_rules(drive)
    drive.server.cli("export", drive.name, "backup.jsonl")
    drive.name += "-restored"
    drive.ingest("backup.jsonl")
    drive.write("share", {"HR/new.md": "New."})
    assert "files: 1 added, 4 unchanged" in drive.ingest("share")
    assert (drive.seen_by(), len(drive.seen_by("hr"))) == (PUBLIC, 5)
