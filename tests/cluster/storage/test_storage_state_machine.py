"""Three processes share one mirror, through crashes, I/O errors, corruption and deletion.

FORAY_STORAGE_SEQUENCES sets the number of sequences. For 10,000, also pass `--timeout 0`.
"""

import json
import os
import shutil
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from cluster.monitoring.records import TrainingCounters
from cluster.storage.checkpoint_format import Checkpoint, CorruptCheckpointError, RunIdentity
from cluster.storage.file_store import FileStore
from cluster.storage.migrations import FORMAT
from cluster.storage.mirror import Mirror, MirrorConflictError
from cluster.storage.recovery import recover_run
from cluster.storage.run_directory import RunDirectory
from curiosity.core.errors import InputError

pytestmark = pytest.mark.slow

HOSTS = ("a", "b", "foreign")
"""`a` and `b` resume the run in the mirror. `foreign` has a different run."""
CORRUPTIONS = {
    "empty": lambda data: b"",
    "truncate": lambda data: data[: len(data) // 2],
    "array": lambda data: data[:-1] + b"\x07",
    "header": lambda data: data.replace(b"run_id", b"run_ID"),
    "delete": None,
}

hosts = st.sampled_from(["a", "a", "a", "b", "b", "foreign"])
sides = st.sampled_from(["a", "b", "mirror", "mirror"])
faults = st.none() | st.tuples(
    st.integers(0, 45), st.sampled_from(["crash", "io_error", "other_uploads", "other_resumes"])
)
"""The index of the store operation before which the fault happens, and its kind."""


class Crash(BaseException):
    """Ends the simulated process. Not an `Exception`, so that no handler catches it."""


@dataclass
class Process:
    directory: RunDirectory
    mirror: Mirror
    run_id: str
    step: int | None


class StorageMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.processes, self.run_ids = {}, {"foreign"}
        self.valid_files = {}
        """The reference for validity: the run id and step of each saved file, by its bytes."""
        self.save_count, self.saving_run_id = 0, None
        self.fault, self.other_host, self.has_interleaved = None, None, False
        self.patch = pytest.MonkeyPatch()
        self.patch.setattr(os, "fsync", lambda _: None)
        for method in ("list_sizes", "read", "write", "delete"):
            self.patch.setattr(
                FileStore, method, self.wrap_store_method(getattr(FileStore, method))
            )
        self.pruned_steps, self.raced_lines = set(), set()

    def teardown(self):
        try:
            self.fault = None
            for host in HOSTS[:2]:
                self.resume(host, None)
        finally:
            self.patch.undo()
            shutil.rmtree(self.root)

    def wrap_store_method(self, method):
        def call_method(store, *arguments):
            self.apply_fault()
            if method.__name__ in ("list_sizes", "read"):
                return method(store, *arguments)
            side, name = Path(store.url).name, arguments[0]
            if name.startswith("owner."):
                self.run_ids.add(name.split(".")[1])
            if not name.endswith(".safetensors"):
                return method(store, *arguments)
            if self.saving_run_id and side != "mirror":
                key = (self.saving_run_id, int(name[17:29]))
                if method.__name__ == "write":
                    self.valid_files[arguments[1]] = key
                else:
                    self.pruned_steps.add(key)
            before = self.read_valid_files(side)
            method(store, *arguments)
            return self.check_change(side, before)

        return call_method

    def apply_fault(self):
        if self.fault is None:
            return
        index, kind = self.fault
        self.fault = (index - 1, kind) if index else None
        if index:
            return
        if kind == "crash":
            raise Crash
        if kind == "io_error":
            raise OSError("injected")
        other, saving_run_id, self.saving_run_id = self.other_host, self.saving_run_id, None
        if kind == "other_resumes":
            self.resume(other, None)
        self.save(other, 0, None)
        self.upload(other, None)
        self.saving_run_id, self.has_interleaved = saving_run_id, True

    def read_valid_files(self, side, pattern="*.safetensors"):
        contents = [path.read_bytes() for path in (self.root / side / "checkpoints").glob(pattern)]
        return {data: self.valid_files[data] for data in contents if data in self.valid_files}

    def check_change(self, side, before):
        """A valid checkpoint is deleted only by retention, and if the side has a newer one."""
        after = self.read_valid_files(side)
        for data in before.keys() - after.keys():
            run_id, step = before[data]
            if (run_id, step) in after.values():
                assert self.has_interleaved or data in self.read_valid_files(side, "*.diverged")
                continue
            assert any(other_step > step for _, other_step in after.values()), (side, step)
            if side == "mirror":
                assert (run_id, step) in self.pruned_steps or self.has_interleaved
            else:
                assert self.saving_run_id == run_id

    def read_log_lines(self, side):
        paths = (self.root / side).glob("metrics.jsonl*")
        lines = [line for path in paths for line in path.read_bytes().splitlines()]
        return {line for line in lines if line.endswith(b"}")}

    @contextmanager
    def check_operation(self, host, fault):
        """Run one operation of `host`'s process, which must lose no log line of either side."""
        other_host = "b" if host == "a" else "a"
        self.fault, self.other_host = fault, other_host
        self.has_interleaved = False
        before = {side: self.read_log_lines(side) for side in (host, "mirror")}
        try:
            yield
        except Crash:
            self.processes.pop(host, None)
        finally:
            self.fault = None
        assert before[host] <= self.read_log_lines(host)
        if self.has_interleaved:
            # A replaced owner may finish the write that it had begun. The new owner undoes that.
            self.raced_lines |= self.read_log_lines(host) - self.read_log_lines(other_host)
        else:
            assert before["mirror"] - self.raced_lines <= self.read_log_lines("mirror")

    @initialize(scores=st.lists(st.integers(0, 3), max_size=4))
    def start_runs(self, scores):
        foreign = RunDirectory(self.root / "foreign")
        self.processes["foreign"] = Process(foreign, None, "foreign", None)
        self.save("foreign", 0, None)
        del self.processes["foreign"]
        self.train("a", scores, None)

    @rule(host=hosts, fault=faults)
    def resume(self, host, fault):
        self.processes.pop(host, None)
        valid = [*self.read_valid_files(host).values(), *self.read_valid_files("mirror").values()]
        directory = RunDirectory(self.root / host)
        directory.path.mkdir(exist_ok=True)
        mirror = Mirror(str(self.root / "mirror"), directory, lambda _: None)
        with self.check_operation(host, fault):
            try:
                run_id, checkpoint = recover_run(directory, mirror, lambda _: None, lambda _: None)
                step = checkpoint.counters.step if checkpoint else None
                self.write_summary(directory, run_id, step)
                mirror.start_uploads(b"config")
            except (InputError, OSError) as error:
                is_foreign = "different runs" in str(error) and self.count_run_ids(host) > 1
                # Without a summary or a checkpoint, a directory's files may not belong to a run.
                side = "mirror" if str(error).startswith("mirror") else host
                is_unmarked = "other than" in str(error) and not self.read_valid_files(side)
                if valid and not (fault or is_foreign or is_unmarked):
                    raise
                return
            self.processes[host] = Process(directory, mirror, run_id, step)
            newest_step = max((step for _, step in valid), default=None)
            if not self.has_interleaved:
                assert step == newest_step
                assert {valid_id for valid_id, _ in valid} <= {run_id}
            elif valid:
                assert step >= newest_step

    def count_run_ids(self, host):
        """Count the ids that any file of the two sides mentions, whether or not it is valid."""
        paths = [path for side in (host, "mirror") for path in (self.root / side).rglob("*.*")]
        contents = b"".join(path.name.encode() + path.read_bytes() for path in paths)
        return sum(run_id.encode() in contents for run_id in self.run_ids)

    @staticmethod
    def write_summary(directory, run_id, step):
        directory.write_summary(
            {"format": FORMAT, "id": run_id, "steps": step or 0, "weights_sha256": None}
        )

    @rule(host=hosts, score=st.integers(0, 3), fault=faults)
    def save(self, host, score, fault):
        """Write the log, the checkpoint and the summary, in the order of `Recorder.save`."""
        if not (process := self.processes.get(host)):
            return
        step = process.step = 0 if process.step is None else process.step + 1
        self.save_count += 1
        if step:
            with (process.directory.path / "metrics.jsonl").open("a") as log:
                log.write(json.dumps({"step": step, "save": self.save_count}) + "\n")
        checkpoint = Checkpoint(
            {"agent.weight": np.full(4, self.save_count, np.float32)},
            TrainingCounters(step=step, recent_scores=[score], milestone=step == 3),
            RunIdentity(process.run_id, "config", {}),
        )
        with self.check_operation(host, fault and (fault[0] % 10, fault[1])):
            self.saving_run_id = process.run_id
            try:
                pruned = process.directory.checkpoints.save(checkpoint, keep=2)
                self.write_summary(process.directory, process.run_id, step)
            except OSError:
                raise Crash from None
            finally:
                self.saving_run_id = None
            if process.mirror:
                process.mirror.add_pruned(pruned)

    @rule(host=hosts, fault=faults)
    def upload(self, host, fault):
        if not (process := self.processes.get(host)):
            return
        with self.check_operation(host, fault):
            try:
                process.mirror.upload()
            except OSError:
                assert fault
            except MirrorConflictError, CorruptCheckpointError:
                pass
            else:
                newest = max(process.directory.path.glob("checkpoints/*.safetensors"), default=None)
                mirror_copy = newest and self.root / "mirror/checkpoints" / newest.name
                assert not mirror_copy or mirror_copy.exists() or self.has_interleaved

    @rule(host=hosts, scores=st.lists(st.integers(0, 3), min_size=1, max_size=4), fault=faults)
    def train(self, host, scores, fault):
        if host not in self.processes:
            self.resume(host, None)
        for score in scores:
            self.save(host, score, None)
        self.upload(host, fault)

    @rule(side=sides, count=st.integers(1, 6), corruption=st.sampled_from(list(CORRUPTIONS)))
    def corrupt_newest_checkpoints(self, side, count, corruption):
        for path in sorted((self.root / side).glob("checkpoints/*.safetensors"))[-count:]:
            self.apply_corruption(path, corruption)

    @rule(
        side=sides,
        pattern=st.sampled_from(["metrics.jsonl", "summary.json", "owner.*", "**/*00.safetensors"]),
        corruption=st.sampled_from(["empty", "truncate", "delete"]),
    )
    def corrupt_file(self, side, pattern, corruption):
        for path in (self.root / side).glob(pattern):
            self.apply_corruption(path, corruption)

    @staticmethod
    def apply_corruption(path, corruption):
        if change := CORRUPTIONS[corruption]:
            path.write_bytes(change(path.read_bytes()))
        else:
            path.unlink()

    @rule(side=sides)
    def lose_disk(self, side):
        self.processes.pop(side, None)
        with suppress(FileNotFoundError):
            shutil.rmtree(self.root / side)


TestStorage = StorageMachine.TestCase
TestStorage.settings = settings(
    max_examples=int(os.environ.get("FORAY_STORAGE_SEQUENCES", 100)),
    stateful_step_count=15,
    suppress_health_check=list(HealthCheck),
    report_multiple_bugs=False,
)
