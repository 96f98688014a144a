"""The `[rerankers.NAME]` and `[embedders.NAME]` sections of the configuration."""

from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from shortlist.resilience.breaker import BreakerSettings
from shortlist.values.settings import Section, read_secret, read_secret_file

Scale = Literal["probability", "logit", "raw"]
Precision = Literal["int8", "float32"]


class _Local(Section):
    kind: Literal["local"] = "local"
    model: str = Field(min_length=1)
    precision: Precision = "int8"
    max_tokens: int | None = Field(None, ge=16)
    breaker: BreakerSettings = BreakerSettings()


class Remote(Section):
    url: str
    model: str = ""
    api_key_env: str | None = None
    api_key_file: Path | None = None
    timeout_ms: int = Field(5_000, ge=1)
    max_batch: int | None = Field(None, ge=1)
    max_tokens: int | None = Field(None, ge=32)
    max_request_tokens: int | None = Field(None, ge=32)
    max_concurrency: int | None = Field(None, ge=1)
    extra_body: dict[str, Any] = Field(default_factory=dict)
    omit_body: tuple[str, ...] = ()
    breaker: BreakerSettings = BreakerSettings()

    @field_validator("url")
    @classmethod
    def _is_http(cls, url: str) -> str:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("must be the full http:// or https:// address of the endpoint")
        if parts.username or parts.password:
            raise ValueError("must not hold credentials; use api_key_env")
        return url

    @model_validator(mode="after")
    def _has_one_key(self) -> Self:
        if self.api_key_env and self.api_key_file:
            raise ValueError("takes api_key_env or api_key_file, not both")
        return self

    def read_api_key(self) -> str | None:
        if self.api_key_file:
            return read_secret_file(self.api_key_file, "an api_key_file")[0]
        return read_secret(self.api_key_env) if self.api_key_env else None


class _Reranking(Section):
    min_score: float | None = None
    prior: float = Field(0, ge=0)
    price_per_million_tokens: float = Field(0, ge=0)


class LocalRerankerSettings(_Local, _Reranking):
    max_windows: int = Field(3, ge=1, le=64)

    @property
    def scale(self) -> Scale:
        return "logit"


class RemoteRerankerSettings(Remote, _Reranking):
    kind: Literal["dashscope", "cohere", "voyage", "tei", "volcengine", "llm"]
    scale: Scale = "probability"
    independent: bool | None = None
    instruction: str = ""
    access_key_env: str | None = None
    secret_key_env: str | None = None
    region: str = Field("cn-beijing", pattern=r"^[a-z0-9-]+$")

    @model_validator(mode="after")
    def _key_pair_is_whole(self) -> Self:
        if self.access_key_env or self.secret_key_env:
            if self.kind != "volcengine" or self.api_key_env or self.api_key_file:
                raise ValueError("an access-key pair is only for volcengine, in place of api_key_env")
            if not (self.access_key_env and self.secret_key_env):
                raise ValueError("an access-key pair needs both access_key_env and secret_key_env")
        return self


class LocalEmbedderSettings(_Local):
    query_prefix: str | None = None
    passage_prefix: str | None = None
    max_windows: int | None = Field(None, ge=1, le=64)
    dimensions: int | None = Field(None, ge=1)
    similarity: Literal["cosine"] | None = None


class RemoteEmbedderSettings(Remote):
    kind: Literal["openai"]
    query_prefix: str = ""
    passage_prefix: str = ""
    dimensions: int | None = Field(None, ge=1)


RerankerSettings = LocalRerankerSettings | RemoteRerankerSettings
EmbedderSettings = LocalEmbedderSettings | RemoteEmbedderSettings
