import random
from datetime import UTC, datetime
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shortlist.v1.document_pb2 import Value
from shortlist.wire.documents import write_value
from tests.support.server import document, ids


def test_three_permitted_documents_come_back_from_among_500_closer_forbidden_ones(store, provider):
    def closer(prefix, **fields):
        return [document(f"{prefix}{n}", "apple apple forbidden", vector=[1, n / 1e4], **fields) for n in range(500)]

    allowed = [document(f"ok{n}", "apple " + "and " * 40, {"ok": True}, vector=[-1, n]) for n in range(3)]
    name = store.collection(closer("p", allowed_principals=["hr"], metadata={"ok": True}) + closer("f") + allowed)
    store.upsert(name, closer("t", metadata={"ok": True}), tenant="other")
    where = {"equals": {"field": "ok", "value": {"bool_value": True}}}
    for channel in ("keyword", "dense"):
        fields = {
            "channels": [channel],
            "filter": where,
            "principals": ["staff"],
            "reranker": "witness",
            "explain": True,
        }
        response = store.retrieve(name, "apple", query_vector=[1, 0], **fields)
        assert sorted(ids(response)) == sorted(each.id for each in response.explanations) == ["ok0", "ok1", "ok2"]
    witnessed = provider.calls[f"witness-{store.kind}"]
    assert witnessed
    assert "forbidden" not in str(witnessed)


@pytest.mark.parametrize("other", ["a", "A", " ", "*", "../x", "租户", "a' OR '1'='1"])
def test_the_default_tenant_is_a_tenant_like_any_other(store, other):
    name = store.collection([document("same", "apple default", vector=[1, 0])])
    store.upsert(name, [document("same", "apple other", vector=[1, 0]), document("more", "apple")], tenant=other)
    assert [hit.text for hit in store.retrieve(name, "apple", query_vector=[1, 0]).hits] == ["apple default"]
    assert ids(store.retrieve(name, "apple", query_vector=[1, 0], tenant=other + "b")) == []
    store.call("DeleteDocuments", collection=name, ids=["same"])
    assert sorted(each.text for each in store.documents(name, tenant=other)) == ["apple", "apple other"]


def test_no_principals_sees_no_restricted_document(store):
    name = store.collection([document("a", "apple", allowed_principals=["hr", "public"])])
    assert ids(store.retrieve(name, "apple")) == store.documents(name) == []
    assert not store.call("GetDocuments", collection=name, ids=["a"], principals=["HR", "*"]).documents


# Values that trip up stores: neighbours beyond 2**53, equal numbers of two types, and long texts with one start.
NUMBERS = [
    0,
    -0.0,
    1,
    1.0,
    -1,
    2.5,
    -2.5,
    2**53,
    2**53 + 1,
    float(2**53),
    2**63 - 1,
    2**63 - 2,
    -(2**63),
    1e300,
    5e-324,
]
BOUND_TEXTS = ["", "1", "a", "A", "ab", "2024-01-31", "2024-02-01", "中", "🙂", "true", "x" * 256, "a\0"]
# The same instants in several spellings, whose order as text differs from their order in time.
TIMES = [
    "2026-03-01T23:30:00-05:00",
    "2026-03-02",
    "2026-03-02T00:00:00",
    "2026-03-02T00:00:00Z",
    "2026-03-02 04:30:00.000+0000",
    "2026-03-02T07:59:59.5+08:00",
    "0001-01-01",
    "9999-12-31T23:59:59Z",
]
SCALARS = [*NUMBERS, *BOUND_TEXTS, *TIMES, "2026-02-30", True, False, "x" * 300, "x" * 301]
FIELDS = ["a", "b", "a.b", "字段"]
PRINCIPALS = ["hr", "legal", "ann"]

fields = st.sampled_from(FIELDS)
ranges = st.sampled_from([NUMBERS, BOUND_TEXTS, TIMES, [*TIMES, "2026", "2027"]]).flatmap(
    lambda pool: st.sampled_from(
        [["gt"], ["gte"], ["lt"], ["lte"], ["gt", "lte"], ["gte", "lt"], ["gte", "lte"]]
    ).flatmap(lambda sides: st.fixed_dictionaries({side: st.sampled_from(pool) for side in sides}))
)
filters = st.recursive(
    st.tuples(st.just("equals"), fields, st.sampled_from(SCALARS))
    | st.tuples(st.just("one_of"), fields, st.lists(st.sampled_from(SCALARS), max_size=4))
    | st.tuples(st.just("range"), fields, ranges)
    | st.tuples(st.just("exists"), fields, st.none()),
    lambda inner: st.tuples(st.sampled_from(["all_of", "any_of", "none_of"]), st.none(), st.lists(inner, max_size=3)),
    max_leaves=6,
)


def comparable(value):
    return (type(value).__name__, value) if isinstance(value, str | bool) else ("number", Fraction(value))


def instant(value):
    if value not in (*TIMES, "2024-01-31", "2024-02-01"):
        return None
    moment = datetime.fromisoformat(value)
    return "instant", moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def is_within(value, bounds):
    key = instant if all(map(instant, [value, *bounds.values()])) else comparable
    v, bounds = key(value), {side: key(bound) for side, bound in bounds.items()}
    return all(
        v[0] == b[0] and {"gt": v > b, "gte": v >= b, "lt": v < b, "lte": v <= b}[side] for side, b in bounds.items()
    )


def oracle(condition, metadata):
    """The proto's comments on Filter, in plain Python."""
    kind, field, operand = condition
    if kind in ("all_of", "any_of", "none_of"):
        results = [oracle(each, metadata) for each in operand]
        return {"all_of": all(results), "any_of": any(results), "none_of": not any(results)}[kind]
    stored = metadata.get(field, [])
    values = [comparable(each) for each in (stored if isinstance(stored, list) else [stored])]
    if kind == "exists":
        return bool(values)
    if kind == "range":
        return any(is_within(value, operand) for value in (stored if isinstance(stored, list) else [stored]))
    return any(comparable(each) in values for each in (operand if kind == "one_of" else [operand]))


def as_message(condition):
    def value(plain):
        write_value(plain, message := Value())
        return message

    kind, field, operand = condition
    match kind:
        case "equals":
            return {kind: {"field": field, "value": value(operand)}}
        case "one_of":
            return {kind: {"field": field, "values": [value(each) for each in operand]}}
        case "range":
            return {kind: {"field": field} | {side: value(bound) for side, bound in operand.items()}}
        case "exists":
            return {kind: {"field": field}}
    return {kind: {"filters": [as_message(each) for each in operand]}}


@pytest.fixture(scope="module")
def corpus(store):
    chance, rows = random.Random(7), {}
    for n in range(160):
        metadata = {
            field: chance.sample(SCALARS, chance.randrange(3)) if chance.random() < 0.3 else chance.choice(SCALARS)
            for field in FIELDS
            if chance.random() < 0.8
        }
        rows[f"d{n}"] = (metadata, chance.sample(PRINCIPALS, chance.choice([0, 0, 1, 2])))
    documents = [
        document(id_, "word", metadata, allowed_principals=allowed, vector=[1, chance.random()])
        for id_, (metadata, allowed) in rows.items()
    ]
    name = store.collection(documents)
    store.upsert(name, [document("stranger", "word", vector=[1, 0])], tenant="other")
    return name, rows


@settings(max_examples=200)
@given(condition=filters, principals=st.lists(st.sampled_from(PRINCIPALS), max_size=2))
def test_filters_and_permissions_agree_with_a_plain_oracle(store, corpus, condition, principals):
    name, rows = corpus
    expected = sorted(
        id_
        for id_, (metadata, allowed) in rows.items()
        if oracle(condition, metadata) and (not allowed or set(allowed) & set(principals))
    )
    assert (
        sorted(each.id for each in store.documents(name, filter=as_message(condition), principals=principals))
        == expected
    )
    for channel in ("keyword", "dense"):
        scope = {"filter": as_message(condition), "principals": principals, "channels": [channel]}
        hits = store.retrieve(name, "word", query_vector=[1, 0], top_k=200, **scope).hits
        assert sorted(hit.id for hit in hits) == expected
        # No gap in the ranks, so the store itself was exact and nothing had to be dropped afterwards.
        assert sorted(hit.recall[0].rank for hit in hits) == list(range(1, len(expected) + 1))
