"""Each release itself, from git: its data in today's server, and its client against that."""

import re
import sys

import pytest

from tests.support.engines import ENGINES
from tests.support.programs import ROOT, UV, run
from tests.support.reindexing import finished, reindex
from tests.support.server import Server, clean_env, ids

RELEASED = re.search(r"RELEASED := (\w+)", (ROOT / "Makefile").read_text())[1]
QUESTIONS = ["How do I make a backup?", "熔断器", "mutual TLS"]
OLD_PROGRAM = """
import sys
from shortlist_client import Client, Document
with Client(sys.argv[1]) as client:
    client.upsert("embedded", [Document("new", "Zebras graze.", allowed_principals=("hr",))])
    print(client.retrieve("embedded", "zebra", principals=["hr"], where={}, timeout=60).hits[0].id)
    print(client.rerank("zebra", ["A table.", "A zebra."], timeout=60).results[0].index)
"""


@pytest.fixture(scope="module", params=["925953f", RELEASED])
def released(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    run("bash", "-c", f"git -C '{ROOT}' archive {request.param} | tar x -C '{folder}'")
    run(UV, "venv", "--python", sys.executable, folder / "venv")
    packages = [f"{folder}[postgres]", folder / "clients/python"]
    run(UV, "pip", "install", "--python", folder / "venv", "--constraints", folder / "constraints.txt", *packages)
    return folder


def test_what_it_wrote_answers_as_before_and_reindexes_to_granite_and_its_client_works(released, tmp_path):
    def dense(server, name):
        responses = [server.retrieve(name, text, channels=["dense"], reranker="noop") for text in QUESTIONS]
        return [ids(response)[:3] for response in responses]

    python, names = released / "venv/bin/python", ["embedded", "postgres"]
    with ENGINES["postgres"]() as postgres:
        server = Server(tmp_path, {"stores": {"postgres": postgres}}, command=[python, "-m", "shortlist"])
        with server:
            for name in names:
                pages = [released / "docs" / page for page in ("operations.md", "security.md")]
                run(python, "-m", "shortlist", "ingest", name, *pages, "--store", name, "--server", server.address)
            before = {name: (server.documents(name), dense(server, name)) for name in names}
            fusion = server.call("GetCollection", name="embedded").collection.default_fusion
        with Server(tmp_path, server.config) as server:
            for name, (documents, answers) in before.items():
                assert dense(server, name) == answers
                assert (sorted(server.documents(name), key=str)) == sorted(documents, key=str)
                assert server.call("GetCollection", name=name).collection.default_fusion == fusion
                finished(server, name)
                assert reindex(server, name, embedder="granite-multilingual").default_fusion.rrf.by_lead
                assert sorted(server.documents(name), key=str) == sorted(documents, key=str)
                assert "export" in server.retrieve(name, QUESTIONS[0]).hits[0].text
                said = server.cli("ingest", name, *pages).stdout
                # The first release split pages differently, so its passages are not today's.
                assert "(0 embedded" in said or not released.name.startswith(RELEASED)
                stored = server.documents(name)
                assert {it.origin for it in stored} == {"operations.md", "security.md"}
                assert f" {len(stored)} passages" in said
            assert run(python, "-c", OLD_PROGRAM, server.address, env=clean_env()).split() == ["new", "1"]
