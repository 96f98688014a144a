"""An evaluation in words and cells, for the terminal and the HTML page alike."""

from shortlist.evaluation.advice import Advice
from shortlist.evaluation.evaluate import Evaluation, SystemResult

_ENOUGH_QUESTIONS = 100


def headings(evaluation: Evaluation) -> list[str]:
    gain = f"gain over {evaluation.baseline} [95%]"
    return ["system", "recall@5", "MRR@10", "nDCG@10", gain, "p50 ms", "p95 ms", "tokens", "cost/1k", "degraded"]


def cells(row: SystemResult) -> list[str]:
    figures = [
        (row.recall_at_5, ".3f"),
        (row.mrr_at_10, ".3f"),
        (row.ndcg_at_10, ".3f"),
        (row.gain, ""),
        (row.p50_ms, ".1f"),
        (row.p95_ms, ".1f"),
        (row.tokens_per_query or None, ",.0f"),
        (row.cost_per_1000_queries, ".3g"),
        (row.degraded, "d"),
    ]
    return [row.system, *(_shown(value, form) for value, form in figures)]


def sentences(advice: Advice) -> list[str]:
    swept, calibration = advice.sweep, advice.calibration
    by_depth = ", ".join(f"{point.depth}: {_shown(point.held_out, '.3f')}" for point in swept.curve)
    lines = [
        f"Held-out nDCG@10 by depth, with the fusion and prior chosen on the other half: {by_depth}.",
        f"The knee is at depth {swept.knee.depth}, with {swept.knee.fusion.method} and prior {swept.knee.prior:g}. "
        f"Over the present settings it gains {_shown(swept.held_out_gain, '')}"
        + ("." if swept.held_out_gain and swept.held_out_gain.low > 0 else ", which is no clear gain in quality."),
    ]
    if swept.textbook_ndcg is not None:
        lines.append(
            f"On the same held-out questions the knee scores {_shown(swept.held_out_ndcg, '.3f')}, and the textbook "
            f"way (RRF k 60, equal weights, plain rerank of 20) {swept.textbook_ndcg:.3f}."
        )
    if not swept.is_worth_applying:
        lines.append("That is a clear loss, so the present depth, fusion and prior are kept.")
    elif not advice.heads_the_chain:
        lines.append(
            "It does not head the chain, so the present depth, fusion and prior are kept for the one that does."
        )
    if point := calibration.held_out:
        lines.append(
            f"For {calibration.wanted_precision:.0%} precision, min_rerank_score is {point.threshold:g}. Held out, "
            f"it answers {point.answered:.0%} of questions, {_shown(point.precision, '.0%')} of them rightly."
        )
        if (point.precision or 0) < calibration.wanted_precision:
            lines.append("That misses the precision wanted, so take the threshold as a lower bound.")
    else:
        lines.append(f"No threshold reaches a precision of {calibration.wanted_precision:.0%} on these questions.")
    if advice.questions < _ENOUGH_QUESTIONS:
        lines.append(
            f"With only {advice.questions} questions this advice is rough; {_ENOUGH_QUESTIONS} or more are better."
        )
    lines.append(f"The prior and threshold are for {advice.reranker} alone; depth and fusion are the collection's.")
    return lines


def _shown(value: object, form: str) -> str:
    return "-" if value is None else format(value, form)
