"""The run board, on a real Redis."""

import re
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
import redis

from cluster.monitoring.run_board import (
    HEARTBEAT_TTL_SECONDS,
    MAX_STREAM_ENTRIES,
    HeartbeatPublisher,
    RunBoardClient,
)
from cluster.training.signals import ControlFlags
from foray.cli.commands import run as run_command

from runs import find_free_port, read_summary, train, wait_until

pytestmark = pytest.mark.slow

PASSWORD = "12/not#in?any@file-of-the-run"


class RedisServer:
    def __init__(self, directory):
        self.port, self.directory = find_free_port(), directory
        self.client = redis.Redis.from_url(f"redis://127.0.0.1:{self.port}", password=PASSWORD)

    def start(self):
        options = f"--port {self.port} --bind 127.0.0.1 --requirepass {PASSWORD} --save".split()
        self.process = subprocess.Popen(
            ["redis-server", *options, ""], cwd=self.directory, stdout=subprocess.DEVNULL
        )
        wait_until(self.is_listening)

    def is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr("cluster.monitoring.run_board.HEARTBEAT_INTERVAL_SECONDS", 0.1)
    server = RedisServer(tmp_path)
    server.start()
    (tmp_path / "password").write_text(PASSWORD + "\n")
    monkeypatch.setenv("FORAY_REDIS_URL", f"redis://127.0.0.1:{server.port}")
    monkeypatch.setenv("FORAY_REDIS_PASSWORD_FILE", str(tmp_path / "password"))
    yield server
    server.kill()


@pytest.mark.usefixtures("local_cluster")
def test_a_run_is_listed_obeys_commands_and_survives_a_redis_outage(tmp_path, server, capsys):
    output_directory = tmp_path / "[bold]é *run*"

    def is_run_listed():
        assert not training.done(), training.result()
        return [
            record
            for record in RunBoardClient().list_runs()
            if record["status"] and record["status"]["steps"] and record["scores"]
        ]

    with ThreadPoolExecutor() as pool:
        training = pool.submit(train, output_directory, steps=10**9)
        try:
            wait_until(is_run_listed)
            assert run_command(["top"]) == 0
            output = capsys.readouterr().out
            assert output_directory.name in output
            assert output.count("127.0.0.1") == 2
            assert all(
                0 < server.client.ttl(key) <= 10 * HEARTBEAT_TTL_SECONDS
                for key in server.client.scan_iter()
            )

            assert run_command(["checkpoint", output_directory.name]) == 0
            wait_until(lambda: len(list((output_directory / "checkpoints").glob("step-*"))) == 2)

            server.kill()
            assert run_command(["top"]) == 1
            steps_before_outage = read_summary(output_directory)["steps"]
            wait_until(lambda: read_summary(output_directory)["steps"] > steps_before_outage + 3000)
            server.start()
            wait_until(is_run_listed)
        finally:
            if not server.is_listening():
                server.start()
            wait_until(lambda: training.done() or run_command(["stop", str(output_directory)]) == 0)
    assert training.result()["status"] == "stopped"
    wait_until(lambda: not RunBoardClient().list_runs())
    assert not any(
        PASSWORD.encode() in path.read_bytes()
        for path in output_directory.rglob("*")
        if path.is_file()
    )


def test_names_are_matched_exactly_and_streams_are_capped(server, capsys):
    first_flags, second_flags = ControlFlags(), ControlFlags()
    with (
        closing(HeartbeatPublisher(Path("/a/duplicate"), "env", first_flags.apply_command, print)),
        closing(HeartbeatPublisher(Path("/b/duplicate"), "env", second_flags.apply_command, print)),
    ):
        wait_until(lambda: len(RunBoardClient().list_runs()) == 2)
        assert run_command(["stop", "duplicate"]) == run_command(["stop", "duplicat*"]) == 2
        errors = capsys.readouterr().err
        assert "Multiple runs" in errors
        assert "nearest is 'duplicate'" in errors
        board = RunBoardClient()
        for _ in range(MAX_STREAM_ENTRIES + 5):
            record = board.send_command("/b/duplicate", "checkpoint")
        assert server.client.xlen(f"foray:commands:{record['id']}") == MAX_STREAM_ENTRIES
        wait_until(lambda: second_flags.checkpoint_requested)
        assert (
            first_flags.checkpoint_requested,
            first_flags.stop_requested,
            second_flags.stop_requested,
        ) == (
            False,
            False,
            False,
        )


def test_doctor_reports_a_missing_password(server, monkeypatch, capsys):
    assert run_command(["doctor"]) == 0
    assert "0 live runs" in capsys.readouterr().out
    monkeypatch.delenv("FORAY_REDIS_PASSWORD_FILE")
    assert run_command(["doctor"]) == 1
    assert "FORAY_REDIS_PASSWORD_FILE" in capsys.readouterr().out


def test_top_without_a_board_names_the_variable_to_set(capsys):
    assert run_command(["top"]) == 2
    assert "FORAY_REDIS_URL" in capsys.readouterr().err


def test_a_password_in_the_url_needs_no_encoding_and_is_never_printed(server, monkeypatch, capsys):
    monkeypatch.delenv("FORAY_REDIS_PASSWORD_FILE")
    for address, expected_status in [
        (f"127.0.0.1:{server.port}", 0),
        (f"127.0.0.1:{find_free_port()}", 1),
        ("127.0.0.1:port", 2),
        (f"127.0.0.1:{server.port}?unknown=1", 2),
    ]:
        monkeypatch.setenv("FORAY_REDIS_URL", f"redis://:{PASSWORD}@{address}")
        assert run_command(["top"]) == expected_status
        assert not re.search(r":12\b|not#|in\?any|file-of", capsys.readouterr().err)


def test_top_escapes_control_characters(server, capsys):
    with closing(
        HeartbeatPublisher(Path("/a/\x1b]0;title\x07"), "env", ControlFlags().apply_command, print)
    ):
        wait_until(RunBoardClient().list_runs)
        assert run_command(["top"]) == 0
    assert "\\x1b]0;title\\x07" in capsys.readouterr().out


def test_each_command_arrives_once_without_an_exclusive_range(server):
    """Redis 6.0, as in Ubuntu 22.04, rejects XRANGE bounds that start with a parenthesis."""
    control_flags, bounds = ControlFlags(), []
    with closing(HeartbeatPublisher(Path("/a/run"), "env", control_flags.apply_command, print)):
        wait_until(RunBoardClient().list_runs)
        RunBoardClient().send_command("run", "checkpoint")
        wait_until(lambda: control_flags.checkpoint_requested)
        control_flags.checkpoint_requested = False
        with server.client.monitor() as monitor:
            while len(bounds) < 2:
                arguments = monitor.next_command()["command"].split()
                bounds += arguments[2:3] if arguments[0] == "XRANGE" else []
    assert not control_flags.checkpoint_requested
    assert not any(bound.startswith("(") for bound in bounds)
