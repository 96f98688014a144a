"""The configuration: one optional TOML file, with `SHORTLIST_*` variables over it."""

import logging
import os
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from platformdirs import user_cache_path
from pydantic import Field, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict, SettingsError

from shortlist.gate.auth import KeySettings
from shortlist.gate.settings import ServerSettings
from shortlist.models.built_in import BUILT_IN_EMBEDDERS, BUILT_IN_RERANKERS
from shortlist.models.settings import EmbedderSettings, RerankerSettings
from shortlist.stores.engines.settings import AttachedSettings, EngineSettings
from shortlist.telemetry.logs import LogFormat
from shortlist.values.collections import EMBEDDED_STORE, NO_EMBEDDER, NOOP
from shortlist.values.errors import SetupError
from shortlist.values.settings import AddressOrOff, Section

log = logging.getLogger(__name__)


class RerankSettings(Section):
    chain: list[str] | None = None
    max_queue_wait_s: float = Field(2, gt=0)


class DefaultsSettings(Section):
    embedder: str = ""
    store: str = EMBEDDED_STORE


class LocalSettings(Section):
    threads: int | None = Field(None, ge=1)
    cache_dir: Path = user_cache_path("shortlist") / "models"


class CacheSettings(Section):
    enabled: bool = True
    rerank_scores: int = Field(100_000, ge=0)
    query_vectors: int = Field(10_000, ge=0)


class TelemetrySettings(Section):
    metrics_listen: AddressOrOff = "127.0.0.1:9464"
    trace_text: bool = False
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: LogFormat = "auto"


class Config(BaseSettings):
    """Every setting, from the file, the environment and flags."""

    model_config = SettingsConfigDict(env_prefix="SHORTLIST_", env_nested_delimiter="__", extra="forbid", frozen=True)

    data_dir: Path = Path("shortlist-data")
    server: ServerSettings = ServerSettings()
    keys: dict[str, KeySettings] = {}
    rerank: RerankSettings = RerankSettings()
    rerankers: dict[str, Annotated[RerankerSettings, Field(discriminator="kind")]] = {}
    embedders: dict[str, Annotated[EmbedderSettings, Field(discriminator="kind")]] = {}
    stores: dict[str, EngineSettings] = {}
    attached: dict[str, AttachedSettings] = {}
    defaults: DefaultsSettings = DefaultsSettings()
    local: LocalSettings = LocalSettings()
    cache: CacheSettings = CacheSettings()
    telemetry: TelemetrySettings = TelemetrySettings()

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings

    @field_validator("rerankers", mode="before")
    @classmethod
    def _with_built_in_rerankers(cls, given: Any) -> Any:
        return _over_built_in(given, BUILT_IN_RERANKERS)

    @field_validator("embedders", mode="before")
    @classmethod
    def _with_built_in_embedders(cls, given: Any) -> Any:
        return _over_built_in(given, BUILT_IN_EMBEDDERS)

    @model_validator(mode="after")
    def _names_exist(self) -> Self:
        if NOOP in self.rerankers or NO_EMBEDDER in self.embedders:
            raise ValueError(f"a reranker cannot be named {NOOP!r}, nor an embedder {NO_EMBEDDER!r}")
        if EMBEDDED_STORE in self.stores:
            raise ValueError(f"a store cannot be named {EMBEDDED_STORE!r}")
        chain = self.rerank.chain or []
        if NOOP in chain[:-1] or len(set(chain)) < len(chain):
            raise ValueError(f"rerank.chain: a name may come only once, and {NOOP!r} only last")
        references = [("rerank.chain", name, [*self.rerankers, NOOP]) for name in chain]
        references.append(("defaults.embedder", self.defaults.embedder or NO_EMBEDDER, [*self.embedders, NO_EMBEDDER]))
        references.append(("defaults.store", self.defaults.store, [EMBEDDED_STORE, *self.stores]))
        for name, attached in self.attached.items():
            references.append((f"attached.{name}.embedder", attached.embedder, [*self.embedders, NO_EMBEDDER]))
            references += [(f"attached.{name}: store", source.store, list(self.stores)) for source in attached.sources]
        for key, name, known in references:
            if name not in known:
                raise ValueError(f"{key}: {name!r} is not configured; choose from {', '.join(known)}")
        return self


def load_config(path: Path | None, data_dir: Path | None = None, **addresses: str | None) -> Config:
    """`data_dir` and the server's `addresses` come from the command line, and override all else."""
    try:
        file = tomllib.loads(path.read_text("utf-8-sig")) if path else {}
        # Checked here because pydantic-settings would take a key such as `_env_file` for an option of its own.
        if unknown := sorted(file.keys() - Config.model_fields.keys()):
            raise SetupError(f"{path}: {unknown[0]}: unknown key")
        config = Config(**file)
        given = {name: address for name, address in addresses.items() if address}
        server = ServerSettings(**config.server.model_dump() | given)
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SetupError(f"{path}: TOML must be saved as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise SetupError(f"{path}: {error}") from None
    except SettingsError as error:
        raise SetupError(f"a SHORTLIST_* variable is not valid (write lists and tables as JSON): {error}") from None
    except ValidationError as error:
        raise SetupError("the configuration is not valid:\n" + "\n".join(map(_describe, error.errors()))) from None
    _warn_of_misspelt_variables()
    return config.model_copy(update={"server": server, "data_dir": (data_dir or config.data_dir).expanduser()})


def _warn_of_misspelt_variables() -> None:
    """Only of those that look like a setting: keys may have the prefix too, and Kubernetes sets some of its own."""
    settings = [*Config.model_fields, *ServerSettings.model_fields]
    for name in os.environ:
        path = name.upper().removeprefix("SHORTLIST_").lower()
        is_known = path.partition("__")[0] in Config.model_fields or path in ("tls_cert", "tls_key")
        if name.upper().startswith("SHORTLIST_") and not is_known and path.startswith(tuple(settings)):
            log.warning(
                "%s is ignored; a setting's variable is like SHORTLIST_SERVER__LISTEN", name, extra={"topic": name}
            )


def _over_built_in(given: Any, built_in: dict[str, dict[str, Any]]) -> Any:
    """A section with a built-in name adjusts that model, unless it names another."""
    if not isinstance(given, dict):
        return given
    adjusted = {
        name: built_in[name] | section
        for name, section in given.items()
        if name in built_in and isinstance(section, dict) and "model" not in section and "url" not in section
    }
    return built_in | given | adjusted


def _describe(error: Any) -> str:
    """Never shows the value, which may be a secret in the wrong place."""
    path = [str(part) for part in error["loc"]]
    if len(path) > 2 and path[0] in ("rerankers", "embedders"):
        del path[2]  # pydantic puts the section's kind here.
    messages = {
        "extra_forbidden": "unknown key; see docs/configuration.md",
        "union_tag_not_found": "`kind` is required",
        "union_tag_invalid": f"unknown `kind`; choose from {error.get('ctx', {}).get('expected_tags')}",
        "list_type": 'must be a list, such as ["a", "b"], also in a variable',
    }
    message = messages.get(error["type"], error["msg"].removeprefix("Value error, "))
    return f"  {'.'.join(path)}: {message}" if path else f"  {message}"
