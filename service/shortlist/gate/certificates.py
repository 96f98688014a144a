"""The server's TLS files, as both fronts read them for each new connection."""

import ssl
from dataclasses import dataclass, field

from shortlist.gate.settings import ServerSettings
from shortlist.values.errors import SetupError


@dataclass(frozen=True, slots=True)
class Identity:
    certificate: bytes
    key: bytes = field(repr=False)
    client_authority: bytes | None
    context: ssl.SSLContext


@dataclass(slots=True)
class Certificates:
    """`current` is None without TLS."""

    current: Identity | None


def read_identity(settings: ServerSettings) -> Identity | None:
    if not settings.tls_cert or not settings.tls_key:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    # A resumed session would outlast the authority that admitted its client.
    context.options |= ssl.OP_NO_TICKET
    context.num_tickets = 0
    try:
        authority = settings.tls_client_ca.read_bytes() if settings.tls_client_ca else None
        identity = Identity(settings.tls_cert.read_bytes(), settings.tls_key.read_bytes(), authority, context)
        # Without a password, OpenSSL would ask the terminal for one.
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
        if settings.tls_client_ca:
            context.load_verify_locations(settings.tls_client_ca)
            context.verify_mode = ssl.CERT_REQUIRED
    except ssl.SSLError:
        raise SetupError(
            "the TLS certificate and key are not a valid pair, or tls_client_ca holds no certificate"
        ) from None
    except OSError as error:
        raise SetupError(f"cannot read {error.filename}: {error.strerror}") from None
    return identity
