"""Other projects' own clients, unmodified, against a live server. `make test-fronts` runs these."""

import sys
import zlib
from pathlib import Path

import pytest

from tests.support.http import WITH_HTTP
from tests.support.programs import ROOT, UV, installed, run
from tests.support.server import Server, clean_env, document

_REQUIREMENTS = Path(__file__).with_name("requirements.txt")
_NO_USAGE_REPORTS = {"HAYSTACK_TELEMETRY_ENABLED": "False", "LANGSMITH_TRACING": "false", "DO_NOT_TRACK": "1"}
KEY = "a-key-for-the-real-clients"
TEXTS = ["The canteen is closed on Sundays.", "Refunds reach your account within five days.", "Parking is free."]


@pytest.fixture(scope="session")
def live(tmp_path_factory):
    keys = {"k": {"key_env": "KEY", "access": "admin", "tenants": ["*"]}}
    config = {"server": WITH_HTTP | {"http_timeout_ms": 60_000}, "keys": keys, "rerank": {"chain": ["english"]}}
    with Server(tmp_path_factory.mktemp("fronts"), config, {"KEY": KEY}) as running:
        running.key, running.metadata = KEY, [("authorization", f"Bearer {KEY}")]
        documents = [document(str(at), text, {"at": at}, title="FAQ") for at, text in enumerate(TEXTS)]
        running.collection(documents, name="faq", language="en")
        running.rerank("warm up", TEXTS)
        yield running


@pytest.fixture(scope="session")
def outside(live):
    """Runs Python in an environment that has those clients and ours, but not the server."""

    def install(folder):
        run(UV, "venv", "--python", sys.executable, folder)
        run(UV, "pip", "install", "--compile-bytecode", "--python", folder, "--requirements", _REQUIREMENTS)

    folder = installed(f"fronts-{zlib.crc32(_REQUIREMENTS.read_bytes()):x}", install)
    run(
        UV,
        "pip",
        "install",
        "--python",
        folder,
        "--reinstall-package",
        "shortlist-client",
        f"{ROOT}/clients/python[langchain,llama-index]",
    )
    env = clean_env(_NO_USAGE_REPORTS | {"URL": live.url, "ADDRESS": live.address, "KEY": KEY, "NO_PROXY": "127.0.0.1"})
    return lambda *arguments: run(folder / "bin/python", *arguments, env=env, cwd=Path(__file__).with_name("outside"))
