"""Builds HNSW graphs over a large partition's segments, and keeps them on disk so that a restart need not."""

import logging
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import faiss
import numpy as np

from shortlist.stores.embedded.database import Numbers
from shortlist.stores.embedded.vector_segments import Segment, Segments
from shortlist.values.checksums import is_sealed, seal

log = logging.getLogger(__name__)

# Below this many vectors an exact scan takes about a millisecond, and a partition gets no graph.
GRAPH_FROM_ROWS = 16_384
# A graph is copied each time it is extended, which this bounds.
_GRAPH_ROWS = 131_072
_EXTEND_BY_ROWS = 2_048
_NEIGHBOURS = 24
_BUILD_WIDTH = 100
_ADD_AT_ONCE = 1_024
_FILE_NAME = re.compile(r"(\d+)(-\d+){3}\.[a-z]+")


def next_to_fold(segments: Segments) -> Segments:
    """Neighbouring segments that should now become one with a graph; empty when there is nothing to do."""
    for segment in segments:
        if segment.graph is not None and _is_worn(segment):
            return (segment,)
    first = next((at for at, segment in enumerate(segments) if segment.graph is None), len(segments))
    waiting = sum(segment.live_count for segment in segments[first:] if segment.graph is None)
    if waiting < _EXTEND_BY_ROWS or sum(segment.live_count for segment in segments) < GRAPH_FROM_ROWS:
        return ()
    if first and len(segments[first - 1].keys) < _GRAPH_ROWS:
        first -= 1
    chosen: list[Segment] = []
    for segment in segments[first:]:
        if chosen and (segment.graph is not None or sum(len(segment.keys) for segment in chosen) >= _GRAPH_ROWS):
            break
        chosen.append(segment)
    return tuple(chosen)


def fold(segments: Segments, should_stop: Callable[[], bool]) -> Segment | None:
    """One segment with a graph, in which every vector is marked alive; None when told to stop."""
    # One core at most: queries come first.
    faiss.omp_set_num_threads(1)
    first = segments[0]
    if first.graph is not None and not _is_worn(first):
        graph, keys, versions, new = faiss.clone_index(first.graph), [first.keys], [first.versions], segments[1:]
    else:
        graph = faiss.IndexHNSWFlat(first.vectors.shape[1], _NEIGHBOURS, faiss.METRIC_INNER_PRODUCT)
        graph.hnsw.efConstruction = _BUILD_WIDTH
        keys, versions, new = [], [], segments
    for segment in new:
        positions = np.flatnonzero(segment.alive)
        for start in range(0, len(positions), _ADD_AT_ONCE):
            if should_stop():
                return None
            graph.add(segment.vectors[positions[start : start + _ADD_AT_ONCE]])
        keys.append(segment.keys[positions])
        versions.append(segment.versions[positions])
    return _with_graph(graph, np.concatenate(keys), np.concatenate(versions))


class GraphFiles:
    """A graph is saved as `PARTITION-FIRST-LAST-COUNT.faiss`, `.npy` and `.crc`. One that is lost is built again."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def save(self, partition: int, segments: Sequence[Segment]) -> None:
        """Writes the graphs that have no files yet, and removes the files of all others."""
        self._folder.mkdir(parents=True, exist_ok=True)
        for segment in segments:
            seal_file = self._folder / f"{_name(partition, segment)}.crc"
            if segment.graph is not None and not seal_file.exists():
                graph_file, rows_file = files = _files(seal_file)
                np.save(rows_file, np.stack([segment.keys, segment.versions]))
                faiss.write_index(segment.graph, str(graph_file))
                seal(seal_file, files)
        self.keep_only(partition, segments)

    def partitions(self) -> set[int]:
        return {int(name[1]) for path in self._folder.glob("*") if (name := _FILE_NAME.fullmatch(path.name))}

    def load(self, partition: int) -> list[Segment]:
        """In order of version, with every vector marked alive."""
        segments = []
        for seal_file in {path.with_suffix(".crc") for path in self._paths(partition)}:
            graph_file, rows_file = files = _files(seal_file)
            if is_sealed(seal_file, files):
                segments.append(_with_graph(faiss.read_index(str(graph_file)), *np.load(rows_file)))
            else:
                log.warning("the vector graph %s is damaged or has no checksum, and will be rebuilt", graph_file)
        # A crash can leave a graph beside the larger one that replaced it.
        segments.sort(key=lambda segment: (segment.versions[0], -segment.versions[-1]))
        distinct: list[Segment] = []
        for segment in segments:
            if not distinct or segment.versions[0] > distinct[-1].versions[-1]:
                distinct.append(segment)
        return distinct

    def keep_only(self, partition: int, segments: Sequence[Segment]) -> None:
        wanted = {_name(partition, segment) for segment in segments if segment.graph is not None}
        for path in self._paths(partition):
            if path.stem not in wanted:
                path.unlink()

    def _paths(self, partition: int) -> list[Path]:
        return [path for path in self._folder.glob(f"{partition}-*") if _FILE_NAME.fullmatch(path.name)]


def _files(seal_file: Path) -> list[Path]:
    return [seal_file.with_suffix(".faiss"), seal_file.with_suffix(".npy")]


def _is_worn(segment: Segment) -> bool:
    return segment.live_count * 3 < len(segment.keys) * 2


def _name(partition: int, segment: Segment) -> str:
    return f"{partition}-{segment.versions[0]}-{segment.versions[-1]}-{len(segment.keys)}"


def _with_graph(graph: Any, keys: Numbers, versions: Numbers) -> Segment:
    storage = faiss.downcast_index(graph.storage)
    vectors = faiss.rev_swig_ptr(storage.get_xb(), graph.ntotal * graph.d).reshape(len(keys), graph.d)
    return Segment(keys, versions, vectors, np.ones(len(keys), np.bool_), graph)
