"""Makes records for the passages that earlier releases stored from a folder, which then runs like any other.

Their origin is the file's full path or, under `--as`, what is now its path. A file that had lost its last restricted
passage left a blank document, whose principals say who could read it.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import quote

from shortlist.mirror.folders import Folders, Root
from shortlist.mirror.paths import name_of, upwards
from shortlist.mirror.remote import RemoteCollection
from shortlist.v1.file_pb2 import File
from shortlist.v1.index_pb2 import ManifestEntry
from shortlist.values.errors import InvalidArgumentError
from shortlist.values.files import Principals, principals_of

_MARK = "shortlist-ingest-marker:"


@dataclass(slots=True)
class Origin:
    """What one origin has in one tenant."""

    source: str = ""
    passages: int = 0
    audiences: set[Principals] = field(default_factory=set)
    markers: list[str] = field(default_factory=list)


Stored = Mapping[str, Mapping[str, Origin]]


@dataclass(slots=True)
class Takeover:
    """`markers` are by tenant, and can go once the `records` are saved."""

    records: list[File] = field(default_factory=list)
    markers: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))


def stored_origins(remote: RemoteCollection, roots: Sequence[Root], tenants: Iterable[str]) -> Stored:
    """By origin and tenant. For a folder, it takes a listing of everything."""
    origins = (
        [""] if any(root.is_folder for root in roots) else [it for root in roots for it in (root.location, root.path)]
    )
    stored: defaultdict[str, defaultdict[str, Origin]] = defaultdict(lambda: defaultdict(Origin))
    for tenant in tenants:
        for origin in origins:
            for entry in remote.manifest(tenant, origin):
                _note(entry, stored[entry.origin][tenant])
    return stored


def take_over(
    roots: Sequence[Root],
    stored: Stored,
    folders: Folders,
    home: str,
    *,
    any_tenant: bool,
    present: Container[str],
    recorded: Container[str],
) -> Takeover:
    """Without `any_tenant`, only the passages in `home` are known to be these files'."""
    takeover, records = Takeover(), dict[str, File]()
    for root in roots:
        for path, origin in _paths(root, stored):
            # Under a name, another tenant may have a folder of its own.
            may_be_theirs = origin == path and path not in present
            own = {it: held for it, held in stored[origin].items() if it == home or (any_tenant and not may_be_theirs)}
            if path not in recorded and (own or origin != path):
                _add(records.setdefault(path, File(path=path, tenant=home)), origin, own, takeover)
                _remember_base_url(root, path, stored[origin].values(), folders)
    takeover.records = list(records.values())
    return takeover


def _note(entry: ManifestEntry, origin: Origin) -> None:
    if entry.allowed_principals[:1] == [_MARK]:
        origin.markers.append(entry.id)
        origin.audiences.add(principals_of(name.removeprefix(_MARK) for name in entry.allowed_principals[1:]))
    else:
        origin.source, origin.passages = entry.source, origin.passages + 1
        origin.audiences.add(principals_of(entry.allowed_principals))


def _paths(root: Root, stored: Stored) -> Iterator[tuple[str, str]]:
    """Each path in the root, with an origin that it had."""
    here = [origin for origin in stored if root.location in upwards(origin)]
    named = [origin for origin in stored if root.path in upwards(name_of(origin))]
    yield from ((root.path + name_of(origin[len(root.location) :]), origin) for origin in here)
    yield from ((name_of(origin), origin) for origin in named)
    if here or named:
        return
    # Mounted elsewhere at the time. Their sources began with the folder's name.
    sources = ((held.source, origin) for origin, by_tenant in stored.items() for held in by_tenant.values())
    moved = {
        (source, origin) for source, origin in sources if root.path in upwards(source) and origin.endswith(f"/{source}")
    }
    if len(places := sorted({origin.removesuffix(source) for source, origin in moved})) > 1:
        raise InvalidArgumentError(
            f"folders named {root.path} were ingested from both {places[0]} and {places[1]}; "
            "ingest each from there once, with its own --as"
        )
    yield from ((name_of(source), origin) for source, origin in sorted(moved))


def _add(record: File, origin: str, by_tenant: Mapping[str, Origin], takeover: Takeover) -> None:
    audiences = {audience for held in by_tenant.values() for audience in held.audiences}
    if record.public or record.principals:
        audiences.add(tuple(record.principals))
    record.former_origins.extend({origin} - {record.path})
    record.tenants[:] = sorted({*record.tenants, *by_tenant})
    record.principals[:] = principals_of(name for audience in audiences for name in audience)
    record.public |= () in audiences
    record.is_mixed |= len(audiences) > 1
    # It is not known which flag restricted it, so no other may open it unasked.
    record.marks.kept_principals[:] = () if record.is_mixed else record.principals
    for tenant, held in by_tenant.items():
        record.passages += held.passages
        takeover.markers[tenant] += held.markers


def _remember_base_url(root: Root, path: str, stored: Iterable[Origin], folders: Folders) -> None:
    ending, folder = f"/{quote(path[len(root.path) + 1 :] or root.own_name)}", folders.by_path.get(root.path)
    for source in (held.source for held in stored if "://" in held.source and held.source.endswith(ending)):
        if folder and not folder.HasField("base_url"):
            folder.base_url = source.removesuffix(ending)
