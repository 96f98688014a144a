"""Asks a question, and acts on what the reply says of itself.

Usage: python example.py COLLECTION QUESTION, with SHORTLIST_ADDRESS, SHORTLIST_API_KEY and TRACEPARENT as needed.
"""

import os
import sys

from shortlist_client import Client, ShortlistError

if len(sys.argv) != 3:
    sys.exit(__doc__)
collection, question = sys.argv[1:]
address = os.environ.get("SHORTLIST_ADDRESS", "127.0.0.1:50051")

with Client(address, api_key=os.environ.get("SHORTLIST_API_KEY")) as client:
    try:
        answer = client.retrieve(
            collection, question, min_rerank_score=0.1, timeout=2, traceparent=os.environ.get("TRACEPARENT")
        )
    except ShortlistError as error:
        sys.exit(f"error: {error.code.name} reason={error.reason} field={error.field}" if error.reason else str(error))

print(f"trace: {answer.trace_id}")
for degradation in answer.degradations:
    print(f"degraded: {degradation.stage} {degradation.dependency} {degradation.reason.upper()}")
if answer.evidence == "insufficient":
    print("nothing answers this question")
if answer.evidence == "inconclusive":
    print("nothing passed, but the search was cut short")
for hit in answer.hits:
    score = "unscored" if hit.rerank_score is None else f"{hit.rerank_score:.2f}"
    print(f"{hit.id} ({score}): {hit.text}")
