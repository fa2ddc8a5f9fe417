"""Step every id that EnvPool lists, and count the outcomes by reason.

Each id runs in a forked process, so that a native crash or a hang affects only that id.
"""

import argparse
import multiprocessing
from collections import defaultdict
from contextlib import closing
from multiprocessing.connection import Connection
from multiprocessing.pool import ThreadPool

import envpool
import numpy as np

from actors.config import EnvConfig
from actors.envs.registry import resolve_env_factory, translate_env_errors
from cluster.training.threads import count_usable_cores
from curiosity.core.errors import InputError

TIMEOUT_SECONDS = 60


def step_env(env_id: str, connection: Connection) -> None:
    try:
        with translate_env_errors("Cannot make it"):
            env_factory = resolve_env_factory(env_id, EnvConfig())
            with closing(env_factory.make_vector_env(1)) as vector_env:
                actions = vector_env.spec.actions
                vector_env.reset([0])
                dtype = np.float32 if actions.controls else np.int64
                vector_env.step(np.zeros((1, actions.size), dtype))
        connection.send("steps")
    except InputError as error:
        connection.send(f"rejected: {str(error).replace(env_id, 'ID')[:70]}")


def get_outcome(env_id: str) -> str:
    context = multiprocessing.get_context("forkserver")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=step_env, args=(env_id, sender))
    process.start()
    process.join(TIMEOUT_SECONDS)
    if process.is_alive():
        process.kill()
        return "FAILED: timeout"
    return receiver.recv() if receiver.poll() else f"FAILED: exit code {process.exitcode}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stride", type=int, default=1, help="try every Nth id")
    env_ids = [f"envpool/{name}" for name in envpool.list_all_envs()[:: parser.parse_args().stride]]
    multiprocessing.set_forkserver_preload(["__main__", "ale_py", "actors.envs.backends.envpool"])
    ids_by_outcome = defaultdict(list)
    with ThreadPool(count_usable_cores()) as pool:
        for env_id, outcome in zip(env_ids, pool.imap(get_outcome, env_ids), strict=True):
            ids_by_outcome[outcome].append(env_id)
    for outcome, ids in sorted(ids_by_outcome.items(), key=lambda item: -len(item[1])):
        print(f"{len(ids):5}  {outcome}  (such as {ids[0]})")


if __name__ == "__main__":
    main()
