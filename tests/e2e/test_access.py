"""Keys, TLS, and where the server agrees to listen."""

from itertools import product

import grpc
import pytest
import trustme
from grpc_health.v1 import health_pb2, health_pb2_grpc

from shortlist.gate.auth import Access, Grant
from shortlist.v1 import file_pb2, index_pb2, retrieval_pb2
from shortlist.values.errors import PermissionDeniedError
from tests.support.server import Api, Server, document, ids, refusal, run_cli

INDEX = index_pb2.DESCRIPTOR.services_by_name["IndexService"]
FILES = file_pb2.DESCRIPTOR.services_by_name["FileService"]
RETRIEVAL = retrieval_pb2.DESCRIPTOR.services_by_name["RetrievalService"]
KEYS = {
    "admin": {"access": "admin", "tenants": ["*"]},
    "writer": {"access": "write", "tenants": ["acme"]},
    "reader": {"tenants": ["acme"]},
    "confined": {"access": "admin", "tenants": ["*"], "collections": ["wiki"]},
    "pinned": {"tenants": ["acme"], "principals": ["sales", "ann"]},
}
SECRETS = {f"KEY_{name.upper()}": f"secret-of-the-{name}" for name in KEYS}
CALLS = {
    "read": ["Retrieve", "Rerank", "GetDocuments", "ListDocuments", "GetCollection"],
    "write": ["UpsertDocuments", "DeleteDocuments", "ListManifest"],
    "admin": ["CreateCollection", "UpdateCollection", "DeleteCollection", "ExportCollection"],
}


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    keys = {name: settings | {"key_env": f"KEY_{name.upper()}"} for name, settings in KEYS.items()}
    with Server(tmp_path_factory.mktemp("keys"), {"keys": keys, "rerank": {"chain": []}}, SECRETS) as running:
        restricted = [document(each, "apple", allowed_principals=[each]) for each in ("hr", "sales", "ann")]
        holding(running, "admin").collection(restricted, name="docs", tenant="acme", embedder="none")
        yield running


def holding(running, key):
    return Api(running.channel, SECRETS.get(f"KEY_{key.upper()}", key))


def code_of(api, method, **fields):
    return refusal(lambda: list(api.call(method, **fields)))[0]


@pytest.mark.parametrize("method", [*CALLS["read"], *CALLS["write"], *CALLS["admin"], "ListCollections", "ListTenants"])
def test_every_call_needs_a_valid_key(guarded, method):
    assert code_of(guarded, method) == code_of(holding(guarded, "wrong"), method) == "UNAUTHENTICATED"


@pytest.mark.parametrize("method", CALLS["read"] + CALLS["write"])
def test_a_key_is_held_to_its_tenants(guarded, method):
    assert code_of(holding(guarded, "writer"), method, tenant="other") == "PERMISSION_DENIED"
    if method not in ("Rerank", "GetCollection"):
        assert code_of(holding(guarded, "writer"), method) == "PERMISSION_DENIED"


def test_a_key_is_held_to_its_access(guarded):
    assert {code_of(holding(guarded, "reader"), method, tenant="acme") for method in CALLS["write"]} == {
        "PERMISSION_DENIED"
    }
    assert {code_of(holding(guarded, "writer"), method) for method in CALLS["admin"]} == {"PERMISSION_DENIED"}
    assert holding(guarded, "writer").upsert("docs", [document("new", "pear")], tenant="acme").upserted == 1
    assert ids(holding(guarded, "reader").retrieve("docs", "apple", tenant="acme", principals=["hr"])) == ["hr"]
    assert ids(holding(guarded, "reader").rerank("q", ["a"])) == ["0"]


@pytest.mark.parametrize(
    "method", [*INDEX.methods, *FILES.methods, RETRIEVAL.methods_by_name["Retrieve"]], ids=lambda it: it.name
)
def test_a_key_is_held_to_its_collections_whether_or_not_the_others_exist(guarded, method):
    fields = set(method.input_type.fields_by_name) & {"name", "collection", "collections"}
    assert fields or method.name in ("ListCollections", "GetVersion")
    for field, name in product(fields, ("docs", "missing", "WIKI")):
        named = {field: ["wiki", name] if field == "collections" else name}
        assert code_of(holding(guarded, "confined"), method.name, **named) == "PERMISSION_DENIED"


def test_a_key_sees_and_uses_its_own_collections(guarded):
    confined = holding(guarded, "confined")
    assert ids(confined.retrieve(confined.collection([document("a", "apple")], name="wiki", embedder="none"), "apple"))
    assert [each.name for each in confined.call("ListCollections").collections] == ["wiki"]
    assert ids(confined.rerank("q", ["a"])) == ["0"]


def test_a_folder_s_tenant_is_remembered_for_a_key_that_has_only_that_one(guarded, tmp_path):
    name, key = holding(guarded, "admin").collection(embedder="none"), {"SHORTLIST_API_KEY": SECRETS["KEY_WRITER"]}
    holding(guarded, "admin").call("SaveRecords", collection=name, folders=[{"path": "private"}])
    (tmp_path / "a.txt").write_text("Text.")
    guarded.cli("ingest", name, tmp_path, "--tenant", "acme", env=key)
    assert "1 unchanged" in guarded.cli("ingest", name, tmp_path, env=key).stdout
    assert holding(guarded, "writer").call("ListFolders", collection=name).folders == []


def test_a_key_learns_of_no_other_tenant(guarded):
    holding(guarded, "admin").upsert("docs", [document("a", "apple")], tenant="other")
    assert holding(guarded, "writer").call("ListTenants", collection="docs").tenants == ["acme"]


def test_a_pinned_key_cannot_claim_other_principals(guarded):
    pinned = holding(guarded, "pinned")
    assert ids(pinned.retrieve("docs", "apple", tenant="acme")) == ["ann", "sales"]
    assert ids(pinned.retrieve("docs", "apple", tenant="acme", principals=["ann"])) == ["ann"]
    for method in ("Retrieve", "GetDocuments", "ListDocuments"):
        assert code_of(pinned, method, collection="docs", tenant="acme", principals=["hr"]) == "PERMISSION_DENIED"
    assert not pinned.call("GetCollection", name="docs", tenant="acme").HasField("document_count")


def test_health_needs_no_key_and_the_cli_can_send_one(guarded):
    reply = health_pb2_grpc.HealthStub(guarded.channel).Check(health_pb2.HealthCheckRequest())
    assert reply.status == health_pb2.HealthCheckResponse.SERVING
    assert "UNAUTHENTICATED" in guarded.cli("collections", "list", check=False).stderr
    assert "shortlist_export" in guarded.cli("export", "docs", env={"SHORTLIST_API_KEY": SECRETS["KEY_ADMIN"]}).stdout
    assert "secret-of" not in guarded.log


def test_it_refuses_to_listen_beyond_loopback_without_keys(tmp_path):
    result = run_cli("serve", "--listen", "0.0.0.0:0", "--data-dir", tmp_path, check=False)
    assert result.returncode == 1
    assert "ALLOW_ANONYMOUS" in result.stderr


@pytest.mark.parametrize("mutual", [False, True])
def test_tls(start_server, tmp_path, mutual):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    for name, identity in (("server", "127.0.0.1"), ("client", "client.test")):
        issued = authority.issue_cert(identity)
        issued.cert_chain_pems[0].write_to_path(tmp_path / f"{name}.pem")
        issued.private_key_pem.write_to_path(tmp_path / f"{name}.key")
    files = {"tls_cert": "server.pem", "tls_key": "server.key"} | ({"tls_client_ca": "ca.pem"} if mutual else {})
    running = start_server({"server": {key: str(tmp_path / file) for key, file in files.items()}})

    assert refusal(running.call, "ListCollections")[0] == "UNAVAILABLE"
    with grpc.secure_channel(running.address, grpc.ssl_channel_credentials(authority.cert_pem.bytes())) as channel:
        if mutual:
            assert refusal(Api(channel).call, "ListCollections")[0] == "UNAVAILABLE"
        else:
            assert not Api(channel).call("ListCollections").collections
    client_files = {"CA": "ca.pem", "CERT": "client.pem", "KEY": "client.key"}
    env = {f"SHORTLIST_TLS_{name}": str(tmp_path / file) for name, file in client_files.items()}
    assert "no collections" in running.cli("collections", "list", env=env).stdout


def test_a_grant_that_names_no_access_has_none():
    with pytest.raises(PermissionDeniedError):
        Grant().require_access("Retrieve", Access.READ)


def test_a_pinned_key_gets_no_scores_that_an_engine_took_from_what_it_may_not_read(start_server, engine):
    keys = {"admin": {"access": "admin"}, "pinned": {"principals": ["staff"]}}
    config = {
        "rerank": {"chain": []},
        "stores": {"engine": engine("qdrant")},
        "keys": {name: key | {"key_env": name, "tenants": ["*"]} for name, key in keys.items()},
    }
    running = start_server(config, {name: f"a-key-for-the-{name}" for name in keys})
    admin, pinned = (Api(running.channel, f"a-key-for-the-{name}") for name in keys)

    def has_scores(api, name):
        response = api.retrieve(name, "bo", explain=True)
        [hit], [explained] = response.hits, response.explanations
        return {bool(score) for it in (hit, explained) for score in (it.recall[0].score, it.fusion_score)}

    for store, is_shown in (("embedded", True), ("engine", False)):
        name = admin.collection([document("staff", "staff: ann bo cy")], store=store, embedder="none")
        assert has_scores(admin, name) == {True}
        assert has_scores(pinned, name) == {is_shown}
