"""SIGHUP, the version, and the log of refused keys."""

import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

import grpc
import httpx
import trustme

from shortlist_client import Client
from tests.support import provider as mock
from tests.support.http import WITH_HTTP
from tests.support.server import Api, document, refusal, run_cli, scores, wait_until

OLD_KEY, NEW_KEY = "the-key-of-last-year", "the-key-of-this-year"


def issue(authority, folder):
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(folder / "cert.pem")
    issued.private_key_pem.write_to_path(folder / "key.pem")


def list_over_both_fronts(server, authorities, key):
    """Each on a new connection."""
    trusted = b"".join(authority.cert_pem.bytes() for authority in authorities)
    options = [("grpc.use_local_subchannel_pool", 1)]
    with grpc.secure_channel(server.address, grpc.ssl_channel_credentials(trusted), options) as channel:
        Api(channel, key).call("ListCollections")
    context, url = ssl.create_default_context(cadata=trusted.decode()), server.url.replace("http:", "https:")
    httpx.get(f"{url}/v1/models", headers={"Authorization": key}, verify=context, trust_env=False).raise_for_status()


def test_a_key_and_a_certificate_rotate_under_load_with_no_failed_call(start_server, tmp_path):
    old, new = trustme.CA(), trustme.CA()
    issue(old, tmp_path)
    (keys := tmp_path / "keys").write_text(OLD_KEY)
    tls = {"tls_cert": str(tmp_path / "cert.pem"), "tls_key": str(tmp_path / "key.pem")}
    running = start_server({"server": WITH_HTTP | tls, "keys": {"app": {"key_file": str(keys), "tenants": [""]}}})
    used, stop, key = [], threading.Event(), OLD_KEY

    def load():
        while not stop.is_set():
            list_over_both_fronts(running, [old, new], sent := key)
            used.append(sent)

    with ThreadPoolExecutor(1) as pool:
        loading = pool.submit(load)
        try:
            wait_until(lambda: OLD_KEY in used or loading.done())
            issue(new, tmp_path)
            keys.write_text(f"\ufeff{NEW_KEY}\r\n\r\n{OLD_KEY}\r\n")
            assert "reloaded" in running.reload()
            key = NEW_KEY
            wait_until(lambda: NEW_KEY in used or loading.done())
            keys.write_text(NEW_KEY)
            assert "reloaded" in running.reload()
        finally:
            stop.set()
        loading.result()
    list_over_both_fronts(running, [new], NEW_KEY)
    assert refusal(list_over_both_fronts, running, [old], NEW_KEY)[0] == "UNAVAILABLE"
    for _ in range(3):
        assert refusal(list_over_both_fronts, running, [new], OLD_KEY)[0] == "UNAUTHENTICATED"
    assert running.log.count("refused ListCollections from ipv4:127.0.0.1") == 1
    assert "the-key" not in running.log

    old.issue_cert("127.0.0.1").private_key_pem.write_to_path(tmp_path / "key.pem")
    assert "not a valid pair" in running.reload()
    issue(new, tmp_path)
    del running.config["keys"]
    assert "would let everyone in" in running.reload()
    list_over_both_fronts(running, [new], NEW_KEY)


def test_providers_and_the_chain_reload_and_a_bad_configuration_is_not_applied(start_server, provider, tmp_path):
    (secret := tmp_path / "provider-key").write_text("first")
    provider.behaviour["reload-b"] = mock.scoring(0.25)
    rerankers = {"r": provider.settings("reload-a", api_key_file=str(secret))}
    embedders = {"e": provider.settings("reload-e", "openai")}
    running = start_server({"rerank": {"chain": ["r"]}, "rerankers": rerankers, "embedders": embedders})
    name = running.collection([document("a", "apple")], embedder="e")
    assert scores(running.retrieve(name, "apple")) == [1]

    secret.write_text("second")
    running.reload()
    running.retrieve(name, "apple pie")
    assert provider.headers["reload-a"]["authorization"] == "Bearer second"

    rerankers["r"] = provider.settings("reload-b")
    running.config["server"] = {"max_in_flight": 5}
    assert "need a restart: server.max_in_flight" in running.reload()
    assert scores(running.retrieve(name, "apple")) == [0.25]

    running.config["rerank"] = {"chain": ["missing"]}
    assert "'missing' is not configured" in running.reload()
    running.config["rerank"] = {"chain": []}
    embedders["e"] = provider.settings("another-model", "openai")
    assert "A new model needs a new name" in running.reload()
    assert running.retrieve(name, "apple").reranker == "r"
    embedders["e"] = provider.settings("reload-e", "openai")
    running.reload()
    assert running.retrieve(name, "apple").reranker == "noop"


def test_the_command_and_the_api_give_the_version(server):
    with Client(server.address) as client:
        assert run_cli("--version").stdout.split() == ["shortlist", client.server_version()]
        assert client.server_version() == version("shortlist")
