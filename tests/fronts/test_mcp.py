"""`shortlist mcp`, through the official SDK's client."""

import socket
import subprocess

import httpx
import pytest
from mcp import Client, StdioServerParameters

from tests.support.programs import free_port
from tests.support.server import SHORTLIST, clean_env, run_cli, wait_until

NO_MODELS = {"SHORTLIST_RERANK__CHAIN": "[]"}
KEY = "a-key-for-the-mcp-server"


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mcp")
    (docs := folder / "docs").mkdir()
    (docs / "leave.md").write_text("# Leave\n\n## Days\n\nStaff have 25 days.\n\n## Carry\n\nFive may be kept.\n")
    (docs / "pay.md").write_text("---\nprincipals: [hr]\n---\nStaff are paid monthly.\n")
    where = ["--data-dir", str(folder / "data")]
    run_cli("ingest", "handbook", docs, "--embedder", "none", "--base-url", "https://example.com", *where)
    return [*SHORTLIST, "mcp", "handbook", *where]


def host(command, *more):
    return Client(StdioServerParameters(command=command[0], args=[*command[1:], *more], env=clean_env(NO_MODELS)))


async def search(client, query):
    return (await client.call_tool("search", {"query": query})).structured_content["results"]


async def test_search_and_fetch_are_read_only_and_take_no_scope_from_the_model(command):
    async with host(command) as client:
        tools = (await client.list_tools()).tools
        assert {tool.name: list(tool.input_schema["properties"]) for tool in tools} == {
            "search": ["query"],
            "fetch": ["id"],
        }
        assert all(tool.annotations.read_only_hint for tool in tools)
        sly = await client.call_tool("search", {"query": "paid monthly", "principals": ["hr"]})
        assert "monthly" not in str(sly.content)
        [found] = await search(client, "staff")
        assert (found["title"], found["url"]) == ("Leave: Days", "https://example.com/leave.md#days")
        fetched = (await client.call_tool("fetch", {"id": found["id"]})).structured_content
        assert fetched["text"] == "# Leave > Days\n\nStaff have 25 days.\n\n# Leave > Carry\n\nFive may be kept."


async def test_hosts_share_a_data_folder_each_with_its_own_readers_and_outlast_the_first(command):
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=clean_env(NO_MODELS)) as first:
        wait_until(lambda: run_cli("health", *command[-2:], check=False).returncode == 0)
        async with host(command) as public, host(command, "--principal", "hr") as hr:
            [secret] = await search(hr, "paid")
            assert (await public.call_tool("fetch", {"id": secret["id"]})).is_error
            first.kill()
            first.wait()
            assert len(await search(public, "staff")) == 1
            assert len(await search(hr, "staff")) == 2


@pytest.mark.parametrize("key", ["", KEY])
async def test_streamable_http_is_guarded_by_a_key_or_else_from_web_pages(command, key):
    address = f"127.0.0.1:{free_port()}"
    url, env = f"http://{address}/mcp", clean_env(NO_MODELS | {"SHORTLIST_MCP_KEY": key})

    def status(**headers):
        try:
            listing = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
            return httpx.post(url, json=listing, headers=headers, trust_env=False).status_code
        except httpx.ConnectError:
            return None

    with subprocess.Popen([*command, "--listen", address], env=env) as process:
        try:
            assert wait_until(status) == (401 if key else 200)
            if key:
                assert status(Authorization=f"Bearer {KEY}") == 200
            else:
                assert status(Origin="https://example.com") == 403
                assert status(Host="rebound.example.com") == 421
                async with Client(url) as client:
                    assert len(await search(client, "staff")) == 1
        finally:
            process.terminate()


def test_it_will_not_listen_openly_or_serve_a_missing_collection(command):
    assert "refusing to listen" in run_cli(*command[3:], "--listen", "0.0.0.0:0", check=False).stderr
    assert "no collection named" in run_cli("mcp", "missing", *command[-2:], check=False).stderr


def test_a_stalled_request_cannot_keep_it_from_stopping(command):
    port = free_port()
    with subprocess.Popen([*command, "--listen", f"127.0.0.1:{port}"], env=clean_env(NO_MODELS)) as process:
        try:
            with socket.socket() as stalled:
                wait_until(lambda: stalled.connect_ex(("127.0.0.1", port)) == 0)
                headers = f"Host: 127.0.0.1:{port}\r\nContent-Type: application/json\r\nContent-Length: 99"
                stalled.sendall(f"POST /mcp HTTP/1.1\r\n{headers}\r\nExpect: 100-continue\r\n\r\n".encode())
                assert b"Continue" in stalled.recv(100)
                process.terminate()
                process.wait(10)
        finally:
            process.kill()
