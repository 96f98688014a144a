"""The `[stores.NAME]` and `[attached.NAME]` sections of the configuration."""

from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from shortlist.resilience.breaker import BreakerSettings
from shortlist.values.collections import NO_EMBEDDER
from shortlist.values.settings import Section, read_secret

# An engine's own id for a record, as opposed to a field of it.
NATIVE_ID = "_id"
# How many writes one server sends an engine at once.
WRITERS = 4


class EngineSettings(Section):
    kind: Literal["opensearch", "elasticsearch", "qdrant", "postgres"]
    url: str = Field(min_length=1)
    username: str | None = None
    password_env: str | None = None
    api_key_env: str | None = None
    ca_file: Path | None = None
    prefix: str = Field("shortlist", pattern=r"^[a-z][a-z0-9_]{0,19}$")
    timeout_ms: int = Field(5_000, ge=1)
    write_timeout_ms: int = Field(120_000, ge=1)
    max_concurrency: int = Field(16, ge=1)
    breaker: BreakerSettings = BreakerSettings()

    @field_validator("url")
    @classmethod
    def _holds_no_password(cls, url: str) -> str:
        if urlsplit(url).password:
            raise ValueError("must not hold a password; use password_env")
        return url

    @property
    def password(self) -> str | None:
        return read_secret(self.password_env) if self.password_env else None

    @property
    def api_key(self) -> str | None:
        return read_secret(self.api_key_env) if self.api_key_env else None


class SourceSettings(Section):
    """One index that something else fills, and which of its fields holds what."""

    store: str
    index: str
    id: str = NATIVE_ID
    text: str | None = None
    title: str | None = None
    source: str | None = None
    position: str | None = None
    page: str | None = None
    line: str | None = None
    anchor: str | None = None
    vector: str | None = None
    tenant: str | None = None
    principals: str | None = None
    metadata: tuple[str, ...] = ()
    tsvector: str | None = None
    text_search_config: str = "english"

    @property
    def fields(self) -> list[str]:
        """Those that make up a document."""
        named = (self.id, self.text, self.title, self.source, self.tenant, self.principals, *self.metadata)
        place = (self.position, self.page, self.line, self.anchor)
        return list(dict.fromkeys(field for field in (*named, *place) if field))


class AttachedSettings(Section):
    language: str = ""
    embedder: str = NO_EMBEDDER
    keyword: SourceSettings | None = None
    dense: SourceSettings | None = None
    allow_stale_permissions: bool = False
    # The API's RankingSettings, as its JSON has them.
    ranking: dict[str, Any] = Field(default_factory=dict)

    @property
    def sources(self) -> list[SourceSettings]:
        """The first is the authority on text, metadata and permissions."""
        return [source for source in (self.keyword, self.dense) if source]

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if not self.sources or not self.sources[0].text:
            raise ValueError("needs a keyword or dense section, and the first of them must map `text`")
        if (self.embedder != NO_EMBEDDER) != bool(self.dense) and "embedder" not in self.model_fields_set:
            raise ValueError('dense needs the `embedder` that made its vectors, or embedder = "none"')
        if self.embedder != NO_EMBEDDER and not self.dense:
            raise ValueError("has an embedder but no dense section")
        if self.allow_stale_permissions and not (self.keyword and self.dense and self.dense.text):
            raise ValueError("allow_stale_permissions needs a keyword section, and a dense section that maps `text`")
        if len({(bool(source.tenant), bool(source.principals)) for source in self.sources}) > 1:
            raise ValueError("if one channel maps `tenant` or `principals`, the other must too")
        return self
