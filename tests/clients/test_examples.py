"""Each language's example, against a live server. `make test-clients` builds them first."""

import subprocess
import sys

import pytest

from tests.support import provider as mock
from tests.support.programs import ROOT, UV, run
from tests.support.server import Server, clean_env, document

KEY, TRACE = "a-key-for-the-examples", "4bf92f3577b34da6a3ce929d0e0e4736"
JAVA = ROOT / "clients/java/target"


@pytest.fixture(scope="module")
def live(provider, tmp_path_factory):
    config = {
        "keys": {"k": {"key_env": "KEY", "access": "admin", "tenants": ["*"]}},
        "cache": {"enabled": False},
        "rerank": {"chain": ["hosted"]},
        "rerankers": {"hosted": provider.settings("examples", breaker={"failures": 100})},
    }
    with Server(tmp_path_factory.mktemp("examples"), config, {"KEY": KEY}) as running:
        running.metadata = [("authorization", f"Bearer {KEY}")]
        running.collection(
            [document("a", "差旅报销需要发票"), document("b", "食堂周末休息")], name="docs", embedder="none"
        )
        yield running


@pytest.fixture(scope="module", params=["go", "java", "typescript", "python"])
def example(request, live, tmp_path_factory):
    command = {
        "go": [ROOT / ".tools/bin/go-example"],
        "java": ["java", "-cp", f"{JAVA}/classes:{JAVA}/dependency/*", "shortlist.example.Example"],
        "typescript": ["node", ROOT / "clients/typescript/dist/example.js"],
    }.get(request.param)
    if command is None:
        # By itself, which shows that it needs none of the server's dependencies.
        venv = tmp_path_factory.mktemp("client")
        run(UV, "venv", "--python", sys.executable, venv)
        run(UV, "pip", "install", "--python", venv, ROOT / "clients/python")
        assert len(run(UV, "pip", "freeze", "--python", venv).splitlines()) <= 6
        command = [venv / "bin/python", ROOT / "clients/python/example.py"]
    env = {
        "SHORTLIST_ADDRESS": live.address,
        "SHORTLIST_API_KEY": KEY,
        "TRACEPARENT": f"00-{TRACE}-00f067aa0ba902b7-01",
    }

    def ask(*arguments):
        options = {"env": clean_env(env | {"LC_ALL": "C.UTF-8"}), "capture_output": True, "encoding": "utf-8"}
        result = subprocess.run([*command, *arguments], check=False, **options)
        return result.returncode, (result.stdout + result.stderr).replace("DEGRADATION_REASON_", "").splitlines()

    return ask


def test_an_answer_in_chinese_within_the_caller_s_trace(example):
    assert example("docs", "报销发票") == (0, [f"trace: {TRACE}", "a (1.00): 差旅报销需要发票"])


def test_insufficient_evidence(example, provider, monkeypatch):
    monkeypatch.setitem(provider.behaviour, "examples", mock.scoring(0.0))
    assert example("docs", "报销")[1][1:] == ["nothing answers this question"]


def test_a_degraded_answer_has_no_score(example, provider, monkeypatch):
    monkeypatch.setitem(provider.behaviour, "examples", mock.hang)
    assert example("docs", "报销")[1][1:] == ["degraded: rerank hosted TIMEOUT", "a (unscored): 差旅报销需要发票"]


def test_an_error_s_details(example):
    status, [line] = example("missing", "报销")
    assert status == 1
    assert line.split()[2:] == ["reason=COLLECTION_NOT_FOUND", "field=collection"]
