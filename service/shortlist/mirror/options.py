"""What `shortlist ingest` was asked to do."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shortlist.values.filters import Metadata


@dataclass(frozen=True, slots=True)
class IngestOptions:
    """`reading` has those fields of the proto's `ReadOptions` that a flag gave. None stands for a flag that was not."""

    collection: str
    language: str = ""
    embedder: str = ""
    store: str = ""
    tenant: str | None = None
    name: str | None = None
    access: Path | None = None
    principals: tuple[str, ...] = ()
    public: bool = False
    lift_restrictions: bool = False
    dropped_rules: tuple[str, ...] = ()
    reading: Mapping[str, Any] = field(default_factory=dict)
    base_url: str | None = None
    excluded: tuple[str, ...] | None = None
    uses_ignore_files: bool = True
    metadata: Metadata = field(default_factory=dict)
    replace: bool = False
    prune: bool = False
    force: bool = False
    lists_skipped: bool = False
