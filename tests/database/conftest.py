"""Each server starts once, and is reset for each test."""

import pytest

from harness.databases import Mariadb, Postgres


@pytest.fixture(scope="session")
def postgres_server(network):
    return Postgres()


@pytest.fixture(scope="session")
def mariadb_server(network):
    return Mariadb()


@pytest.fixture
def postgres(postgres_server):
    postgres_server.reset()
    return postgres_server


@pytest.fixture
def mariadb(mariadb_server):
    mariadb_server.reset()
    return mariadb_server
