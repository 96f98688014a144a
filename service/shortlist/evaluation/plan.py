"""What `shortlist eval` was asked to do."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Plan:
    """An empty reranker name stands for the configured chain."""

    path: Path
    collection: str = ""
    rerankers: tuple[str, ...] = ("",)
    language: str = ""
    embedder: str = ""
    store: str = ""
    tenant: str = ""
    principals: tuple[str, ...] = ()
    max_queries: int = 300
    seed: int = 0
    max_depth: int = 40
    precision: float = 0.9
    lists: Path | None = None
