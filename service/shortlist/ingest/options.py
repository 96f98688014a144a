"""What `shortlist ingest` was asked to do."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

PASSAGE_TOKENS = 256


@dataclass(frozen=True, slots=True)
class IngestOptions:
    """`columns` maps a role (id, text, title, tenant, principals) to the column that the user named for it."""

    collection: str
    language: str = ""
    embedder: str = ""
    store: str = ""
    tenant: str | None = None
    principals: tuple[str, ...] = ()
    public: bool = False
    columns: Mapping[str, str] = field(default_factory=dict)
    plain_columns: tuple[str, ...] = ()
    number_columns: tuple[str, ...] = ()
    id_prefix: str = ""
    passage_tokens: int = PASSAGE_TOKENS
    split_rows: bool = False
    replace: bool = False
    prune: bool = False
    force: bool = False
    encoding: str | None = None
    tree_name: str | None = None
    keep_both: bool = False
    vector_space: str = ""
    base_url: str = ""
    excluded: tuple[str, ...] = ()
    uses_ignore_files: bool = True
    metadata: Mapping[str, Any] = field(default_factory=dict)
