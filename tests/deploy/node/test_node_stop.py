"""deploy/node/stop, on a test host with its own PID namespace."""

import shutil

from hosts import VENV, find_program

from runs import wait_until


def test_stop_kills_the_clusters_ray_processes_and_no_others(network):
    host = network.client
    raylet = host.disk_directory / "ray/raylet"
    raylet.parent.mkdir()
    shutil.copy(find_program("sleep"), raylet)
    # The child simulates a Ray worker, whose process title has overwritten its environment.
    command = f"env -i sleep 1001 & exec {raylet} 1002"
    host.start_process("sh", "-c", command, FORAY_CLUSTER="foray")
    host.start_process(raylet, "1003")

    def list_durations():
        table = host.run_command("ps", "-C", "raylet,sleep", "-o", "args=")
        return sorted(line.split()[-1] for line in table.splitlines() if "defunct" not in line)

    wait_until(lambda: host.try_command("pgrep", "-cx", "raylet|sleep").stdout.strip() == "3")
    host.run_command("deploy/node/stop", FORAY_VENV=str(VENV), FORAY_CLUSTER="foray")
    assert list_durations() == ["1003"]
