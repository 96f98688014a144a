def test_rerank_clients_and_frameworks(outside):
    assert " passed" in outside(
        "-m", "pytest", "-c", "pytest.ini", "-p", "no:cacheprovider", "clients.py", "adapters.py"
    )


def test_dify_s_rerank_base_class(outside):
    """By itself, since importing it patches the standard library."""
    assert outside("dify.py").split() == ["1"]
