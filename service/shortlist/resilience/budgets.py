"""How a caller's time is divided. Every function is pure, and all times are in seconds.

`remaining` is the time that the caller has left, and is infinite without a deadline.
"""

import math

# No dependency is blamed for a timeout shorter than this.
MIN_FAIR_S = 0.25

_FAIR_MULTIPLE = 3
# A stage is given a little over its fair time, so that the wait still counts as fair after our own overhead.
_OVERHEAD_S = 0.02
# The most that one stage may take when others follow it.
_MAX_STAGE_SHARE = 0.8
_UNKNOWN_SPEED_SHARE = 0.65
_RESERVE_SHARE = 0.1
_BUSY_RESERVE_SHARE = 1 / 3
_MIN_RESERVE_S = 0.01
_MAX_RESERVE_S = 0.1
_MAX_LISTING_WAIT_S = 1.0
_MAX_SUCCESSOR_WAIT_S = 2.0
_SHORTENED_CALL_SHARE = 0.75
_NEIGHBOR_READS = 4
_UNHURRIED_SHARE = 0.15
_ADMISSION_SHARE = 0.35
_BURST_SHARE = 0.6
_QUEUED_WORK_SHARE = 0.75
_MORE_PATIENT_MULTIPLE = 1.5

# A remote channel is given until just before recall is cut off, so that it can say why it failed.
RECALL_GRACE_S = 0.005
# A reranker may use all of the time. Diversity and excerpts for the usual few hits then fit in the reply's reserve.
FINISHING_GRACE_S = 0.005


def reply_reserve(allowed: float, *, is_busy: bool) -> float:
    """Kept back to build and deliver the reply. More while the server `is_busy`, since its event loop may be late."""
    share = _BUSY_RESERVE_SHARE if is_busy else _RESERVE_SHARE
    return min(max(allowed * share, _MIN_RESERVE_S), _MAX_RESERVE_S, allowed / 2)


def fair_time(usual_latency: float, timeout: float) -> float:
    """The wait after which silence is the dependency's own fault."""
    return min(max(MIN_FAIR_S, _FAIR_MULTIPLE * usual_latency), timeout)


def stage_budget(remaining: float, fair: float = MIN_FAIR_S) -> float:
    """For a stage that others follow: half of what is left, or its `fair` time where that can be spared."""
    spared = min(fair + _OVERHEAD_S, remaining * _MAX_STAGE_SHARE)
    return max(remaining / 2, spared)


def recall_budget(remaining: float, channels: int) -> float:
    """With another channel to fall back on, a slow one must leave time for the stages that follow."""
    return stage_budget(remaining) if channels > 1 else remaining


def budget_before_spare(remaining: float, fair: float | None) -> float:
    """For a reranker that a spare follows. `fair` is None while its speed is unknown."""
    if fair is None:
        return max(stage_budget(remaining), remaining * _UNKNOWN_SPEED_SHARE)
    # Cutting short one that usually needs most of the time would help nobody.
    needs_most = fair / 2 > remaining * _MAX_STAGE_SHARE
    return remaining if needs_most else stage_budget(remaining, fair)


def budget_before_finishing(remaining: float, read_seconds: float) -> float:
    """For reranking, when the hits still need neighbours or offsets. `read_seconds` is what the candidates took."""
    reserve = max(_NEIGHBOR_READS * read_seconds, _MIN_RESERVE_S)
    return max(remaining - reserve, remaining * _MAX_STAGE_SHARE)


def admission_budget(remaining: float, queue_age: float) -> float:
    """For the queue in front of all work. A call that would wait longer is refused.

    As in CoDel, a queue that has only just formed is a burst that will drain, and is allowed more.
    """
    standing = remaining * _ADMISSION_SHARE
    return standing if queue_age > standing else remaining * _BURST_SHARE


def time_for_another_try(spent: float) -> float:
    """What must be left for work that took `spent` seconds to be done again, and still leave time to rerank."""
    return 4 * spent + 0.05


def unhurried_budget(remaining: float) -> float:
    """For the same queue. A call that would wait longer goes without models, which shortens the queue."""
    return remaining * _UNHURRIED_SHARE


def queued_work_budget(remaining: float) -> float:
    """For a local model that has a queue. Forecasts are rough then, and a queue that is always full leaves no slack."""
    return remaining * _QUEUED_WORK_SHARE


def shortened_call_budget(remaining: float) -> float:
    """For a remote call with fewer texts. It saves less than its share, since part of any call's time is fixed."""
    return remaining * _SHORTENED_CALL_SHARE


def wait_budget(remaining: float, longest: float = math.inf) -> float:
    """For a queue, or a pause before a retry. A turn that comes at the last moment is of no use."""
    return min(longest, remaining / 2)


def listing_budget(remaining: float) -> float:
    """For a store to name its collections."""
    return wait_budget(remaining, _MAX_LISTING_WAIT_S)


def successor_budget(remaining: float) -> float:
    """For a failed query to ask whether a reindex has replaced its collection."""
    return wait_budget(remaining, _MAX_SUCCESSOR_WAIT_S)


def is_more_patient(remaining: float, failed_wait: float) -> bool:
    """Whether a caller can wait so much longer than those who timed out that it deserves a try."""
    return remaining > _MORE_PATIENT_MULTIPLE * failed_wait
