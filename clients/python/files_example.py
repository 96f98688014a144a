"""Uploads a PDF for HR alone, moves it and deletes it. Usage: python files_example.py COLLECTION FILE"""

import os
import sys
from pathlib import Path

from shortlist_client import Client

collection, name = sys.argv[1:]
address = os.environ.get("SHORTLIST_ADDRESS", "127.0.0.1:50051")
with Client(address, api_key=os.environ.get("SHORTLIST_API_KEY")) as client, Path(name).open("rb") as content:
    print("passages:", client.put_file(collection, "policy.pdf", content, principals=["hr"]).passages)
    print("path:", client.update_file(collection, "policy.pdf", move_to="hr/policy.pdf").path)
    print("removed:", client.delete_file(collection, "hr/policy.pdf"))
