"""Heartbeats of rollout actors, through Ray's key-value store.

An actor runs one method at a time, so it cannot respond to a call while it collects a rollout.
"""

import threading
import time

from ray.experimental import internal_kv

from actors.activity import ACTIVITY

NAMESPACE = "foray-heartbeats"
HEARTBEATS_PER_TIMEOUT = 10


def start_heartbeats(key: str, actor_timeout: float) -> None:
    """Set `key` after each interval in which an environment call has returned."""

    def send_heartbeats() -> None:
        while True:
            time.sleep(min(actor_timeout / HEARTBEATS_PER_TIMEOUT, 3600))
            if ACTIVITY.has_progressed:
                ACTIVITY.has_progressed = False
                internal_kv._internal_kv_put(key, b"1", namespace=NAMESPACE)

    threading.Thread(target=send_heartbeats, name="heartbeat", daemon=True).start()


def pop_heartbeat(key: str) -> bool:
    """Delete `key`, and return whether it was set."""
    return bool(internal_kv._internal_kv_del(key, namespace=NAMESPACE))
