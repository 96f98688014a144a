"""Applies a new configuration to a running server: all that can change, or nothing."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from shortlist.app.models import ModelMaker, Models
from shortlist.catalog import Catalog, embedder_for
from shortlist.config import Config
from shortlist.gate.auth import Keyring
from shortlist.gate.certificates import Certificates, read_identity
from shortlist.models.guarded_embedder import GuardedEmbedder
from shortlist.models.protocol import Text
from shortlist.pipeline.rerank_chain import RerankChain
from shortlist.resilience.deadline import NO_DEADLINE, Caller
from shortlist.stores.attached.store import AttachedStore
from shortlist.telemetry.logs import UNTHROTTLED
from shortlist.values.collections import EMBEDDED_STORE, Collection, RankingSettings, first_reranker
from shortlist.values.errors import DependencyError, EmbedderMismatchError, InvalidArgumentError, SetupError
from shortlist.wire.ranking import settings_from_json

log = logging.getLogger(__name__)

_TLS_FILES = {"tls_cert", "tls_key", "tls_client_ca"}
_RELOADED = {"keys": True, "rerank": True, "rerankers": True, "embedders": True, "defaults": True, "server": _TLS_FILES}


@dataclass(slots=True)
class Reloader:
    """Holds what a reload changes, and puts `config` into effect when it is made."""

    config: Config
    maker: ModelMaker
    models: Models
    keyring: Keyring
    certificates: Certificates
    catalog: Catalog
    chain: RerankChain
    attached: Mapping[str, AttachedStore]
    started_with: Config = field(init=False)

    def __post_init__(self) -> None:
        self.started_with = self.config
        self._apply(self.config, self.models, self._attached_rankings(self.config))

    async def reload(self, config: Config) -> None:
        """A `SetupError` leaves everything as it was."""
        keyring, identity = Keyring(config.keys), read_identity(config.server)
        self._refuse_change_of_protection(config, keyring)
        rankings = self._attached_rankings(config)
        if config.defaults.store not in (EMBEDDED_STORE, *self.started_with.stores):
            raise SetupError(f"defaults.store: {config.defaults.store!r} is new, and a new store needs a restart")
        try:
            models = self.maker.make(config, self.models)
            await self._prepare(config, models)
            self.keyring.become(keyring)
            self.certificates.current = identity
            self._apply(config, models, rankings)
        finally:
            self.maker.retire_all_but(self.models)
        if waiting := list(_needing_a_restart(self.started_with, config)):
            log.warning("these changes need a restart: %s", ", ".join(waiting), extra=UNTHROTTLED)

    def _apply(self, config: Config, models: Models, rankings: Mapping[str, RankingSettings]) -> None:
        self.config, self.models = config, models
        self.catalog.configure(models.embedders, config.defaults.store, config.defaults.embedder)
        self.chain.configure(models.rerankers, config.rerank.chain)
        for name, ranking in rankings.items():
            self.attached[name].rank_by(ranking)

    def _attached_rankings(self, config: Config) -> dict[str, RankingSettings]:
        rankings = {}
        for name in self.attached.keys() & config.attached.keys():
            try:
                attached = config.attached[name]
                first = first_reranker(config.rerank.chain, attached.language)
                rankings[name] = settings_from_json(attached.ranking, first)
            except InvalidArgumentError as error:
                raise SetupError(f"attached.{name}.{error}") from None
            if unknown := sorted(rankings[name].rerankers.keys() - config.rerankers.keys()):
                raise SetupError(f"attached.{name}.ranking.rerankers: {unknown[0]!r} is not configured")
        return rankings

    def _refuse_change_of_protection(self, config: Config, keyring: Keyring) -> None:
        if keyring.is_empty and not self.keyring.is_empty:
            raise SetupError("keys: removing the last key would let everyone in, and needs a restart")
        for name in sorted(_TLS_FILES):
            if bool(getattr(config.server, name)) != bool(getattr(self.config.server, name)):
                raise SetupError(f"server.{name}: adding or removing it needs a restart")

    async def _prepare(self, config: Config, models: Models) -> None:
        """Loads the local models that queries will need at once, and refuses what would break a collection."""
        caller, chain = Caller("", NO_DEADLINE), RerankChain(models.rerankers, config.rerank.chain)
        await self.catalog.collections()
        collections = self.catalog.last_seen()
        embedders = {guarded for it in collections if (guarded := _embedder_after(it, self.models, models))}
        languages = {"", *(collection.language for collection in collections)}
        in_use, rerankers = (
            {guarded for tag in languages for guarded in it.select("", tag)} for it in (self.chain, chain)
        )
        try:
            for embedder in embedders - self.models.all:
                if embedder.settings.kind == "local":
                    await embedder.embedder.embed_query("ready", caller)
            for reranker in rerankers - in_use:
                if reranker.settings.kind == "local":
                    await reranker.reranker.score("ready", [Text("ready")], "", caller)
        except DependencyError as error:
            raise SetupError(str(error)) from None


def _embedder_after(collection: Collection, old: Models, new: Models) -> GuardedEmbedder | None:
    """None for a collection that has none, or whose embedder was wrong already."""
    try:
        embedder_for(collection, old.embedders)
    except EmbedderMismatchError:
        return None
    try:
        return embedder_for(collection, new.embedders)
    except EmbedderMismatchError as error:
        raise SetupError(f"{error}. A new model needs a new name") from None


def _needing_a_restart(running: Config, wanted: Config) -> Iterator[str]:
    reloaded: Any = _RELOADED | {"attached": {"__all__": {"ranking"}}}
    return _differences(running.model_dump(exclude=reloaded), wanted.model_dump(exclude=reloaded))


def _differences(one: Mapping[str, object], other: Mapping[str, object]) -> Iterator[str]:
    for name in dict.fromkeys([*one, *other]):
        before, after = one.get(name), other.get(name)
        if isinstance(before, dict) and isinstance(after, dict):
            yield from (f"{name}.{inner}" for inner in _differences(before, after))
        elif before != after:
            yield name
