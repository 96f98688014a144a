import json

import pytest
import tomli_w

from tests.support import provider as mock
from tests.support.server import run_cli


@pytest.fixture
def check(tmp_path, provider):
    def run(rerankers):
        config = {
            "rerank": {"chain": []},
            "defaults": {"embedder": "e"},
            "embedders": {"e": provider.settings("checked", "openai")},
            "rerankers": rerankers,
        }
        (tmp_path / "config.toml").write_text(tomli_w.dumps(config))
        return run_cli("check", "--config", tmp_path / "config.toml", check=False)

    return run


def test_healthy_dependencies_pass(check, provider):
    result = check({"good": provider.settings("check-good")})
    assert result.returncode == 0
    assert "ok      reranker good" in result.stdout
    assert "8 dimensions" in result.stdout
    assert "退款" in provider.calls["check-good"][1]["query"]


def test_each_fault_is_put_in_plain_words(check, provider, refusing_url):
    faults = {
        "key": (mock.reply("", 401), "check the key"),
        "path": (mock.reply("", 404), "the path in `url` is wrong"),
        "logits": (mock.scoring(-7.5, 4.2), "look like logits"),
        "slow": (mock.slow(0.2), "above timeout_ms"),
        "dialect": (mock.reply([]), "`kind` and `url` go together"),
    }
    provider.behaviour |= {f"check-{name}": behaviour for name, (behaviour, _) in faults.items()}
    rerankers = {
        name: provider.settings(f"check-{name}", timeout_ms=100 if name == "slow" else 5000) for name in faults
    }
    rerankers["unset"] = provider.settings("check-unset", api_key_env="NOT_SET")
    rerankers["down"] = {"kind": "tei", "url": refusing_url}
    result = check(rerankers)
    advice = {name: words for name, (_, words) in faults.items()} | {
        "unset": "NOT_SET is not set",
        "down": "connection failed",
    }
    for name, words in advice.items():
        assert words in result.stdout.split(f"FAILED  reranker {name}")[1].splitlines()[1]
    assert result.returncode == 1


def test_an_llm_that_drops_the_start_of_a_long_prompt_is_found_out(check, provider):
    async def short_context(body, request):
        task = json.loads(body["messages"][-1]["content"])
        if len(task["passages"]) > 2:
            body["messages"][-1]["content"] = json.dumps(task | {"query": ""})
        return await mock.llm(body, request)

    provider.behaviour["check-short"] = short_context
    report = check({name: provider.settings(f"check-{name}", "llm") for name in ("short", "whole")}).stdout
    assert "FAILED  reranker short" in report
    assert "in a full-size call it did not prefer the right passage" in report
    assert "ok      reranker whole" in report
