"""What the LangChain and LlamaIndex adapters share."""

from dataclasses import asdict
from typing import Any

from shortlist_client.values import Hit, Reranked, Retrieved


def account_of(answer: Retrieved | Reranked) -> dict[str, Any]:
    """How the answer was made, for the metadata of each of its passages."""
    degradations = [asdict(degradation) for degradation in answer.degradations]
    return {"evidence": answer.evidence, "degradations": degradations, "reranker": answer.reranker}


def labels_of(hit: Hit) -> dict[str, Any]:
    """A hit's metadata, and those of its other fields that it has."""
    own = {"title": hit.title, "source": hit.source, "section": hit.section, **asdict(hit.location)}
    return hit.metadata | {name: value for name, value in own.items() if value}
