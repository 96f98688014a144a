import pytest

from shortlist.config import load_config
from shortlist.gate.auth import Keyring
from shortlist.gate.settings import ServerSettings, refuse_open_access
from shortlist.values.errors import SetupError

REMOTE = '[rerankers.r]\nkind = "cohere"\nurl = "http://127.0.0.1:1/rerank"\n'


@pytest.fixture
def load(tmp_path):
    def from_text(text, **options):
        (tmp_path / "config.toml").write_text(text, "utf-8-sig")
        return load_config(tmp_path / "config.toml", **options)

    return from_text


def test_no_file_is_needed_and_the_defaults_are_local():
    config = load_config(None)
    assert config.server.listen == "127.0.0.1:50051"
    assert config.telemetry.metrics_listen == "127.0.0.1:9464"
    assert set(config.rerankers) == {"english", "multilingual"}
    assert {model.kind for model in (*config.rerankers.values(), *config.embedders.values())} == {"local"}


def test_variables_override_the_file_and_flags_override_both(load, monkeypatch):
    monkeypatch.setenv("SHORTLIST_RERANKERS__R__TIMEOUT_MS", "800")
    monkeypatch.setenv("SHORTLIST_RERANKERS__ENGLISH__PRECISION", "float32")
    monkeypatch.setenv("SHORTLIST_SERVER__LISTEN", "127.0.0.1:1")
    config = load(REMOTE + 'timeout_ms = 5\nmodel = "m"', listen="127.0.0.1:2")
    assert config.rerankers["r"].timeout_ms == 800
    assert config.rerankers["r"].model == "m"
    assert config.server.listen == "127.0.0.1:2"
    assert config.rerankers["english"].precision == "float32"
    assert config.rerankers["english"].prior == 15


def test_a_variable_that_only_looks_like_a_setting_is_pointed_out(monkeypatch, caplog):
    for name in (
        "SHORTLIST_CACHE_ENABLED",
        "SHORTLIST_LISTEN",
        "SHORTLIST_API_KEY",
        "SHORTLIST_TLS_KEY",
        "SHORTLIST_DATA_DIR",
    ):
        monkeypatch.setenv(name, "x")
    load_config(None)
    assert [message.split()[0] for message in caplog.messages] == ["SHORTLIST_CACHE_ENABLED", "SHORTLIST_LISTEN"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("colour = 1", "colour: unknown key"),
        ('_env_file = "x"', "_env_file: unknown key"),
        (REMOTE + 'api_key = "sk-secret"', "rerankers.r.api_key: unknown key"),
        (REMOTE.replace("http://", "http://user:sk-secret@"), "must not hold credentials"),
        (REMOTE.replace('kind = "cohere"', ""), "`kind` is required"),
        ('[rerank]\nchain = ["missing"]', "'missing' is not configured"),
        ('[keys.k]\nkey_env = "K"\naccess = "admin"\ntenants = ["a"]', "admin key"),
        ('[keys.k]\nkey_env = "K"\naccess = "write"\ntenants = ["a"]\nprincipals = ["b"]', "only a read key"),
        ('[server]\ntls_client_ca = "ca.pem"', "TLS needs both"),
        ("[server\n", "line 1"),
    ],
)
def test_a_mistake_is_named_without_its_value(load, text, message):
    with pytest.raises(SetupError, match=message) as caught:
        load(text)
    assert "sk-secret" not in str(caught.value)


@pytest.mark.parametrize("host", ["0.0.0.0", "[::]", "example.test"])
def test_listening_beyond_loopback_needs_keys_mutual_tls_or_consent(host):
    tls = {"listen": f"{host}:1", "tls_cert": "c", "tls_key": "k"}
    with pytest.raises(SetupError, match="refusing to listen"):
        refuse_open_access(ServerSettings(**tls), Keyring({}))
    refuse_open_access(ServerSettings(**tls), Keyring({}, "a key"))
    refuse_open_access(ServerSettings(**tls, tls_client_ca="ca"), Keyring({}))
    refuse_open_access(ServerSettings(**tls, allow_anonymous=True), Keyring({}))
