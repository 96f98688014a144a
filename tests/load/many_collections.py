"""As many collections as the limits allow, under the usual limit on open files."""

import resource
import time

import psutil

from shortlist.values import limits
from tests.support.server import document, ids

DESCRIPTORS = 1_024
# Enough text that its keyword index is kept in files, and not in memory.
FILLER = " x" * 60_000


def collections_drill(server):
    threads, descriptors = [], []

    def limited():
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (DESCRIPTORS, DESCRIPTORS))
        return psutil.Process(server.process.pid)

    def note_usage():
        threads.append(process.num_threads())
        descriptors.append(process.num_fds())

    def count_answered():
        answered = 0
        for number in range(limits.COLLECTIONS):
            answered += ids(server.retrieve(f"c{number}", f"word{number}", query_vector=[1, 0])) == ["a"]
            note_usage()
        return answered

    process = limited()
    for number in range(limits.COLLECTIONS):
        text = f"word{number}" + (FILLER if number % 2 else "")
        server.collection([document("a", text, vector=[1, 0])], name=f"c{number}")
        note_usage()
    answered = count_answered()
    # A closed keyword index keeps one sleeping thread for up to half a second.
    time.sleep(1)
    settled = process.num_threads()
    resident = process.memory_info().rss >> 20
    server.stop()
    started = time.monotonic()
    server.start()
    restart_s = time.monotonic() - started
    process = limited()
    answered = min(answered, count_answered())
    print(f"{resident} MB resident; a restart takes {restart_s:.1f} s; {max(threads)} threads at the most\n")
    return {
        f"{answered:,} collections answer, before and after a restart": answered == limits.COLLECTIONS,
        f"they keep {settled} threads": settled < 100,
        f"they need at most {max(descriptors)} descriptors": max(descriptors) < DESCRIPTORS,
    }
