"""RAY_ADDRESS is validated before `ray.init` is called."""

import socket

import pytest

from cluster.ray import connection
from curiosity.core.errors import InputError


@pytest.fixture(autouse=True)
def disconnected(monkeypatch):
    monkeypatch.setattr(connection, "_is_connected", lambda: False)


def test_gcs_address_is_rejected_on_a_machine_without_a_raylet(monkeypatch):
    monkeypatch.setattr("psutil.process_iter", lambda _: [])
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{server.getsockname()[1]}")
        with pytest.raises(InputError, match="not a node of a Ray cluster"):
            connection.check_address()


def test_credentials_in_the_address_are_redacted(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "https://me:hunter/2@127.0.0.1:8265")
    with pytest.raises(InputError, match=r"https://\*\*\*@127"):
        connection.check_address()
