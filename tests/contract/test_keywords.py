import pytest

from tests.support.server import document, ids, reasons

TEXTS = {
    "invoice": "差旅报销需要发票",
    "canteen": "食堂周末休息",
    "japanese": "東京でパスポートを更新する",
    "korean": "서울에서 여권을 갱신합니다",
    "mixed": "使用Kubernetes部署ＧＰＵ服务",
    "english": "Renewing passports at the café",
    "v321": "Release v3.2.1 closes at 18:00 with error ZK-4410",
    "v312": "Release v3.1.2 closes at 00:18 with error ZK-9 or QX-4410",
    "cpp": "C++ error codes",
    "c": "C error codes",
    "it": "Ask the IT desk",
    "hamlet": "to be or not to be",
}


@pytest.fixture(scope="module")
def search(store):
    name = store.collection([document(id_, text) for id_, text in TEXTS.items()])
    return lambda query: store.retrieve(name, query, top_k=20)


@pytest.mark.parametrize(
    ("query", "only"),
    [
        ("报销", "invoice"),
        ("票", "invoice"),
        ("パスポート", "japanese"),
        ("ﾊﾟｽﾎﾟｰﾄ", "japanese"),
        ("여권", "korean"),
        ("kubernetes", "mixed"),
        ("gpu", "mixed"),
        ("the renewed passport's", "english"),
        ("CAFE", "english"),
        ("where is IT", "it"),
        ("to be or", "hamlet"),
    ],
)
def test_finds_only(search, query, only):
    assert ids(search(query))[: 1 if only == "hamlet" else None] == [only]


@pytest.mark.parametrize(
    ("query", "first"),
    [(query, "v321") for query in ("v3.2.1", "3.2.1", "18:00", "１８：００", "ZK-4410", "zk4410")]
    + [("v3.1.2", "v312"), ("C++", "cpp")],
)
def test_a_literal_beats_its_parts(search, query, first):
    hits = search(query).hits
    assert hits[0].id == first
    assert all(hit.recall[0].score < hits[0].recall[0].score for hit in hits[1:])


@pytest.mark.parametrize("query", ['error: {code} "open (C++ OR -x*', "error' & !:* | <-> \\", "text:error AND \0"])
def test_punctuation_is_never_syntax(search, query):
    response = search(query)
    assert "cpp" in ids(response)
    assert reasons(response) == []


def test_a_query_without_words_finds_nothing(search):
    assert ids(search("?!… —")) == []


def test_a_very_long_query_is_answered(search):
    query = "发票" * 3 + "".join(chr(0x6000 + n) for n in range(5_000))
    assert "invoice" in ids(search(query))


SPELLINGS = {
    "camel": "call computeRefundWindow first",
    "spaced": "the refund window closes",
    "dotted": "Node.js runtime",
    "hyphened": "guest Wi-Fi password",
    "plain": "guest wifi password",
    "simplified": "发票报销",
    "traditional": "發票報銷",
    "turkish": "Işık",
    "polish": "Łódź",
    "hindi": "यह किताब नई है",
    "other hindi": "कि तो बात की",
    "thai": "ภาษาไทยง่ายมาก",
    "arabic": "مُحَمَّد",
}


@pytest.fixture(scope="module")
def spellings(store):
    return store.collection([document(id_, text) for id_, text in SPELLINGS.items()])


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("refund window", ["spaced", "camel"]),
        ("compute_refund_window", ["camel", "spaced"]),
        ("nodejs", ["dotted"]),
        ("wifi", ["plain", "hyphened"]),
        ("Wi-Fi", ["hyphened", "plain"]),
        ("发票报销", ["simplified", "traditional"]),
        ("發票報銷", ["traditional", "simplified"]),
        ("ışık", ["turkish"]),
        ("lodz", ["polish"]),
        ("किताब", ["hindi"]),
        ("ไทย", ["thai"]),
        ("محمد", ["arabic"]),
    ],
)
def test_another_form_of_a_word_is_found_after_the_exact_one(store, spellings, query, found):
    assert ids(store.retrieve(spellings, query)) == found


def test_the_collection_s_language_chooses_the_stemmer(store):
    dutch = store.collection([document("a", "Vergoedingen")], language="nl-BE")
    assert ids(store.retrieve(dutch, "vergoeding")) == ["a"]
