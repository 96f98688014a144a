"""Records how Volcengine's SDK signs requests. Run it where `volcengine` is installed; nothing is sent."""

import json
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from volcengine.auth.SignerV4 import SignerV4
from volcengine.base.Request import Request
from volcengine.Credentials import Credentials

CASES = [
    ("https://api-knowledgebase.mlp.cn-beijing.volces.com/api/knowledge/service/rerank", "cn-beijing", '{"datas":[]}'),
    ("http://127.0.0.1:8080/a%20b/rerank?z=1&a=x%2Fy", "ap-southeast-1", '{"datas":[{"query":"退款"}]}'),
]


def record(url, region, body):
    parts, request = urlsplit(url), Request()
    request.method, request.path, request.body = "POST", parts.path.replace("%20", " "), body
    request.query = dict(parse_qsl(parts.query))
    request.headers = {"Content-Type": "application/json", "Host": parts.netloc}
    keys = {"access_key": "example-access-key", "secret_key": "example-secret-key"}
    SignerV4.sign(request, Credentials(*keys.values(), "air", region))
    headers = {name.lower(): value for name, value in request.headers.items()}
    return {"url": url, "region": region, "body": body, **keys, "headers": headers}


if __name__ == "__main__":
    Path(__file__).with_name("volcengine.json").write_text(json.dumps([record(*case) for case in CASES]) + "\n")
