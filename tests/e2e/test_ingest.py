import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from google.protobuf.json_format import MessageToDict

from tests.support.server import SHORTLIST, clean_env, document, ids, run_cli

POLICY = "# Policy\n\n## Travel\n\nBook through the desk.\n\n## Leave\n\nStaff have 25 days.\n"


@pytest.fixture
def ingest(server, tmp_path):
    """Writes files, and ingests the named paths into a collection of the test's own."""

    def run(files, *arguments, check=True):
        for name, content in files.items():
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content if isinstance(content, str) else "".join(json.dumps(row) + "\n" for row in content))
        result = server.cli("ingest", run.name, *arguments, cwd=tmp_path, check=check)
        assert check or result.returncode == 1
        return result.stdout + result.stderr

    run.name = server.collection()
    run.stored = lambda **scope: sorted(each.text for each in server.documents(run.name, **scope))
    return run


def test_running_again_embeds_only_what_changed_and_removes_what_is_gone(ingest, server):
    assert "(3 embedded, 0 removed)" in ingest({"docs/a.md": POLICY, "docs/b.txt": "Other text"}, "docs")
    assert "(0 embedded, 0 removed)" in ingest({}, "./docs/../docs/a.md", "docs/b.txt")
    edited = POLICY.replace("## Travel\n\nBook through the desk.", "## Pay\n\nPaid monthly.")
    assert "(1 embedded, 1 removed)" in ingest({"docs/a.md": edited}, "docs")
    hit = server.retrieve(ingest.name, "leave").hits[0]
    assert hit.text == "Staff have 25 days."
    assert hit.title == "Policy"
    assert hit.section == "Policy > Leave"
    assert hit.source == "docs/a.md"
    assert "b.txt: skipped, it has no text" in ingest({"docs/b.txt": ""}, "docs")
    assert ingest.stored() == ["Paid monthly.", "Staff have 25 days."]


def test_the_passages_of_a_deleted_file_go_with_prune(ingest, server, tmp_path):
    ingest({"docs/a.txt": "a", "docs/b.txt": "b", "docs2/c.txt": "c"}, "docs", "docs2")
    (tmp_path / "docs/a.txt").unlink()
    (tmp_path / "docs2/c.txt").unlink()
    ingest({}, "docs", "--prune")
    assert ingest.stored() == ["b", "c"]
    server.cli("documents", "delete", ingest.name, "--file", "docs2/c.txt", cwd=tmp_path)
    assert ingest.stored() == ["b"]


def test_files_of_one_name_never_overwrite_each_other(ingest):
    ingest({"a/notes.txt": "same", "a/rows.csv": "id,text\n1,first\n"}, "a")
    output = ingest({"b/notes.txt": "same", "b/rows.csv": "id,text\n1,second\n"}, "b", check=False)
    assert "b/rows.csv:2: the id '1' belongs to" in output
    assert ingest.stored() == ["first", "same", "same"]
    ingest({}, "b", "--id-prefix", "b-")
    assert ingest.stored() == ["first", "same", "same", "second"]
    ingest({"update.jsonl": [{"_id": 1, "text": "newer"}]}, "update.jsonl", "--replace")
    assert ingest.stored() == ["newer", "same", "same", "second"]


def test_bad_rows_are_named_and_keep_their_last_version_while_the_rest_applies(ingest):
    ingest({"rows.jsonl": [{"id": id_, "text": f"old {id_}"} for id_ in ("gone", "b", "f")]}, "rows.jsonl")
    lines = [
        '{"id": "a", "text": "good"}',
        '{"id": "b", "text": "cut off',
        '{"id": "c"}',
        "",
        '{"id": "a", "text": "again"}',
        '{"id": "d", "text": "lone \\ud800"}',
        json.dumps({"id": "e", "text": "x", "title": "t" * 5_000}),
        '{"id": "f", "text": "x", "vector": [1, 2]}',
        "[1]",
        '{"id": "g", "text": "also good"}',
    ]
    output = ingest({"rows.jsonl": "\n".join(lines), "photo.png": "x"}, ".", check=False)
    assert [n for n in range(1, 11) if f"rows.jsonl:{n}: " in output] == [2, 3, 5, 6, 7, 8, 9]
    assert "skipped: 1 .png" in output
    assert ingest.stored() == ["also good", "good", "old b", "old f"]


def test_columns_tenants_and_principals_can_be_named(ingest, server):
    table = "Key;Q;Answer;Org;Readers;Year\n1;Why?;Because;acme;hr, legal;2024\n2;How?;So;beta;;007\n"
    flags = ["--id-column", "key", "--text-column", "answer", "--title-column", "q", "--tenant-column", "org"]
    ingest({"faq.csv": table}, "faq.csv", *flags, "--principals-column", "readers", "--number-column", "year")
    [stored] = server.documents(ingest.name, tenant="acme", principals=["legal"])
    fields = {"title": "Why?", "source": "faq.csv", "allowed_principals": ["hr", "legal"], "origin": stored.origin}
    fields["location"] = {"line": 2}
    facts = {"file_name": "faq.csv", "file_type": "csv", "file_modified": stored.metadata["file_modified"].string_value}
    assert stored == document("1", "Because", {"Year": 2024} | facts, **fields)
    assert ingest.stored(tenant="acme") == []
    assert ingest.stored(tenant="beta") == ["So"]
    assert ingest.stored() == []


def test_a_row_that_moves_to_another_tenant_leaves_the_first(ingest):
    ingest({"rows.jsonl": [{"id": "1", "text": "x", "tenant": "a"}]}, "rows.jsonl")
    ingest({"rows.jsonl": [{"id": "1", "text": "x", "tenant": "b"}]}, "rows.jsonl")
    assert ingest.stored(tenant="a") == []
    assert ingest.stored(tenant="b") == ["x"]


def test_a_tenant_s_last_rows_go_with_their_file(ingest, tmp_path):
    ingest({f"d/{tenant}.jsonl": [{"id": "1", "text": "x", "tenant": tenant}] for tenant in "abc"}, "d")
    (tmp_path / "d/a.jsonl").unlink()
    ingest({"d/b.jsonl": []}, "d", "--prune")
    assert [ingest.stored(tenant=tenant) for tenant in "abc"] == [[], [], ["x"]]


@pytest.mark.parametrize(("old", "new"), ["ab", "ba"])
def test_a_row_may_move_between_files(ingest, old, new):
    row = {"id": "moves", "text": "secret", "principals": ["hr"]}
    ingest({f"d/{old}.jsonl": [row], f"d/{new}.jsonl": [{"id": "stays", "text": "open"}]}, "d")
    ingest({f"d/{old}.jsonl": [], f"d/{new}.jsonl": [{"id": "stays", "text": "open"}, row]}, "d")
    assert ingest.stored() == ["open"]
    assert ingest.stored(principals=["hr"]) == ["open", "secret"]


def test_a_row_s_id_stays_its_file_s_after_that_is_gone_from_the_disk(ingest, tmp_path):
    ingest({"faq.csv": "id,text\n1,question\n"}, "faq.csv")
    (tmp_path / "faq.csv").unlink()
    assert "belongs to 'faq.csv'" in ingest({"products.csv": "id,text\n1,kettle\n"}, "products.csv", check=False)
    assert ingest.stored() == ["question"]


def test_one_file_can_serve_two_tenants(ingest):
    for tenant in ("a", "b"):
        ingest({"a.txt": "x"}, "a.txt", "--tenant", tenant)
    assert ingest.stored(tenant="a") == ["x"]
    assert ingest.stored(tenant="b") == ["x"]


def test_an_export_restores_whole_and_a_cut_one_is_caught(server, tmp_path):
    secret = document(
        "a", "秘密\u2028x", {"n": 2**63 - 1, "x": 1.0, "l": [True], "text": "t"}, allowed_principals=["a, b"]
    )
    name = server.collection([secret, document("blank")], language="zh", ranking={"candidates": 9})
    place = {"position": 0, "location": {"page": 2, "anchor": "x"}, "aliases": ["also"]}
    server.upsert(name, [document("a", "other", title="T", section="S", source="s", origin="/o", **place)], tenant="t")
    assert '"position":0' in server.cli("export", name).stdout
    backup = tmp_path / "backup.jsonl"
    server.cli("export", name, backup)
    assert "(0 embedded" in server.cli("ingest", f"{name}2", backup).stdout
    assert server.cli("export", f"{name}2").stdout == backup.read_text().replace(name, f"{name}2")
    backup.write_bytes(b"\n".join(backup.read_bytes().split(b"\n")[:3]))
    assert "not whole" in server.cli("ingest", f"{name}3", backup, check=False).stderr


def test_an_export_in_a_folder_is_restored_only_when_named(ingest, server, tmp_path):
    ingest({"d/a.txt": "once public", "d/b.txt": "deleted"}, "d")
    server.cli("export", ingest.name, tmp_path / "d/backup.jsonl")
    (tmp_path / "d/b.txt").unlink()
    ingest({}, "d/a.txt", "--principal", "hr")
    assert "backup.jsonl: skipped, it is an export" in ingest({}, "d", "--prune")
    assert ingest.stored() == []
    assert ingest.stored(principals=["hr"]) == ["once public"]


@pytest.mark.parametrize("what", [["a"], ["--filter", "n=1"], ["--file", "rows.jsonl"]])
def test_a_delete_that_matches_nothing_says_why(ingest, server, tmp_path, what):
    ingest({"rows.jsonl": [{"id": "a", "text": "x", "n": 1}]}, "rows.jsonl", "--tenant", "acme")
    result = server.cli("documents", "delete", ingest.name, *what, cwd=tmp_path, check=False)
    assert result.returncode == 1
    assert "no document of the default tenant" in result.stderr
    assert "such as 'acme', pass --tenant" in result.stderr


def test_an_update_changes_only_what_it_names(server):
    ranking = {"prior": 9, "min_rerank_score": 0.5, "fusion": {"rrf": {"k": 7}, "weights": {"keyword": 2}}}
    name = server.collection(ranking=ranking | {"rerankers": {"tei": {"prior": 1, "min_rerank_score": 0.25}}})

    def after(change):
        server.cli("collections", "update", name, json.dumps(change))
        return MessageToDict(
            server.call("GetCollection", name=name).collection.ranking, preserving_proto_field_name=True
        )

    changed = after({"prior": 0, "fusion": {"weights": {"dense": 3}}, "rerankers": {"tei": {"minRerankScore": None}}})
    fusion = {"rrf": {"k": 7}, "weights": {"keyword": 2, "dense": 3}}
    rerankers = {"cohere": {"prior": 0, "min_rerank_score": 0.5}, "tei": {"prior": 1}}
    assert changed == {"fusion": fusion, "rerankers": rerankers}
    assert after({"min_rerank_score": None})["rerankers"]["cohere"] == {"prior": 0}
    assert after({"fusion": {"margin": {}}, "rerankers": {"tei": None}})["fusion"].keys() == {"margin", "weights"}
    assert after({}) == {}
    for mistake in (
        '{"pryor": null}',
        '{"rerankers": {"unknown": {"prior": 1}}}',
        '{"rerankers": {"tei": ""}}',
        '{"boosts": []}',
    ):
        assert server.cli("collections", "update", name, mistake, check=False).stderr.startswith("error: ")


def test_a_command_outlasts_the_one_whose_server_it_uses(tmp_path):
    where = ["--data-dir", str(tmp_path / "data")]
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps({"id": n, "text": "x" * 999}) + "\n" for n in range(2_500)))
    run_cli("ingest", "docs", tmp_path / "rows.jsonl", "--embedder", "none", *where)

    def start_listing():
        """It stops when its pipe is full, with pages still to ask for."""
        command = [*SHORTLIST, "documents", "list", "docs", "--json", *where]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=clean_env())
        process.stdout.readline()
        return process

    with start_listing() as first, start_listing() as second, ThreadPoolExecutor(1) as pool:
        first_output = pool.submit(first.stdout.read)
        assert b"waiting for another command" in first.stderr.readline()
        assert second.stdout.read().count(b"\n") == 2_499
        assert first_output.result().count(b"\n") == 2_499
    assert first.returncode == second.returncode == 0


def test_an_export_does_not_overwrite_another_kind_of_file(ingest, server, tmp_path):
    ingest({"a.txt": "mine"}, "a.txt")
    assert server.cli("export", ingest.name, tmp_path / "a.txt", check=False).returncode == 1
    assert (tmp_path / "a.txt").read_text() == "mine"


def test_every_filter_flag_applies(ingest, server):
    ingest(
        {
            "a.jsonl": [
                {"id": f"{team}{year}", "text": "x", "team": team, "year": year} for team in "ab" for year in (9, 10)
            ]
        },
        ".",
    )
    for filters, expected in ((["team=a", "year>=10"], "a10"), (["team!=a", "year<10"], "b9")):
        listed = server.cli("documents", "list", ingest.name, *(f"--filter={each}" for each in filters))
        assert listed.stdout == f"{expected}\tx\n"


def test_commands_start_a_private_server_or_find_the_running_one(start_server, tmp_path):
    (tmp_path / "rows.jsonl").write_text(
        '{"id": "a", "text": "[bold]tea\\u001b[2J", "n": 1}\n{"id": "b", "text": "tea pot"}'
    )
    running = start_server({"rerank": {"chain": []}})
    running.stop()
    where = ["--data-dir", running.data_dir]
    run_cli("ingest", "docs", tmp_path / "rows.jsonl", "--embedder", "none", *where)
    table = run_cli("search", "docs", "tea", "--reranker", "noop", "--explain", "--why-not", "z", *where).stdout
    assert "[bold]tea" in table
    assert "\x1b" not in table
    assert "does not exist" in table

    running.start()
    found = json.loads(run_cli("search", "docs", "tea", "--json", "--filter", "n=1", *where).stdout)
    assert [hit["id"] for hit in found["hits"]] == ["a"]
    assert found["degradations"] == []
    run_cli("documents", "delete", "docs", "--filter", "n=1", *where)
    assert run_cli("documents", "list", "docs", *where).stdout == "b\ttea pot\n"
    assert ids(running.retrieve("docs", "tea")) == ["b"]
    run_cli("collections", "delete", "docs", "--yes", *where)
    assert "NOT_FOUND" in run_cli("search", "docs", "tea", *where, check=False).stderr
