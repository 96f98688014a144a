from tests.support.server import document


def ladder(server, count=30, **settings):
    """Documents whose fused order, for `climb`, is d00, d01, d02 and so on."""
    documents = [
        document(f"d{n:02}", "step " + "filler " * n + f"n{n}", vector=[1, n / 10], source=f"s{n // 10}")
        for n in range(count)
    ]
    name = server.collection(documents, embedder="none", **settings)
    return lambda **fields: server.retrieve(name, "step", query_vector=[1, 0], **fields)
