"""The output directory of a sweep: its lock, its copy of the sweep file and its report."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from cluster.storage.run_directory import list_output_directory, lock_directory
from cluster.training.callbacks import Callback
from cluster.training.signals import ControlFlags
from curiosity.core.atomic_write import write_atomically
from curiosity.core.errors import require
from foray.terminal import guard_output

_SWEEP_FILE_NAME = "sweep.yaml"
_REPORT_FILE_NAME = "report.html"


@contextmanager
def open_sweep_directory(directory: Path, data: bytes) -> Iterator[ControlFlags]:
    """Lock `directory`, save the sweep file's `data` in it, and yield the sweep's flags."""
    # The report package loads Matplotlib and SciPy, which a dry run does not need.
    from foray.report.output import require_replaceable

    require_replaceable(directory / _REPORT_FILE_NAME)
    control_flags = ControlFlags()
    with lock_directory(directory), guard_output(control_flags.request_stop):
        _save_sweep_file(directory, data)
        yield control_flags


def _save_sweep_file(directory: Path, data: bytes) -> None:
    """Keep each version, as sweep.yaml, sweep.2.yaml and so on, since one may be the user's."""
    for version in count(1):
        path = directory / (_SWEEP_FILE_NAME if version == 1 else f"sweep.{version}.yaml")
        if not path.exists(follow_symlinks=False):
            write_atomically(path, data)
        if path.is_file() and path.read_bytes() == data:
            return


def require_sweep_or_empty(directory: Path) -> None:
    names = list_output_directory(directory)
    require(
        not names or _SWEEP_FILE_NAME in names,
        f"{directory} is not a sweep directory: it contains {min(names, default='')} but no "
        f"{_SWEEP_FILE_NAME}. Set --out to a new or empty directory.",
    )


def write_sweep_report(run_paths: Sequence[Path], directory: Path, callback: Callback) -> None:
    from foray.report import write_report

    if run_paths:
        write_report(run_paths, directory / _REPORT_FILE_NAME)
        callback.on_log_message(f"Report: {directory / _REPORT_FILE_NAME}")
