"""Engines behind TLS and a password."""

import pytest
import trustme

from tests.support import engines
from tests.support.foreign_indexes import sql
from tests.support.server import check, document, ids

PASSWORD = "correct-horse"


@pytest.fixture
def authority():
    return trustme.CA()


def config_for(settings, authority, folder):
    authority.cert_pem.write_to_path(folder / "ca.pem")
    store = settings | {"password_env": "ENGINE_PASSWORD", "ca_file": str(folder / "ca.pem")}
    return {"rerank": {"chain": []}, "defaults": {"store": "engine", "embedder": "none"}, "stores": {"engine": store}}


def assert_only_the_right_password_and_authority_work(settings, authority, folder, start_server):
    right = {"ENGINE_PASSWORD": PASSWORD}
    assert "the connection failed" in check(config_for(settings, trustme.CA(), folder), folder, right).stdout
    config = config_for(settings, authority, folder)
    wrong = check(config, folder, {"ENGINE_PASSWORD": "wrong-horse"})
    assert "unauthorized" in wrong.stdout
    assert "horse" not in wrong.stdout + wrong.stderr
    assert "written and searched" in check(config, folder, right).stdout
    running = start_server(config, right)
    assert not running.call("ListCollections").collections
    assert ids(running.retrieve(running.collection([document("a", "apple")]), "apple")) == ["a"]
    running.stop()


def test_elasticsearch(start_server, authority, tmp_path):
    with engines.secure_elasticsearch(authority, PASSWORD) as settings:
        assert_only_the_right_password_and_authority_work(settings, authority, tmp_path, start_server)


def test_postgres_and_what_its_user_lacks(start_server, authority, tmp_path):
    with engines.postgres(authority) as superuser:
        sql(superuser, f"CREATE USER app PASSWORD '{PASSWORD}'")
        settings = superuser | {"url": superuser["url"].replace("postgres@", "app@")}

        def report():
            return check(config_for(settings, authority, tmp_path), tmp_path, {"ENGINE_PASSWORD": PASSWORD}).stdout

        assert "run `CREATE EXTENSION vector`" in report()
        sql(superuser, "CREATE EXTENSION vector")
        assert "CREATE on the schema" in report()
        sql(superuser, "GRANT CREATE ON SCHEMA public TO app")
        assert_only_the_right_password_and_authority_work(settings, authority, tmp_path, start_server)
