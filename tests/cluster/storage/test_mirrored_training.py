"""Training with a mirror in a directory, in S3 (moto) and on an SFTP server on loopback."""

import errno
import getpass
import json
import os
import shutil
import socket
import subprocess
from pathlib import Path

import fsspec
import pytest
from moto.server import ThreadedMotoServer

import foray
from foray.cli.commands import run as run_command

from paths import FORMAT_1_RUN
from runs import (
    QUICK_SETTINGS,
    assert_steps_increase,
    find_free_port,
    format_flags,
    read_files,
    read_jsonl,
    read_summary,
    train_locally,
    wait_until,
)

pytestmark = pytest.mark.slow

LOCAL_BACKEND = {"cluster.backend": "local"}
FREQUENT_CHECKPOINTS = {"record.checkpoint_seconds": 1e-3, "record.keep": 2}
LAST_CHECKPOINT = "checkpoints/step-000000000512.safetensors"


@pytest.fixture
def bucket(monkeypatch, tmp_path):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": str(tmp_path / "none"),
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    store = fsspec.filesystem("s3", skip_instance_cache=True)
    store.mkdir("runs")
    # The S3 console creates such directory markers.
    for key in ("a run [1]/", "a run [1]/checkpoints/"):
        store.call_s3("put_object", Bucket="runs", Key=key)
    yield "s3://runs"
    server.stop()


@pytest.fixture
def sftp_directory(monkeypatch, tmp_path):
    key, port = tmp_path / ".ssh/id_ed25519", find_free_port()
    key.parent.mkdir()
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    (tmp_path / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {key}\nAuthorizedKeysFile {key}.pub\n"
        "StrictModes no\nPidFile none\nLogLevel ERROR\nSubsystem sftp internal-sftp\n"
    )
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(["/usr/sbin/sshd", "-D", "-e", "-f", tmp_path / "sshd_config"]) as server:
        try:
            wait_until(is_listening, 20)
            yield f"sftp://{getpass.getuser()}@127.0.0.1:{port}{tmp_path}/remote"
        finally:
            server.terminate()


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("template")
    train_locally(directory / "run", mirror=directory / "copy")
    return directory


@pytest.fixture
def mirrored_run(tmp_path, template_directory):
    """The directories of a finished run and of its mirror."""
    shutil.copytree(template_directory, tmp_path, dirs_exist_ok=True)
    for path in tmp_path.glob("*/config.yaml"):
        path.write_text(path.read_text().replace(str(template_directory), str(tmp_path)))
    return tmp_path / "run", tmp_path / "copy"


def read_results(directory):
    files = read_files(directory)
    return {name: files[name] for name in files if name.endswith((".safetensors", ".jsonl"))}


@pytest.mark.parametrize("store_fixture", ["bucket", "sftp_directory"])
def test_a_new_machine_resumes_from_a_remote_store(tmp_path, request, store_fixture):
    mirror = f"{request.getfixturevalue(store_fixture)}/a run [1]"
    settings = {"mirror": mirror, **FREQUENT_CHECKPOINTS}
    first_run = train_locally(tmp_path / "old", steps=6400, **settings)
    metrics = read_jsonl(tmp_path / "old")
    retained_names = {path.name for path in (tmp_path / "old/checkpoints").iterdir()}
    store, root = fsspec.url_to_fs(mirror, skip_instance_cache=True)
    names = {name.rpartition("/")[2] for name in store.ls(f"{root}/checkpoints", detail=False)}
    assert names - {""} == retained_names
    shutil.rmtree(tmp_path / "old")
    with pytest.raises(foray.InputError, match="seed: 0 in the saved run, 1 in the config"):
        train_locally(tmp_path / "new", seed=1, **settings)
    result = train_locally(tmp_path / "new", steps=6656, **settings)
    assert (result["steps"], result["id"]) == (6656, first_run["id"])
    assert read_jsonl(tmp_path / "new")[: len(metrics)] == metrics
    assert_steps_increase(tmp_path / "new")
    for name in ("metrics.jsonl", "summary.json"):
        assert store.cat_file(f"{root}/{name}") == (tmp_path / "new" / name).read_bytes()


@pytest.mark.parametrize("side", [0, 1], ids=["local", "mirror"])
@pytest.mark.parametrize(
    ("pattern", "corrupt"),
    [
        ("checkpoints/*", lambda path: os.truncate(path, 100)),
        (LAST_CHECKPOINT, lambda path: os.truncate(path, path.stat().st_size - 1)),
        (LAST_CHECKPOINT, lambda path: path.write_bytes(path.read_bytes()[:-1] + b"x")),
        (LAST_CHECKPOINT, Path.unlink),
        ("checkpoints/*000.safetensors", Path.unlink),
        ("checkpoints", shutil.rmtree),
        ("*.jsonl", lambda path: os.truncate(path, 0)),
        ("episodes.jsonl", lambda path: os.truncate(path, 1000)),
        ("summary.json", lambda path: os.truncate(path, 0)),
        ("config.yaml", Path.unlink),
    ],
)
def test_resume_repairs_either_copy_from_the_other(mirrored_run, side, pattern, corrupt):
    run_path, mirror_path = mirrored_run
    expected = read_results(run_path)
    for path in list(mirrored_run[side].glob(pattern)):
        corrupt(path)
    mirror = mirror_path if pattern == "config.yaml" else None
    assert foray.resume(run_path, mirror=mirror, quiet=True)["steps"] == 512
    assert read_results(run_path) == read_results(mirror_path) == expected
    assert read_summary(run_path) == read_summary(mirror_path)


def test_only_the_runs_own_files_are_copied_or_deleted(tmp_path, mirrored_run):
    run_path, mirror_path = mirrored_run
    (tmp_path / "secret").write_text("secret")
    (run_path / ".git").mkdir()
    (run_path / ".git/config").write_text("secret")
    (run_path / "link").symlink_to(tmp_path / "secret")
    for name in ("checkpoints/notes.txt", "payload.py"):
        (mirror_path / name).write_text("user data")
    foray.resume(run_path, steps=640, quiet=True)
    assert b"secret" not in read_files(mirror_path).values()
    assert (mirror_path / "checkpoints/notes.txt").read_text() == "user data"
    shutil.rmtree(run_path)
    assert train_locally(run_path, mirror=mirror_path, steps=640)["steps"] == 640
    assert b"user data" not in read_files(run_path).values()


@pytest.mark.parametrize(
    "name", ["metrics.jsonl", "episodes.jsonl.rewound", "wandb-id", LAST_CHECKPOINT]
)
def test_a_symlink_among_the_runs_files_is_rejected(tmp_path, mirrored_run, name):
    run_path, mirror_path = mirrored_run
    (tmp_path / "secret").write_text("secret")
    (run_path / name).unlink(missing_ok=True)
    (run_path / name).symlink_to(tmp_path / "secret")
    with pytest.raises(foray.InputError, match="symbolic link"):
        foray.resume(run_path, steps=640, quiet=True)
    assert (tmp_path / "secret").read_text() == "secret"
    assert b"secret" not in read_files(mirror_path).values()


def test_a_listing_error_is_not_treated_as_an_empty_mirror(tmp_path, mirrored_run, monkeypatch):
    mirror_path, scandir = mirrored_run[1], os.scandir
    expected = read_files(mirror_path)

    def fail_in_checkpoints(path):
        if str(path) == str(mirror_path / "checkpoints"):
            raise OSError(errno.EIO, "Input/output error")
        return scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", fail_in_checkpoints)
        with pytest.raises(foray.InputError, match="Input/output error"):
            train_locally(tmp_path / "new", mirror=mirror_path, steps=128)
    assert read_files(mirror_path) == expected


def test_another_run_with_the_same_settings_cannot_use_the_mirror(tmp_path, mirrored_run):
    mirror_path = mirrored_run[1]
    expected = read_files(mirror_path)
    train_locally(tmp_path / "other", steps=640)
    with pytest.raises(foray.InputError, match="contain different runs"):
        train_locally(tmp_path / "other", steps=640, mirror=mirror_path)
    assert read_files(mirror_path) == expected


def test_a_live_run_stops_uploading_when_another_process_acquires_the_mirror(tmp_path, spawn):
    mirror_path, settings = tmp_path / "copy", QUICK_SETTINGS | LOCAL_BACKEND | FREQUENT_CHECKPOINTS
    first_run = spawn(
        "train", "ppo", *format_flags(settings), "--steps=1e9", "--out=run", "--mirror=copy"
    )
    wait_until(lambda: read_summary(mirror_path)["steps"])
    steps = read_summary(tmp_path / "run")["steps"] + 128
    second_run = train_locally(
        tmp_path / "second", mirror=mirror_path, steps=steps, **FREQUENT_CHECKPOINTS
    )
    wait_until(lambda: read_summary(tmp_path / "run")["steps"] > second_run["steps"] + 5000)
    first_run.terminate()
    assert "another process has acquired the mirror" in first_run.communicate()[0]
    assert first_run.returncode == 1
    assert read_results(tmp_path / "second").items() <= read_results(mirror_path).items()


def test_an_invalid_mirror_location_is_rejected_before_any_write(tmp_path):
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis/chapter.tex").write_text("user data")
    for mirror, message in [
        (tmp_path / "thesis", "other than a Foray run"),
        (tmp_path / "thesis/chapter.tex", "not a directory"),
        (tmp_path / "run/copy", "its subdirectory"),
        ("s4://bucket", "not known"),
    ]:
        with pytest.raises(foray.InputError, match=message):
            train_locally(tmp_path / "run", mirror=mirror)
    assert read_files(tmp_path) == {"thesis/chapter.tex": b"user data"}


def test_a_sweep_retries_a_failed_last_upload(tmp_path, monkeypatch, capsys):
    settings = QUICK_SETTINGS | LOCAL_BACKEND | {"steps": 512, "mirror": str(tmp_path / "copy")}
    (tmp_path / "grid.yaml").write_text(json.dumps(settings | {"variants": {"a": {}}}))
    command = ["sweep", str(tmp_path / "grid.yaml"), "--out", str(tmp_path / "out")]
    monkeypatch.setattr("foray.report.write_report", lambda *_: None)
    replace = Path.replace

    def fail_last_checkpoint(path, target):
        if target == tmp_path / "copy/a" / LAST_CHECKPOINT:
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", fail_last_checkpoint)
        assert run_command(command) == run_command(command) == 1
    assert "is out of date" in capsys.readouterr().out
    assert run_command(command) == 0
    assert read_results(tmp_path / "copy/a") == read_results(tmp_path / "out/a")


def test_the_saved_mirror_is_kept_until_resume_changes_or_drops_it(tmp_path, monkeypatch, capsys):
    run_path = tmp_path / "run"
    monkeypatch.chdir(tmp_path)
    train_locally(run_path, mirror="copy")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    train_locally(run_path, steps=640)
    assert run_command(["resume", str(run_path), "--steps=768"]) == 0
    assert f"Mirror: {tmp_path / 'copy'}\n" in capsys.readouterr().out
    assert run_command(["resume", str(run_path), "--steps=896", "--mirror=second"]) == 0
    assert run_command(["resume", str(run_path), "--steps=1024", "--mirror=null"]) == 0
    assert run_command(["resume", str(run_path), "--steps=1152"]) == 0
    assert [read_summary(tmp_path / name)["steps"] for name in ("copy", "elsewhere/second")] == [
        768,
        896,
    ]


def test_a_runs_config_starts_a_new_run_without_its_mirror(tmp_path, mirrored_run):
    run_path, mirror_path = mirrored_run
    expected = read_files(mirror_path)
    config = foray.make_config(file=run_path / "config.yaml", out=tmp_path / "new")
    assert foray.train(config, quiet=True)["id"] != read_summary(run_path)["id"]
    assert read_files(mirror_path) == expected


def test_a_released_run_and_its_mirror_resume(tmp_path, monkeypatch):
    """Release 0.1.0 copied the directory as it was, and saved a relative mirror as typed."""
    for name in ("run", "copy"):
        shutil.copytree(FORMAT_1_RUN, tmp_path / name)
        config = tmp_path / name / "config.yaml"
        config.write_text(config.read_text().replace("mirror: null", "mirror: copy"))
    monkeypatch.chdir(tmp_path / "run")
    with pytest.raises(foray.InputError, match="relative path copy"):
        foray.resume(".", backend="local")
    monkeypatch.chdir(tmp_path)
    shutil.rmtree("run/checkpoints")
    assert foray.resume("run", steps=384, backend="local", quiet=True)["steps"] == 384
    assert len(read_results(tmp_path / "copy")) == 4
    assert read_results(tmp_path / "copy") == read_results(tmp_path / "run")


@pytest.mark.parametrize(
    "url", ["s3://KEY:abc/def@bucket", "s3://abc@bucket", "sftp://me:a#bc@host/x", "gs://b?t=abc"]
)
def test_credentials_in_the_url_are_rejected_and_not_printed(url):
    with pytest.raises(foray.InputError, match="cannot hold a password") as error:
        foray.make_config(mirror=url)
    assert "bc" not in str(error.value)
