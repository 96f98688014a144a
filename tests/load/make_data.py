"""Makes a small corpus, and varied requests for ghz, from the demo's handbook.

To refresh the request files:  python -m tests.load.make_data
"""

import json
import random
from importlib.resources import files
from pathlib import Path

COLLECTION = "load"

_HANDBOOK = [json.loads(line) for line in (files("shortlist.cli") / "sample.jsonl").read_text("utf-8").splitlines()]
_QUESTIONS = [
    "How soon are business trip costs reimbursed?",
    "How many days of leave carry over?",
    "What does error ZK-4410 mean?",
    "When do I need a doctor's note?",
    "Can I work from home in my first month?",
    "Who approves a long trip?",
    "电脑丢了应该联系谁？",
    "报销需要什么发票？",
    "加班以后怎么调休？",
    "VPN 客户端要用哪个版本？",
]
_ASIDES = ["", "Quick question: ", "For a new colleague: ", "请问，"]


def passages(count, seed=1):
    """Each is two to four of the handbook's entries, about 70 tokens."""
    chance = random.Random(seed)
    return [" ".join(each["text"] for each in chance.sample(_HANDBOOK, chance.randint(2, 4))) for _ in range(count)]


def queries():
    return [aside + question for aside in _ASIDES for question in _QUESTIONS]


def rerank_request(query, seed):
    documents = [{"id": str(at), "text": text} for at, text in enumerate(passages(20, seed))]
    return {"query": query, "documents": documents, "top_n": 5, "bypass_cache": True}


if __name__ == "__main__":
    requests = {
        "retrieve": [{"collection": COLLECTION, "query": query, "bypass_cache": True} for query in queries()],
        "rerank": [rerank_request(query, seed) for seed, query in enumerate(_QUESTIONS)],
    }
    for name, each in requests.items():
        lines = ",\n".join(json.dumps(request, ensure_ascii=False) for request in each)
        Path(__file__).with_name(f"{name}.data.json").write_text(f"[\n{lines}\n]\n", "utf-8")
