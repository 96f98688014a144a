"""What a file is known by, which files are read, and what is pruned."""

import json
import os
import shutil
from pathlib import Path

import pytest

from shortlist.cli.ingest import run_dry
from shortlist.values.errors import InvalidArgumentError
from tests.support import office
from tests.support.drives import Folders
from tests.support.server import document

OLD = {"fees.md": "The fee is ten pounds a year.", "hr/leave.md": "Staff have 25 days.", "old.md": "No longer true."}
NEW = {"fees.md": "The fee is twelve pounds a year.", "hr/leave.md": "Staff have 25 days."}


@pytest.fixture
def folders(server, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Folders(server, capsys)


def under(start, files):
    return sorted((f"{start}/{name}", text) for name, text in files.items())


def test_a_source_is_the_same_wherever_and_on_whatever_part_it_runs(folders, tmp_path, monkeypatch):
    folders.write("company/docs", OLD)
    folders.ingest("company/docs")
    monkeypatch.chdir("company/docs/hr")
    folders.write(".", {"pay.md": "Monthly."})
    for path in (".", "leave.md", "..", tmp_path / "company/docs"):
        folders.ingest(path)
        assert folders.stored() == under("docs", OLD | {"hr/pay.md": "Monthly."})


def test_a_base_url_makes_links_and_they_stay(folders):
    folders.write("docs", {"a b/费用.md": "Text."})
    folders.ingest("docs", base_url="https://example.com/wiki")
    folders.ingest("docs")
    assert folders.stored() == [("https://example.com/wiki/a%20b/%E8%B4%B9%E7%94%A8.md", "Text.")]
    folders.ingest("docs", base_url="https://example.com")
    assert folders.stored()[0][0].startswith("https://example.com/a%20b/")


@pytest.mark.parametrize(("second", "name"), [("elsewhere/docs", None), ("checkout", "docs")])
def test_a_folder_is_its_name_wherever_it_is_mounted(folders, second, name):
    folders.write("docs", OLD)
    folders.write(second, NEW)
    folders.ingest("docs", principals=("hr",))
    said = folders.ingest(second, name=name, prune=True)
    assert "(1 embedded, 2 removed)" in said
    assert "files: 1 changed, 1 removed, 1 unchanged" in said
    assert folders.stored(principals=["hr"]) == under("docs", NEW)
    assert folders.stored() == []


def test_a_folder_that_is_much_like_another_is_kept_beside_it(folders):
    for folder in ("one", "two"):
        folders.write(folder, OLD)
    folders.ingest("one")
    folders.ingest("two", name="v2", prune=True)
    folders.ingest("two", name="v3", prune=True)
    assert folders.stored() == under("one", OLD) + under("v2", OLD) + under("v3", OLD)
    with pytest.raises(InvalidArgumentError, match="both 'v2' and 'v3'; pass --as"):
        folders.ingest("two")


def test_a_folder_that_gets_a_name_or_a_file_of_it_is_not_doubled(folders):
    folders.write("docs", OLD)
    folders.ingest("docs")
    assert "(0 embedded, 0 removed)" in folders.ingest("docs", name="handbook")
    folders.ingest("docs/hr/leave.md")
    folders.ingest("docs/hr/leave.md", name="handbook/hr")
    folders.ingest("docs")
    assert folders.stored() == under("handbook", OLD)


def test_a_single_file_replaces_no_other_of_its_name_unasked(folders):
    folders.write(".", {"a/notes.md": "First.", "b/notes.md": "Second."})
    with pytest.raises(InvalidArgumentError, match="have the same name"):
        folders.ingest("a/notes.md", "b/notes.md")
    folders.ingest("a/notes.md")
    with pytest.raises(InvalidArgumentError, match="pass --replace"):
        folders.ingest("b/notes.md")
    folders.ingest("b/notes.md", name="b")
    assert folders.stored() == [("b/notes.md", "Second."), ("notes.md", "First.")]


def test_unchanged_files_are_not_opened_but_an_edit_that_hides_its_time_is_seen(folders, monkeypatch):
    folders.write("docs", OLD)
    folders.ingest("docs")
    with monkeypatch.context() as patch:
        patch.setattr("hashlib.file_digest", None)
        patch.setattr("shortlist.mirror.apply.Applier._send", None)
        assert "files: 3 unchanged" in folders.ingest("docs")
    before = Path("docs/fees.md").stat()
    Path("docs/fees.md").write_text(OLD["fees.md"].replace("ten", "six"))
    os.utime("docs/fees.md", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "files: 1 changed, 2 unchanged" in folders.ingest("docs")


def test_a_renamed_file_is_embedded_again_only_where_its_name_shows(folders):
    page = "# Policy\n\n## Travel\n\nBook through the desk.\n\n## Leave\n\nStaff have 25 days.\n"
    folders.write("docs", {"policy.md": page, "plain.txt": "No title."})
    folders.ingest("docs")
    Path("docs/policy.md").rename("docs/staff-rules.md")
    Path("docs/new").mkdir()
    Path("docs/plain.txt").rename("docs/new/plain.txt")
    said = folders.ingest("docs")
    assert "(1 embedded, 0 removed)" in said
    assert "files: 2 moved" in said
    moved, folders.name = folders.server.documents(folders.name), folders.server.collection()
    folders.ingest("docs")
    assert sorted(moved, key=str) == sorted(folders.server.documents(folders.name), key=str)


def old_passage(path, text, origin=None, **fields):
    """As earlier releases stored it."""
    location = origin or str(Path(path).resolve())
    return document(f"{path}#{text}", text, title=Path(path).stem, source=path, origin=location, **fields)


@pytest.mark.parametrize("was", ["here", "named", "elsewhere"])
def test_passages_of_earlier_releases_are_taken_over(folders, server, was):
    files = {
        "fees.md": "Ten.",
        "pay.md": "Secret.",
        "broken.pdf": "x",
        "emptied.md": "New secret.",
        "hr/moved.md": "Kept.",
    }
    folders.write("docs", files)

    def old(name, text, **fields):
        origin = {"here": None, "named": f"docs/{name}", "elsewhere": f"/mnt/docs/{name}"}[was]
        return old_passage(f"docs/{name}", text, origin, **fields)

    hr, mark = {"allowed_principals": ["hr"]}, "shortlist-ingest-marker:"
    stored = [old("fees.md", "Ten."), old("pay.md", "Secret.", **hr), old("broken.pdf", "Old.", **hr)]
    stored += [old("gone.md", "Gone."), old("moved.md", "Kept.", **hr), old("emptied.md", "Was.", **hr)]
    marker = document(f"{mark}1", origin=stored[-1].origin, allowed_principals=[mark, f"{mark}hr"])
    server.upsert(folders.name, [*stored[: 6 if was == "elsewhere" else 5], marker])
    assert "(1 embedded" in folders.ingest("docs", public=True, prune=True, status=1)
    assert folders.seen_by() == ["Ten."]
    assert folders.seen_by("hr") == ["Kept.", "New secret.", "Old.", "Secret.", "Ten."]
    assert server.call("GetCollection", name=folders.name).document_count == 5


def test_a_takeover_keeps_links_and_tenants(folders, server):
    folders.write("docs", {"a b.md": "Text."})
    passage = old_passage("docs/a b.md", "Text.")
    passage.source = "https://example.com/wiki/a%20b.md"
    server.upsert(folders.name, [passage], tenant="acme")
    assert "(0 embedded, 1 removed)" in folders.ingest("docs")
    assert (folders.stored(), folders.stored(tenant="acme")) == ([], [(passage.source, "Text.")])


def test_a_copy_of_a_drive_in_another_form_of_unicode_is_the_same(folders):
    folders.write("docs", {"caf\u00e9/menu.md": "Soup."})
    folders.ingest("docs")
    shutil.move("docs/caf\u00e9", "docs/cafe\u0301")
    assert "files: 1 unchanged" in folders.ingest("docs")


def test_a_row_s_id_is_not_taken_from_another_named_tree(folders):
    for folder in "ab":
        folders.write(folder, {f"{folder}.csv": f"id,text\n1,{folder}\n"})
    folders.ingest("a", name="a")
    assert "belongs to 'a/a.csv'" in folders.ingest("b", name="b", status=1)


def test_a_file_that_is_gone_is_mentioned_until_it_is_pruned(folders):
    folders.write("docs", {"a.md": "apples", "b.md": "pears"})
    assert "--prune" not in folders.ingest("docs")
    Path("docs/b.md").unlink()
    assert "b.md, stay searchable until you pass --prune" in folders.ingest("docs")
    folders.ingest("docs", prune=True)
    assert "--prune" not in folders.ingest("docs")


def test_pruning_most_of_a_tree_or_a_vanished_one_takes_force(folders):
    folders.write("docs", OLD)
    folders.ingest("docs")
    Path("docs").rename("unmounted")
    assert "pass --force" in folders.ingest("docs", prune=True, status=1)
    assert "would be removed: docs/old.md" in folders.ingest("docs", prune=True, force=True, run=run_dry)
    assert folders.stored() == under("docs", OLD)
    folders.ingest("docs", prune=True, force=True)
    assert folders.stored() == []
    assert "nothing was ingested from it" in folders.ingest("dosc", prune=True, status=1)


def test_what_git_ignores_is_left_out_and_skips_are_counted(folders):
    files = ["a.md", "node_modules/x/a.md", "build/a.md", "sub/x.txt", "sub/keep.txt", "drafts/a.md", "1.png", "2.png"]
    rules = {".git/HEAD": "", ".gitignore": "build/\n*.txt\n", "docs/sub/.shortlistignore": "!keep.txt"}
    folders.write("repo", {f"docs/{name}": "Text." for name in files} | rules)
    said = folders.ingest("repo/docs", excluded=("/drafts",))
    assert [source for source, _ in folders.stored()] == ["docs/a.md", "docs/sub/keep.txt"]
    assert "skipped: 3 ignored folders, 2 .png" in said
    assert "1.png: skipped, no reader takes" in folders.ingest("repo/docs", lists_skipped=True)
    assert len(folders.stored()) == 2
    folders.ingest("repo/docs", uses_ignore_files=False, excluded=("",))
    assert len(folders.stored()) == 6
    folders.ingest("repo/docs", prune=True)
    assert len(folders.stored()) == 3


def test_the_commands_take_a_folder_of_office_files(folders, server):
    files = {"scan.pdf": office.pdf([None]), "fees.pdf": office.pdf([["The fee is ten."]]), "a.md": "# A\n\nText."}
    folders.write("docs", files)
    shown = folders.ingest("docs", run=run_dry, status=1)
    assert "docs/fees.pdf, page 1" in shown
    assert "The fee is ten." in shown
    assert folders.stored() == []
    result = server.cli("ingest", folders.name, "docs", "--as", "hr", "--metadata", "year=2026", check=False)
    assert result.returncode == 1
    assert "scan.pdf: it has no text layer" in result.stderr
    listed = server.cli("documents", "sources", folders.name, "--filter", "year>2025", "--source", "hr/f*", "--json")
    assert json.loads(listed.stdout) == {"source": "hr/fees.pdf", "passages": 1}
    listed = server.cli("files", "list", folders.name).stdout.splitlines()
    assert listed[:2] == ["hr/a.md\t1 passages\teveryone", "hr/fees.pdf\t1 passages\teveryone"]
    assert listed[2].startswith("hr/scan.pdf\t0 passages\tnobody\tit has no text layer")
    assert "metadata  year=2026" in server.cli("files", "show", folders.name, "hr/a.md").stdout
    explained = server.cli(
        "search", folders.name, "fee", "--reranker", "noop", "-k", "1", "--why-not", "hr/a.md"
    ).stdout
    assert "a.md#" in explained
    assert "does not exist" not in explained
    assert "Deleted 3 files, with 2 passages" in server.cli("files", "delete", folders.name, "hr/").stdout


@pytest.mark.parametrize("tenant", ["", "globex"])
def test_a_folder_of_the_same_name_in_another_tenant_is_untouched(folders, tenant):
    theirs = {"price.md": "Ten pounds.", "draft.md": "Not final."}
    folders.write("a", theirs)
    folders.write("b", {"menu.md": "Soup.", "old.md": "Stew.", "draft.md": ""})
    folders.ingest("a", name="docs", tenant="acme")
    folders.ingest("b", name="docs", tenant=tenant, prune=True)
    Path("b/old.md").unlink()
    Path("b/draft.md").unlink()
    assert "price.md" not in folders.ingest("b", name="docs", tenant=tenant, prune=True, run=run_dry)
    folders.ingest("b", prune=True)
    assert folders.stored(tenant="acme") == under("docs", theirs)
    assert folders.stored(tenant=tenant) == [("docs/menu.md", "Soup.")]
    with pytest.raises(InvalidArgumentError, match="pass --tenant"):
        folders.ingest("gone", name="docs", prune=True, force=True)
    assert folders.stored(tenant="acme") == under("docs", theirs)


@pytest.mark.parametrize("name", ["rows.jsonl", "other.jsonl"])
def test_rows_that_name_their_tenant_remove_nothing_of_another_s_folder_of_the_same_name(folders, name):
    folders.write("a", {"rows.jsonl": json.dumps({"id": "1", "text": "Theirs."})})
    folders.write("b", {name: json.dumps({"id": "1", "text": "Ours.", "tenant": "beta"})})
    folders.ingest("a", name="docs", tenant="acme")
    folders.ingest("b", name="docs", tenant="", prune=True, force=True)
    assert (len(folders.stored(tenant="acme")), len(folders.stored(tenant="beta"))) == (1, 1)


def test_a_link_in_a_public_folder_does_not_publish_what_it_leads_to(folders):
    folders.write(".", {"hr/pay.md": "Salaries.", "public/menu.md": "Soup.", "public/pay.md": "Pay day is Friday."})
    folders.ingest("public", name="public", public=True)
    Path("public/pay.md").unlink()
    Path("public/pay.md").symlink_to("../hr/pay.md")
    Path("public/more").symlink_to("../hr")
    printed = folders.ingest("public", name="public", public=True, prune=True)
    assert "public/pay.md: skipped, a link" in printed
    assert "public/more: skipped, a link" in printed
    assert folders.stored() == [("public/menu.md", "Soup.")]
