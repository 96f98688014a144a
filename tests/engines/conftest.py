import pytest

from tests.support.foreign_indexes import MAPPING


@pytest.fixture
def attached(provider):
    """Gives the configuration of a collection named `wiki`. Each channel is an engine's settings and an index."""

    def config(keyword=None, dense=None, mapping=MAPPING):
        wiki, stores = {"embedder": "e" if dense else "none"}, {}
        for channel, source, extra in (("keyword", keyword, {}), ("dense", dense, {"vector": "embedding"})):
            if source:
                settings, index = source
                stores[settings["kind"]] = settings | {"breaker": {"failures": 2, "reset_after_s": 0.5}}
                wiki[channel] = {"store": settings["kind"], "index": index, **mapping, **extra}
        return {
            "rerank": {"chain": []},
            "defaults": {"embedder": "e"},
            "embedders": {"e": provider.settings("attach", "openai")},
            "stores": stores,
            "attached": {"wiki": wiki},
        }

    return config
