"""The options that several commands share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

CollectionName = Annotated[str, Argument(metavar="COLLECTION", show_default=False)]
Server = Annotated[
    str | None,
    Option(
        metavar="HOST:PORT",
        envvar="SHORTLIST_ADDRESS",
        help="A running server. Default: the one on the data folder, else a private one.",
    ),
]
Tls = Annotated[bool, Option("--tls", help="Call --server over TLS, trusting SHORTLIST_TLS_CA if that is set.")]
DataDir = Annotated[Path | None, Option(metavar="DIR", help="The data folder.  [default: shortlist-data]")]
ConfigFile = Annotated[
    Path | None, Option("--config", metavar="FILE", envvar="SHORTLIST_CONFIG", help="A TOML configuration file.")
]
Tenant = Annotated[str, Option(metavar="NAME", help="Default: the default tenant.", show_default=False)]
Principals = Annotated[
    list[str] | None, Option("--principal", metavar="NAME", help="Read as this user or group. Repeatable.")
]
Filters = Annotated[
    list[str] | None,
    Option(
        "--filter", metavar="FILTER", help="Such as team=hr, team!=hr or 'year>=2020', or a Filter as JSON. Repeatable."
    ),
]
SourceFilter = Annotated[
    str | None, Option("--source", metavar="SOURCE", help="Only this source, or with a * at its end, these.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Language = Annotated[
    str, Option(metavar="TAG", help="For a new collection: 'en' picks the faster English models.", show_default=False)
]
EmbedderName = Annotated[
    str, Option(metavar="NAME", help="For a new collection: a configured embedder, or 'none'.", show_default=False)
]
StoreName = Annotated[str, Option(metavar="NAME", help="For a new collection: a configured store.", show_default=False)]


@dataclass(frozen=True, slots=True)
class Target:
    """Which server a command calls."""

    server: Server = None
    data_dir: DataDir = None
    config: ConfigFile = None
    tls: Tls = False


def with_target(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the options of `Target`, in place of its first parameter."""
    shared, (_, *own) = signature(Target).parameters, signature(command).parameters.values()

    @wraps(command)
    def run(**given: Any) -> None:
        command(Target(**{name: given.pop(name) for name in shared}), **given)

    run.__signature__ = Signature([*own, *shared.values()])  # type: ignore[attr-defined]
    return run


def command_group(purpose: str) -> Typer:
    # No pretty tracebacks: they print local variables, which hold keys and documents.
    return Typer(
        help=purpose, no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False
    )
