"""Files over HTTP and in streams, under keys, and when things go wrong."""

import json
import resource
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc
import httpx
import psutil
import pytest

from shortlist.v1.file_pb2 import PutFileRequest
from tests.support import office
from tests.support.http import WITH_HTTP
from tests.support.server import Api, Server, refusal, wait_until

KEYS = {
    "admin": {"access": "admin", "tenants": ["*"]},
    "writer": {"access": "write", "tenants": ["", "acme"]},
    "reader": {"tenants": [""], "principals": ["staff"]},
}
SECRETS = {f"KEY_{name.upper()}": f"secret-of-the-{name}" for name in KEYS}


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    keys = {name: settings | {"key_env": f"KEY_{name.upper()}"} for name, settings in KEYS.items()}
    config = {
        "server": WITH_HTTP | {"max_file_mib": 2},
        "keys": keys,
        "rerank": {"chain": []},
        "defaults": {"embedder": "none"},
    }
    with Server(tmp_path_factory.mktemp("files"), config, SECRETS) as started:
        started.metadata = [("authorization", f"Bearer {SECRETS['KEY_ADMIN']}")]
        yield started


@pytest.fixture
def name(running):
    return running.collection()


@pytest.fixture
def http(running, name):
    with httpx.Client(
        base_url=f"{running.url}/v1/collections/{name}", headers=dict(running.metadata), trust_env=False, timeout=60
    ) as client:
        yield client


def test_a_file_s_life_over_http(running, name, http):
    parameters = {"tenant": "acme", "principal": ["hr", "ann"], "metadata.year": "2026", "metadata.tag": ["a", "b"]}
    put = http.put("/files/人事/pay 100%25.pdf", content=office.pdf([["One."], ["Two."]]), params=parameters).json()
    assert (put["file"]["path"], put["file"]["principals"]) == ("人事/pay 100%.pdf", ["ann", "hr"])
    hr = {"tenant": "acme", "principal": "hr"}
    assert http.get("/files", params={"tenant": "acme"}).json()["files"] == []
    assert http.get("/files/人事/pay 100%25.pdf", params={"tenant": "acme"}).status_code == 404
    assert http.get("/files", params=hr).json()["files"] == [put["file"]]
    changes = {
        "tenant": "acme",
        "move_to": "pay.pdf",
        "public": "true",
        "url": "https://example.com/p",
        "metadata.year": "2027",
    }
    assert http.patch("/files/人事/pay 100%25.pdf", params=changes).status_code == 200
    answer = running.retrieve(name, "two", tenant="acme", context={"max_tokens": 200})
    metadata = answer.hits[0].metadata
    assert (metadata["year"].int_value, len(metadata["tag"].list_value.values)) == (2027, 2)
    assert (metadata["file_name"].string_value, answer.hits[0].title) == ("pay.pdf", "pay")
    assert "https://example.com/p" in answer.context.text
    assert "page " in answer.context.text
    assert [http.delete("/files/pay.pdf", params={"tenant": "acme"}).status_code for _ in range(2)] == [200, 404]


@pytest.mark.parametrize(
    ("path", "parameters", "cause"),
    [
        ("a.txt", {"principals_": "hr"}, "no parameter named"),
        ("a.txt", {"principals": "hr"}, "no parameter named"),
        ("a.txt", {"principal": ""}, "principals[0]: is required"),
        ("a.txt", {"principal": "hr", "public": "true"}, "public: cannot be given"),
        ("a.txt", {"public": "false"}, "give each `principal`"),
        ("a.txt", {"metadata.principals": "hr"}, "restricts nothing"),
        ("a.txt", {"public": "perhaps"}, "true or false"),
        ("a.txt", {"tenant": ["a", "b"]}, "more than once"),
        ("a.txt", {"encoding": "rot13"}, "not an encoding"),
        ("a.txt", {"modified": "today"}, "modified: must be a time"),
        ("a.csv", {"text_column": "answer"}, "no header row"),
        ("a.exe", {}, "not supported"),
        ("a.pdf", {}, "content: "),
        ("..%2F..%2Fa.txt", {}, "path: must be a name"),
        ("%2Ftmp%2Fa.txt", {}, "path: must be a name"),
        ("a%00.txt", {}, "path: must be a name"),
    ],
)
def test_a_bad_upload_is_a_400_that_names_its_cause(running, name, http, path, parameters, cause):
    reply = http.put(f"/files/{path}", content=b"text", params=parameters)
    assert (reply.status_code, cause in reply.json()["message"]) == (400, True), reply.text
    assert running.paths(name, all=True) == []
    assert list(running.data_dir.glob("uploads.tmp/*")) == []


def test_a_form_and_a_body_of_changes_are_refused_rather_than_misread(http):
    assert http.put("/files/a.txt", files={"file": b"text"}).status_code == 400
    http.put("/files/a.txt", content=b"text")
    assert http.patch("/files/a.txt", json={"principals": ["hr"]}).status_code == 400


def test_a_document_has_a_limit_and_a_file_of_rows_has_none(running, name, http):
    assert http.put("/files/a.txt", content=b"word " * 500_000).status_code == 413
    assert http.put("/files/a.txt", content=iter([b"word " * 100_000] * 5)).status_code == 413
    lines = [json.dumps({"id": n, "text": f"row {n} " + "x" * 1500}).encode() + b"\n" for n in range(12_000)]
    parts = [PutFileRequest(content=b"".join(lines[at : at + 300])) for at in range(0, len(lines), 300)]
    first = PutFileRequest(collection=name, path="a.jsonl")
    assert running.files.PutFile(iter([first, *parts]), metadata=running.metadata).file.passages == 12_000
    assert running.call("GetCollection", name=name).document_count == 12_000


def test_an_upload_that_is_cut_short_stores_nothing(running, name):
    assert refusal(running.put, name, "a.txt", "half", size=8)[:2] == ("INVALID_ARGUMENT", "size")
    longer = [PutFileRequest(collection=name, path="a.txt", content=b"half", size=4), PutFileRequest(content=b"more")]
    assert refusal(running.files.PutFile, iter(longer), metadata=running.metadata)[:2] == ("INVALID_ARGUMENT", "size")
    host, port = running.url.removeprefix("http://").split(":")
    with socket.create_connection((host, int(port))) as connection:
        head = f"PUT /v1/collections/{name}/files/a.txt HTTP/1.1\r\nHost: {host}\r\nTransfer-Encoding: chunked\r\n"
        connection.sendall(f"{head}Authorization: {running.metadata[0][1]}\r\n\r\n4\r\nhalf\r\n".encode())
        wait_until(lambda: list(running.data_dir.glob("uploads.tmp/*")))
    wait_until(lambda: not list(running.data_dir.glob("uploads.tmp/*")))
    is_done = threading.Event()

    def stalling():
        yield PutFileRequest(collection=name, path="a.txt", content=b"half")
        is_done.wait(20)

    call = running.files.PutFile.future(stalling(), metadata=running.metadata)
    wait_until(lambda: list(running.data_dir.glob("uploads.tmp/*")))
    call.cancel()
    wait_until(lambda: not list(running.data_dir.glob("uploads.tmp/*")))
    is_done.set()
    assert running.paths(name, all=True) == []


def test_the_call_s_readers_bind_the_file(running, name):
    def page(stated):
        return f"---\nprincipals: [{stated}]\n---\nText."

    assert "names the reader 'staff'" in refusal(running.put, name, "a.md", page("staff"), principals=["hr"])[2]
    running.put(name, "a.md", page("ann"), principals=["hr", "ann"])
    assert "names the reader 'staff'" in refusal(running.put, name, "a.md", page("staff"))[2]
    assert refusal(running.update, name, "a.md", principals=["staff"])[:2] == ("INVALID_ARGUMENT", "principals")
    running.update(name, "a.md", public=True)
    assert (running.texts(name, "hr", "staff"), running.texts(name, "ann")) == ([], ["Text."])
    assert "has held restricted" in refusal(running.put, name, "b.md", "New.")[2]


def test_a_workbook_with_readers_on_only_some_sheets_needs_readers_for_the_rest(running, name):
    book = office.workbook({"Cover": [["Plans"]], "Pay": [["text", "principals"], ["a", "hr"]]})
    assert "'Cover' does not" in refusal(running.put, name, "a.xlsx", book)[2]
    running.put(name, "a.xlsx", book, public=True)
    assert (len(running.texts(name)), len(running.texts(name, "hr"))) == (1, 2)


def test_a_move_overwrites_nothing_and_keeps_the_kind_of_file(running, name):
    for path in ("a.md", "b.md"):
        running.put(name, path, path)
    assert refusal(running.update, name, "a.md", move_to="b.md")[:2] == ("ALREADY_EXISTS", "move_to")
    assert refusal(running.update, name, "a.md", move_to="a.pdf")[:2] == ("INVALID_ARGUMENT", "move_to")
    running.update(name, "a.md", move_to="c.md")
    running.put(name, "a.md", "a.md")
    assert running.texts(name) == ["a.md", "a.md", "b.md"]


def test_keys_hold_for_files(running, name):
    reader, writer = (Api(running.channel, SECRETS[key]) for key in ("KEY_READER", "KEY_WRITER"))
    running.put(name, "pay.txt", "Pay.", principals=["hr"])
    running.put(name, "rows.csv", "id,text,principals\n1,Open,\n2,Deal,board\n3\n", public=True)
    [shown] = reader.call("ListFiles", collection=name).files
    assert (shown.path, shown.principals, shown.passages, shown.problems) == ("rows.csv", [], 0, [])
    assert running.cli("files", "list", name, env={"SHORTLIST_API_KEY": SECRETS["KEY_READER"]}).stdout.startswith(
        "rows.csv"
    )
    theirs = json.dumps({"text": "x", "tenant": "beta"})
    for call in (
        lambda: reader.paths(name, all=True),
        lambda: reader.paths(name, principals=["hr"]),
        lambda: reader.put(name, "a.txt", "x"),
        lambda: reader.update(name, "pay.txt", public=True),
        lambda: reader.call("DeleteFile", collection=name, path="pay.txt"),
        lambda: reader.call("ListFolders", collection=name),
        lambda: writer.put(name, "a.txt", "x", tenant="beta"),
        lambda: writer.put(name, "a.jsonl", theirs, terms={"file_names_tenants": True}),
        lambda: writer.call("SaveRecords", collection=name, files=[{"path": "a.txt", "tenants": ["beta"]}]),
    ):
        assert refusal(call)[0] == "PERMISSION_DENIED"


def test_the_reading_process_has_no_keys_and_its_end_costs_one_file(running, name):
    running.put(name, "a.txt", "First.")
    readers = [
        it for it in psutil.Process(running.process.pid).children() if "shortlist.reading.worker" in it.cmdline()
    ]
    assert readers
    for reader in readers:
        assert not SECRETS.keys() & reader.environ().keys()
        reader.kill()
    wait_until(lambda: all(it.status() == psutil.STATUS_ZOMBIE for it in readers))
    assert running.put(name, "b.txt", "Second.").file.passages == 1


def test_an_upload_pulls_in_no_file_of_the_server_s(running, name, tmp_path):
    (secret := tmp_path / "secret.svg").write_text("<svg xmlns='http://www.w3.org/2000/svg'><text>Hidden</text></svg>")
    directives = [f"include:: {secret}", f"raw:: html\n   :file: {secret}", f"csv-table::\n   :file: {secret}"]
    page = "".join(f".. {directive}\n\n" for directive in [*directives, f"image:: {secret}\n   :loading: embed"])
    running.put(name, "a.rst", f"Shown.\n\n{page}")
    [text] = running.texts(name)
    assert ("Shown." in text, "Hidden" in text) == (True, False)


def test_files_are_read_under_a_lower_limit_on_memory(start_server):
    running = start_server({"rerank": {"chain": []}})
    resource.prlimit(running.process.pid, resource.RLIMIT_DATA, (3 << 30, 3 << 30))
    assert running.put(running.collection(embedder="none"), "a.pdf", office.pdf([["Text."]])).file.passages == 1


def version(number):
    return "".join(f"# Part {part}\n\nversion{number} part{part}\n\n" for part in range(40))


def test_a_search_sees_one_whole_version_while_a_file_is_replaced(running, name):
    running.put(name, "a.md", version(0))
    with ThreadPoolExecutor(1) as pool:
        replacing = pool.submit(lambda: [running.put(name, "a.md", version(number)) for number in range(1, 40)])
        while not replacing.done():
            for found in (running.retrieve(name, "part", top_k=40).hits, running.documents(name)):
                assert (len(found), len({each.text.split()[0] for each in found})) == (40, 1)
        replacing.result()


def test_a_replace_is_whole_or_absent_after_a_kill(start_server):
    running = start_server({"rerank": {"chain": []}})
    name, acknowledged = running.collection(embedder="none"), []

    def replace_without_end():
        with suppress(grpc.RpcError, ValueError):
            for number in range(len(acknowledged), 10_000):
                running.put(name, "a.md", version(number), principals=[f"team{number}"])
                acknowledged.append(number)

    for more in (3, 4):
        with ThreadPoolExecutor(1) as pool:
            wanted = len(acknowledged) + more
            pool.submit(replace_without_end)
            wait_until(lambda wanted=wanted: len(acknowledged) >= wanted)
            running.stop(signal.SIGKILL)
        running.start()
        file = running.call("GetFile", collection=name, path="a.md", all=True).file
        number = int(file.principals[0].removeprefix("team"))
        assert number - acknowledged[-1] in (0, 1)
        assert [text.split()[0] for text in running.texts(name, *file.principals)] == [f"version{number}"] * 40
        assert running.call("GetCollection", name=name).document_count == 40
        assert list(running.data_dir.glob("uploads.tmp/*")) == []
