"""`make fetch`, with real rsync and directories as nodes."""

import os
import shutil

import pytest
from hosts import write_script
from workstation import write_run

from runs import read_files, read_summary


def test_fetch_copies_the_runs_that_job_logs_name(workstation, run_ssh_command):
    data = workstation.head_root / "data"
    for name in ("single", "with, comma", "unrelated"):
        write_run(data / name)
    log = workstation.head_root / "tmp/ray/session_1/logs/job-driver-raysubmit_1.log"
    log.parent.mkdir(parents=True)
    log.write_text(
        f"Run directory: {data}/single\nRun directory: {data}/deleted\nRun directory: {data}\n"
        f"seed1: Run directory: {data}/with, comma, from step 1,024\n"
    )
    assert run_ssh_command("fetch").exit_code == 0
    copies = workstation.list_fetched(f"_absolute{data}/*")
    assert [copy.name for copy in copies] == ["single", "with, comma"]
    assert read_files(copies[0]) == read_files(data / "single")


def test_fetch_extends_a_run_in_place_and_keeps_pruned_checkpoints(workstation, run_ssh_command):
    run_directory = workstation.head_runs / "first"
    write_run(run_directory, 100, "running")
    run_ssh_command("fetch")
    shutil.rmtree(run_directory / "checkpoints")
    write_run(run_directory, 200)
    run_ssh_command("fetch")
    (copy,) = workstation.list_fetched("*")
    assert read_summary(copy)["steps"] == 200
    assert len(list(copy.glob("checkpoints/*"))) == 2


@pytest.mark.parametrize(
    "change", ["checkpoints/step-000000000100.safetensors", "metrics.jsonl", "summary.json", "run"]
)
def test_fetch_keeps_a_local_run_that_has_diverged(workstation, run_ssh_command, change):
    run_directory = workstation.head_runs / "first"
    write_run(run_directory)
    expected_files = read_files(run_directory)
    run_ssh_command("fetch")
    if change == "run":
        shutil.rmtree(run_directory)
        write_run(run_directory, 200, marker="b")
    else:
        (run_directory / change).write_text("")
    result = run_ssh_command("fetch")
    (backup,) = workstation.list_fetched(".replaced/*/first")
    assert read_files(backup) == expected_files
    assert str(backup.relative_to(workstation.home)) in result.output
    assert read_files(*workstation.list_fetched("first")) == read_files(run_directory)
    run_ssh_command("fetch")
    assert workstation.list_fetched(".replaced/*/*") == [backup]


def test_fetch_copies_a_change_that_keeps_the_size_and_the_timestamp(workstation, run_ssh_command):
    run_directory = workstation.head_runs / "first"
    for status in ("running", "stopped"):
        write_run(run_directory, status=status)
        os.utime(run_directory / "summary.json", (0, 1e9))
        run_ssh_command("fetch")
        assert read_summary(*workstation.list_fetched("first"))["status"] == status


def test_a_failed_fetch_leaves_the_local_copy_unchanged(workstation, run_ssh_command):
    write_run(workstation.head_runs / "first")
    run_ssh_command("fetch")
    (copy,) = workstation.list_fetched("first")
    expected_files = read_files(copy)
    write_run(workstation.head_runs / "first", 200)
    write_script(workstation.bin / "rsync", '/usr/bin/rsync "$@"; exit 23')
    assert run_ssh_command("fetch").exit_code == 1
    assert read_files(copy) == expected_files
