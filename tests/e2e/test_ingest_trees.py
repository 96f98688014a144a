"""What a file is known by, which files are read, and what is pruned."""

import json
from contextlib import nullcontext
from pathlib import Path

import pytest

from shortlist.cli.ingest import run_dry, run_ingest
from shortlist.ingest.options import IngestOptions
from shortlist.values.errors import InvalidArgumentError
from tests.support import office
from tests.support.server import document

OLD = {"fees.md": "The fee is ten pounds a year.", "hr/leave.md": "Staff have 25 days.", "old.md": "No longer true."}
NEW = {"fees.md": "The fee is twelve pounds a year.", "hr/leave.md": "Staff have 25 days."}


class Folders:
    def __init__(self, server, capsys):
        self.server, self.name, self._capsys = server, server.collection(), capsys

    def write(self, folder, files):
        for name, content in files.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(content if isinstance(content, bytes) else content.encode())

    def ingest(self, *paths, status=0, run=run_ingest, **options):
        assert run(nullcontext(self.server), list(map(Path, paths)), IngestOptions(self.name, **options)) == status
        return "".join(self._capsys.readouterr())

    def stored(self, **scope):
        return sorted((found.source, found.text) for found in self.server.documents(self.name, **scope))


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


def test_a_named_tree_is_the_same_from_any_checkout(folders):
    folders.write("one", OLD)
    folders.write("two", NEW)
    folders.ingest("one", tree_name="handbook")
    with pytest.raises(InvalidArgumentError, match="pass --as handbook to"):
        folders.ingest("two")
    assert "(1 embedded, 2 removed)" in folders.ingest("two", tree_name="handbook", prune=True)
    assert folders.stored() == under("handbook", NEW)


@pytest.mark.parametrize("how", ["checkout", "link", "move"])
def test_a_second_copy_is_refused_until_it_is_named_and_keeps_the_first_s_readers(folders, how):
    folders.write("v1", OLD)
    Path("current").symlink_to("v1")
    folders.ingest("current", principals=("hr",))
    if how == "move":
        Path("v1").rename("elsewhere")
    folders.write("v2", NEW)
    Path("current").unlink()
    Path("current").symlink_to("v2")
    second = "current" if how == "link" else "v2"
    with pytest.raises(InvalidArgumentError, match=r"second copy of .*v1.* --as NAME --replace"):
        folders.ingest(second, prune=True)
    with pytest.raises(InvalidArgumentError, match="--as handbook --replace"):
        folders.ingest(second, tree_name="handbook")
    assert folders.stored(principals=["hr"]) == under("current", OLD)
    assert "takes the place of" in folders.ingest(second, tree_name="handbook", replace=True)
    assert folders.stored(principals=["hr"]) == under("handbook", NEW)
    assert folders.stored() == []


def test_a_name_alone_replaces_only_a_public_copy_that_is_mostly_identical(folders):
    for folder in ("one", "two", "acme", "globex"):
        folders.write(folder, OLD | ({"fees.md": NEW["fees.md"]} if folder in ("two", "globex") else {}))
    folders.ingest("one")
    assert "takes the place of" in folders.ingest("two", tree_name="docs")
    assert folders.stored() == under("docs", OLD | NEW)
    folders.ingest("acme", tenant="acme")
    with pytest.raises(InvalidArgumentError, match="second copy"):
        folders.ingest("globex", tree_name="globex")
    assert folders.stored(tenant="acme") == under("acme", OLD)


def test_a_tree_that_is_renamed_or_a_file_of_it_is_not_doubled(folders):
    folders.write("docs", OLD)
    folders.ingest("docs", tree_name="handbook")
    with pytest.raises(InvalidArgumentError, match=r"pass --as handbook/hr\."):
        folders.ingest("docs/hr/leave.md")
    folders.ingest("docs/hr/leave.md", tree_name="handbook/hr")
    with pytest.raises(InvalidArgumentError, match="second copy of handbook"):
        folders.ingest("docs", tree_name="manual")
    folders.write("docs", {"broken.pdf": "x"})
    folders.ingest("docs", tree_name="manual", replace=True, status=1)
    assert {source.partition("/")[0] for source, _ in folders.stored()} == {"manual"}


def test_a_translation_is_no_copy_and_a_copy_can_be_kept(folders):
    folders.write("en", NEW)
    folders.write("zh", {"fees.md": "年费十二英镑。", "hr/leave.md": "员工有年假。"})
    folders.write("draft", NEW)
    folders.ingest("en")
    assert "both are kept" in folders.ingest("zh", tree_name="zh")
    folders.ingest("draft", keep_both=True)
    assert len(folders.stored()) == 6


@pytest.mark.parametrize("name", [None, "docs"])
def test_passages_from_the_first_release_are_replaced(folders, server, name):
    """It gave them the full path as their origin, and as their source whatever was typed."""
    folders.write("docs", NEW)
    origin = str(Path("docs/fees.md").resolve())
    server.upsert(folders.name, [document("fees.md#0123", "**Old** fee.", source=origin, origin=origin)])
    folders.ingest("docs", tree_name=name)
    assert folders.stored() == under("docs", NEW)


def test_a_row_s_id_is_not_taken_from_another_named_tree(folders):
    for folder in "ab":
        folders.write(folder, {f"{folder}.csv": f"id,text\n1,{folder}\n"})
    folders.ingest("a", tree_name="a")
    assert "belongs to a/a.csv" in folders.ingest("b", tree_name="b", status=1)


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
    assert "would prune" in folders.ingest("docs", prune=True, force=True, run=run_dry)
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
    folders.ingest("repo/docs", uses_ignore_files=False)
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


@pytest.mark.parametrize("tenant", ["", "globex"])
def test_a_folder_of_the_same_name_in_another_tenant_is_untouched(folders, tenant):
    theirs = {"price.md": "Ten pounds.", "draft.md": "Not final."}
    folders.write("a", theirs)
    folders.write("b", {"menu.md": "Soup.", "old.md": "Stew.", "draft.md": ""})
    folders.ingest("a", tree_name="docs", tenant="acme")
    folders.ingest("b", tree_name="docs", tenant=tenant, prune=True)
    Path("b/old.md").unlink()
    Path("b/draft.md").unlink()
    assert "price.md" not in folders.ingest("b", tree_name="docs", tenant=tenant, prune=True, run=run_dry)
    folders.ingest("b", tree_name="docs", prune=True)
    assert folders.stored(tenant="acme") == under("docs", theirs)
    assert folders.stored(tenant=tenant) == [("docs/menu.md", "Soup.")]
    assert "pass --tenant" in folders.ingest("gone", tree_name="docs", prune=True, force=True, status=1)
    assert folders.stored(tenant="acme") == under("docs", theirs)


@pytest.mark.parametrize("name", ["rows.jsonl", "other.jsonl"])
def test_rows_that_name_their_tenant_remove_nothing_of_another_s_folder_of_the_same_name(folders, name):
    folders.write("a", {"rows.jsonl": json.dumps({"id": "1", "text": "Theirs."})})
    folders.write("b", {name: json.dumps({"id": "1", "text": "Ours.", "tenant": "beta"})})
    folders.ingest("a", tree_name="docs", tenant="acme")
    for _ in range(2):
        assert "--force" in folders.ingest("b", tree_name="docs", prune=True, status=1)
        assert len(folders.stored(tenant="acme")) == 1
    folders.ingest("b", tree_name="docs", prune=True, force=True)
    assert (len(folders.stored(tenant="acme")), len(folders.stored(tenant="beta"))) == (0, 1)


def test_a_link_in_a_public_folder_does_not_publish_what_it_leads_to(folders):
    folders.write(".", {"hr/pay.md": "Salaries.", "public/menu.md": "Soup.", "public/pay.md": "Pay day is Friday."})
    folders.ingest("public", tree_name="public", public=True)
    Path("public/pay.md").unlink()
    Path("public/pay.md").symlink_to("../hr/pay.md")
    Path("public/more").symlink_to("../hr")
    printed = folders.ingest("public", tree_name="public", public=True, prune=True)
    assert "public/pay.md: skipped, a link" in printed
    assert "public/more: skipped, a link" in printed
    assert folders.stored() == [("public/menu.md", "Soup.")]
