"""The run board: the status of each live run and the commands sent to it, as msgpack in Redis.

foray:run:ID holds a run's heartbeat, which expires. foray:history:ID and foray:commands:ID are
capped streams.
"""

import os
import re
import secrets
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote, urlsplit

import msgpack
import redis

from cluster.monitoring.board_address import (
    BOARD_PASSWORD_FILE_ENV_VAR,
    BOARD_URL_ENV_VAR,
    has_board,
)
from cluster.monitoring.throughput import RunStatus
from curiosity.core.errors import InputError, RunError, format_unknown_name, require

HEARTBEAT_INTERVAL_SECONDS = 1.0
HEARTBEAT_TTL_SECONDS = 15
MAX_STREAM_ENTRIES = 600

Command = Literal["stop", "checkpoint"]
Record = dict[str, Any]


def _make_client() -> Any:
    require(
        has_board(),
        f"No run board is configured. Set {BOARD_URL_ENV_VAR} (for example, "
        "redis://127.0.0.1:6380) for this command and for training.",
    )
    try:
        path = os.environ.get(BOARD_PASSWORD_FILE_ENV_VAR)
        password = Path(path).expanduser().read_text().strip() if path else None
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {BOARD_PASSWORD_FILE_ENV_VAR}: {error}") from error
    try:
        # Unlike the constructor, `from_url` does not retry, which could send a command twice.
        client = redis.Redis.from_url(
            _get_url(), password=password, socket_timeout=2, socket_connect_timeout=2
        )
        # Checks the query's options without connecting.
        client.connection_pool.connection_class(**client.connection_pool.connection_kwargs)
    except ValueError, TypeError, redis.RedisError:
        # The library's message may quote a part of the password.
        raise InputError(
            f"{BOARD_URL_ENV_VAR} has an invalid scheme, port or query option. "
            "Write it as redis://HOST:PORT or redis://:PASSWORD@HOST:PORT."
        ) from None
    return client


def _get_url() -> str:
    """Percent-encode the credentials, whose `/`, `#` or `?` would otherwise end the host."""
    scheme, separator, rest = os.environ[BOARD_URL_ENV_VAR].partition("://")
    rest, *query = re.split(r"(?=[?&]password=)", rest, maxsplit=1)
    credentials, at_sign, address = rest.rpartition("@")
    return "".join([scheme, separator, quote(credentials, safe=":%"), at_sign, address, *query])


def _get_address() -> str:
    """Return the server's address without credentials."""
    parts = urlsplit(_get_url())
    return parts.netloc.rpartition("@")[2] or parts.path


class RunBoardClient:
    """Lists runs and sends commands to them."""

    def __init__(self) -> None:
        self._redis = _make_client()

    @contextmanager
    def _translate_redis_errors(self) -> Iterator[None]:
        try:
            yield
        except redis.RedisError as error:
            raise RunError(f"Cannot use the run board at {_get_address()}: {error}") from error

    def list_runs(self) -> list[Record]:
        """Return the record of every live run, with its recent `scores`."""
        with self._translate_redis_errors():
            keys = sorted(set(self._redis.scan_iter("foray:run:*")))
            records = (
                [msgpack.unpackb(data) for data in self._redis.mget(keys) if data] if keys else []
            )
            for record in records:
                entries = self._redis.xrange(f"foray:history:{record['id']}")
                record["scores"] = [
                    msgpack.unpackb(entry[b"data"])["score"] for _, entry in entries
                ]
        return sorted(records, key=lambda record: record["name"])

    def send_command(self, run: str, command: Command) -> Record:
        """Send `command` to the run whose id, name or directory is `run`. Return its record."""
        runs = self.list_runs()
        require(runs, "No run is on the board.")
        names = {run.rstrip("/"), str(Path(run).absolute())}
        matches = [
            record for record in runs if names & {record["id"], record["name"], record["directory"]}
        ]
        require(matches, format_unknown_name("run", run, [record["name"] for record in runs]))
        ids = ", ".join(record["id"] for record in matches)
        require(len(matches) == 1, f"Multiple runs match {run!r}. Specify an id: {ids}.")
        with self._translate_redis_errors():
            _append_to_stream(
                self._redis.pipeline(), f"foray:commands:{ids}", {"command": command}
            ).execute()
        return matches[0]


def _append_to_stream(pipeline: Any, key: str, record: Record) -> Any:
    pipeline.xadd(
        key, {"data": msgpack.packb(record)}, maxlen=MAX_STREAM_ENTRIES, approximate=False
    )
    return pipeline.expire(key, 10 * HEARTBEAT_TTL_SECONDS)


class HeartbeatPublisher:
    """Publishes `status` and polls for commands on a thread, so training never waits for Redis."""

    def __init__(
        self,
        directory: Path,
        env: str,
        on_command: Callable[[Command], None],
        log: Callable[[str], None],
    ) -> None:
        self._redis, self._on_command, self._log = _make_client(), on_command, log
        # New for each driver, so that no old command reaches a resumed run.
        self._id = secrets.token_hex(4)
        self._run_info = {"id": self._id, "name": directory.name, "directory": str(directory)}
        self._run_info |= {"host": socket.gethostname(), "env": env}
        self._last_command_id = b"0"
        self._close_event = threading.Event()
        self._thread = threading.Thread(target=self._run, name="run board", daemon=True)
        self.status: RunStatus | None = None
        self._thread.start()

    def close(self) -> None:
        self._close_event.set()
        self._thread.join(HEARTBEAT_INTERVAL_SECONDS)

    def _run(self) -> None:
        is_reachable = True
        while not self._close_event.is_set():
            try:
                self._send_heartbeat()
            except redis.RedisError as error:
                if is_reachable:
                    self._log(
                        f"Cannot reach the run board at {_get_address()} ({error}). "
                        "Training continues."
                    )
                is_reachable = False
            else:
                if not is_reachable:
                    self._log("Reconnected to the run board.")
                is_reachable = True
            self._close_event.wait(HEARTBEAT_INTERVAL_SECONDS)
        with suppress(redis.RedisError):
            self._redis.delete(f"foray:run:{self._id}")

    def _send_heartbeat(self) -> None:
        status = asdict(self.status) if self.status else None
        pipeline = self._redis.pipeline()
        record = msgpack.packb(self._run_info | {"status": status})
        pipeline.set(f"foray:run:{self._id}", record, ex=HEARTBEAT_TTL_SECONDS)
        if status:
            history_entry = {name: status[name] for name in ("steps", "score", "steps_per_second")}
            _append_to_stream(pipeline, f"foray:history:{self._id}", history_entry)
        # XRANGE has no exclusive bound before Redis 6.2, so the last command is returned again.
        pipeline.xrange(f"foray:commands:{self._id}", self._last_command_id)
        for command_id, entry in pipeline.execute()[-1]:
            if command_id == self._last_command_id:
                continue
            self._last_command_id = command_id
            command = msgpack.unpackb(entry[b"data"])["command"]
            self._log(f"Received the command `{command}` from the run board.")
            self._on_command(command)
