"""`cluster-down` for PROVIDER=compose, with a script in place of `docker`."""

import pytest
from hosts import write_script
from workstation import write_run

# ~/containers holds the state of the head, which is the only container.
_DOCKER = """
root="$NODES/head"
case "$*" in
  "info --format "*) echo "${ENGINE_ID:-first}" ;;
  "ps --all "*=foray\\ *) sed 's/^/foray-head-1 /' ~/containers ;;
  "compose ps --all "*) [ "$COMPOSE_PROJECT_NAME" != foray ] || cat ~/containers ;;
  "compose ps "*) grep running ~/containers || true ;;
  "compose up "* | "compose start head") echo running >~/containers ;;
  "compose exec "*)
    grep -q running ~/containers || exit 1
    export HOME="$root/home" RAY_TMPDIR="$root/tmp"
    cd ~/.foray/source && exec "${@:5}" ;;
  "compose cp "*) source="${3#head:}"; cp -r "${source/#\\/home\\/foray/$root/home}" "$4" ;;
  *" down"*) [ -e ~/undeletable ] || : >~/containers ;;
esac
"""


@pytest.fixture
def containers_file(workstation):
    path = workstation.home / "containers"
    path.touch()
    write_script(workstation.bin / "docker", _DOCKER)
    assert workstation.run_command("compose", "up").exit_code == 0
    path.write_text("exited\n")
    return path


def test_down_fetches_all_runs_of_a_stopped_head(workstation, containers_file):
    external_directory = workstation.head_root / "tmp/external"
    write_run(external_directory)
    write_run(workstation.head_runs / "first")
    assert workstation.run_command("compose", "down").exit_code == 0
    assert not containers_file.read_text()
    assert workstation.list_fetched("first/checkpoints/*")
    assert workstation.list_fetched(f"_absolute{external_directory}/checkpoints/*")


def test_down_fails_if_a_container_remains(workstation, containers_file):
    (workstation.home / "undeletable").touch()
    result = workstation.run_command("compose", "--discard-runs", "down")
    assert (result.exit_code, result.is_reported_down) == (1, False)
    assert "foray-head-1 (exited)" in result.output


def test_down_rejects_another_name_or_engine(workstation, containers_file, monkeypatch):
    assert "name: foray" in workstation.run_command("compose", "down", name="other").output
    monkeypatch.setenv("ENGINE_ID", "second")
    result = workstation.run_command("compose", "down")
    assert (result.exit_code, result.is_reported_down) == (2, False)
    assert "Docker engine first" in result.output
