"""The `[server]` section of the configuration, which every front shares."""

import resource
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from shortlist.gate.auth import Keyring
from shortlist.resilience.memory import LEAST_UNCOUNTED
from shortlist.values import limits
from shortlist.values.addresses import is_loopback, split_address
from shortlist.values.errors import SetupError
from shortlist.values.settings import Address, AddressOrOff, Section

_MEMORY_PER_MESSAGE = 8
_DESCRIPTORS_PER_CONNECTION = 3


class ServerSettings(Section):
    listen: Address = "127.0.0.1:50051"
    allow_anonymous: bool = False
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_client_ca: Path | None = None
    max_in_flight: int = Field(1_024, ge=2)
    max_message_mib: int = Field(limits.MESSAGE_BYTES // limits.MIB, ge=1, le=1_024)
    max_memory_mib: int = Field(default_factory=lambda given: max(512, 16 * given.get("max_message_mib", 0)))
    max_file_mib: int = Field(1_024, ge=1)
    max_connections: int = Field(4_096, ge=1)
    shutdown_grace_s: float = Field(10, ge=0)
    max_connection_age_s: float = Field(300, ge=1, le=1_000_000)
    http_listen: AddressOrOff = ""
    http_hosts: tuple[str, ...] = ()
    # Haystack's rankers, the least patient callers, give up after 5 s.
    http_timeout_ms: int = Field(4_000, ge=1)
    http_outage: Literal["unranked", "error"] = "unranked"
    http_read_timeout_s: float = Field(30, gt=0)

    @property
    def message_bytes(self) -> int:
        return self.max_message_mib * limits.MIB

    @property
    def connections_per_front(self) -> int:
        """The stores and providers need descriptors too."""
        descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        is_limited = descriptors != resource.RLIM_INFINITY
        return (
            min(self.max_connections, descriptors // _DESCRIPTORS_PER_CONNECTION)
            if is_limited
            else self.max_connections
        )

    @model_validator(mode="after")
    def _a_message_fits_in_memory(self) -> Self:
        if self.max_memory_mib < (least := LEAST_UNCOUNTED // limits.MIB + _MEMORY_PER_MESSAGE * self.max_message_mib):
            raise ValueError(f"max_memory_mib must be at least {least} for this max_message_mib")
        return self

    @model_validator(mode="after")
    def _tls_is_whole(self) -> Self:
        if (self.tls_cert or self.tls_key or self.tls_client_ca) and not (self.tls_cert and self.tls_key):
            raise ValueError("TLS needs both tls_cert and tls_key")
        return self


def refuse_open_access(settings: ServerSettings, keyring: Keyring) -> None:
    is_guarded = not keyring.is_empty or settings.tls_client_ca or settings.allow_anonymous
    for listen in filter(None, (settings.listen, settings.http_listen)):
        if not is_guarded and not is_loopback(split_address(listen)[0]):
            raise SetupError(
                f"refusing to listen on {listen}: anyone who can reach it could read and delete everything. "
                "Configure [keys] or server.tls_client_ca, or set SHORTLIST_SERVER__ALLOW_ANONYMOUS=true"
            )
