"""`make cluster-up` and `make cluster-down`, for any provider."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import filelock

from curiosity.core.errors import InputError, RunError, require
from deploy import jobs
from deploy.merge import read_summary
from deploy.providers.base import Provider, format_nodes
from deploy.record import list_active_records, load_record
from deploy.subprocesses import OPERATION_ERRORS, print_to_stderr
from deploy.transfer import fetch_runs, get_local_path, list_run_paths

# A process that Ray has killed takes time to exit and release its run directory's lock.
LOCK_TIMEOUT_SECONDS = 10


def start_cluster(cluster: Provider) -> None:
    with _lock_cluster(cluster), _exit_on_signals():
        previous = _open_previous_cluster(cluster)
        (previous or cluster).save_record(is_active=True)
        try:
            cluster.prepare_launch()
            head_ids = _list_head_ids(cluster)
        except BaseException:
            if not previous:
                cluster.save_record(is_active=False)
            raise
        try:
            if head_ids:
                # A cloud head accepts only the user that it was created with.
                _prepare_restart(previous if previous and cluster.is_billed else cluster)
            cluster.save_record(is_active=True)
            cluster.launch_nodes()
        except BaseException:
            if cluster.is_billed:
                _clean_up_failed_start(cluster, previous, head_ids)
            raise
        if previous:
            cluster.stop_removed_nodes(previous.settings)
    print("The cluster is up. Next: make submit, make dashboard, and make cluster-down.")


def stop_cluster(cluster: Provider, *, discard_runs: bool) -> None:
    name = cluster.settings.name
    with _lock_cluster(cluster), _exit_on_signals():
        _require_known_cluster(cluster)
        cluster.save_record(is_active=True)
        try:
            unsaved_runs = [] if discard_runs else _save_all_runs(cluster)
            cluster.terminate_nodes()
        except BaseException:
            print_to_stderr(f"Cluster {name!r} ({cluster.location}) is still up, at least in part.")
            raise
        cluster.save_record(is_active=False)
    print(f"The cluster is down. No node of {name!r} remains ({cluster.location}).")
    if other_clusters := format_other_clusters(cluster):
        print(other_clusters)
    if unsaved_runs:
        raise RunError(
            "These runs were killed or failed before they saved, and resume from their last "
            f"periodic checkpoint: {', '.join(unsaved_runs)}."
        )


def format_other_clusters(cluster: Provider) -> str:
    """Return a sentence that lists the other active records, or "" if there is none."""
    names = [
        f"PROVIDER={record.provider} with `name: {record.name}` in SETTINGS"
        for record in list_active_records()
        if (record.name, record.provider) != (cluster.settings.name, cluster.name)
    ]
    return f"Active clusters started from this machine: {'; '.join(names)}." if names else ""


def _open_previous_cluster(cluster: Provider) -> Provider | None:
    """Return `cluster` with its recorded settings, or None if it has no active record there."""
    record = load_record(cluster.settings.name, cluster.name)
    if not (record and record.is_active):
        return None
    previous = cluster.open_recorded(cluster.settings)
    if previous.location == cluster.location:
        return previous
    try:
        remaining = format_nodes(previous.list_nodes())
    except OPERATION_ERRORS as error:
        remaining = f"{error} If they no longer exist, delete {record.directory}"
    require(
        not remaining,
        f"The settings select {cluster.location}, but cluster {record.name!r} was started at "
        f"{previous.location}. Run `make cluster-down` first, or set another `name`. "
        f"Its nodes: {remaining}.",
    )
    return None


def _prepare_restart(cluster: Provider) -> None:
    if not cluster.start_stopped_head():
        with jobs.open_client(cluster) as client:
            active_jobs = ", ".join(jobs.list_active_jobs(client)) if client else ""
        require(
            not active_jobs,
            f"Cannot restart Ray while jobs are active: {active_jobs}. Use `ray job stop` first.",
        )
    _require_no_training(cluster)
    # The launcher replaces a head whose instance config has changed in the settings.
    fetch_runs(cluster)


def _list_head_ids(cluster: Provider) -> set[str | None]:
    return {provider.get_head_node_id() for provider in cluster.split_by_head()}


def _clean_up_failed_start(
    cluster: Provider, previous: Provider | None, earlier_head_ids: set[str | None]
) -> None:
    """Delete the nodes, unless one of `earlier_head_ids`, which may hold runs, still exists."""
    is_deleted = False
    try:
        if earlier_head_ids and earlier_head_ids & _list_head_ids(cluster):
            (previous or cluster).save_record(is_active=True)
        else:
            print_to_stderr("cluster-up did not finish. Deleting the instances that it created.")
            cluster.terminate_nodes()
            cluster.save_record(is_active=False)
            is_deleted = True
    except OPERATION_ERRORS as error:
        print_to_stderr(str(error))
    finally:
        print_to_stderr(
            f"No instance remains ({cluster.location})."
            if is_deleted
            else f"cluster-up did not finish. The instances of {cluster.settings.name!r} "
            f"({cluster.location}) are billed until `make cluster-down`."
        )


def _require_known_cluster(cluster: Provider) -> None:
    """Reject a cluster that has no active record and no node: it may be the wrong one."""
    name = cluster.settings.name
    record = load_record(name, cluster.name)
    if (record and record.is_active) or cluster.list_nodes():
        return
    not_found = f"There is no node of cluster {name!r} ({cluster.location})."
    other_clusters = format_other_clusters(cluster)
    require(not other_clusters, f"{not_found} {other_clusters}")
    require(
        record
        and cluster.matches_account(record)
        and record.apply_to(cluster.settings) == cluster.settings,
        f"{not_found} This machine has no record of starting it there, so it may be running "
        "elsewhere. Use the PROVIDER, SETTINGS and credentials of its `make cluster-up`.",
    )


def _save_all_runs(cluster: Provider) -> list[str]:
    try:
        return [run for head in cluster.split_by_head() for run in _save_runs(head)]
    except OPERATION_ERRORS as error:
        raise RunError(
            f"{error}\nThe runs have not all been saved and fetched, so no node was terminated. "
            "To terminate the cluster without them, add DISCARD_RUNS=yes."
        ) from None


def _save_runs(cluster: Provider) -> list[str]:
    """Stop the head's jobs and fetch its runs. Return the runs that stopped without saving."""
    if cluster.start_stopped_head():
        fetch_runs(cluster)
        return []
    # Fetch before stopping the jobs, so that they keep running if copying fails.
    fetch_runs(cluster)
    training_runs = [path for path, is_locked in list_run_paths(cluster).items() if is_locked]
    with jobs.open_client(cluster) as client:
        if client:
            jobs.stop_active_jobs(client)
    _require_no_training(cluster)
    destination = fetch_runs(cluster)
    # Ray reports STOPPED also for a job that it killed, so only the summary shows a save.
    copies = [get_local_path(destination, path) for path in training_runs]
    saved_statuses = ("stopped", "finished")
    return [str(copy) for copy in copies if read_summary(copy).get("status") not in saved_statuses]


def _require_no_training(cluster: Provider) -> None:
    paths = list_run_paths(cluster, LOCK_TIMEOUT_SECONDS)
    locked_paths = ", ".join(path for path, is_locked in paths.items() if is_locked)
    require(
        not locked_paths,
        f"A process outside Ray's jobs is training {locked_paths}. Use `foray stop`.",
    )


@contextmanager
def _lock_cluster(cluster: Provider) -> Iterator[None]:
    """Prevent `cluster-up` from creating a node after `cluster-down` has verified there is none."""
    try:
        lock = filelock.FileLock(cluster.state_directory / "lock", blocking=False).acquire()
    except filelock.Timeout:
        raise InputError(
            f"Another cluster-up or cluster-down of {cluster.settings.name!r} is in progress."
        ) from None
    with lock:
        yield


@contextmanager
def _exit_on_signals() -> Iterator[None]:
    """Raise `SystemExit` on SIGTERM or SIGHUP so that cleanup runs, and ignore later signals."""
    handlers = {
        signum: handler
        for signum in (signal.SIGTERM, signal.SIGHUP)
        if (handler := signal.getsignal(signum)) != signal.SIG_IGN
    }

    def raise_exit(signum: int, _frame: object) -> NoReturn:
        for handled_signum in handlers:
            signal.signal(handled_signum, signal.SIG_IGN)
        raise SystemExit(128 + signum)

    for signum in handlers:
        signal.signal(signum, raise_exit)
    try:
        yield
    finally:
        for signum, handler in handlers.items():
            signal.signal(signum, handler)
