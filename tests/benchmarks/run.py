"""`make bench DATA=FOLDER [ROWS=...]`. docs/performance.md says what each row measures."""

import sys
from pathlib import Path

from tests.benchmarks import files, fronts, models, overhead, pipeline, quality, ranges, reading, scale, tuning, width

USUAL = [
    models.rerank,
    pipeline.recall,
    pipeline.haystack,
    models.ingest,
    overhead.overhead,
    pipeline.deadline,
    overhead.footprint,
]
ON_REQUEST = [
    models.precision,
    pipeline.stores,
    scale.scale,
    ranges.ranges,
    scale.tenants,
    scale.keyword_growth,
    width.width,
]
ON_REQUEST += [quality.quality, quality.quality_english, quality.manuals, quality.passage_size, quality.retrieve_speed]
ON_REQUEST += [tuning.tuning, tuning.thresholds, files.mirror, files.file_calls]
ON_REQUEST += [reading.reading, reading.reading_growth, fronts.http_overhead, fronts.infinity]

if __name__ == "__main__":
    rows = {each.__name__: each for each in USUAL + ON_REQUEST}
    data, *names = sys.argv[1:] or [""]
    if not Path(data, "scifact").is_dir() or set(names) - rows.keys():
        sys.exit(f"usage: make bench DATA=FOLDER_OF_BEIR_SETS [ROWS='{' '.join(rows)}']")
    for row in [rows[name] for name in names] or USUAL:
        print(f"## {row.__name__}\n", flush=True)
        row(Path(data))
