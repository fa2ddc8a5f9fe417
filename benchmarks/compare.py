"""Compare Foray with the bare environment and peer libraries on Breakout: `make bench`.

Each peer gets a virtual environment under .tools/peers. Throughput excludes startup and the first
update. Runs alternate and ratios are computed within a round, because a machine's speed drifts.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from bare_env import StepFunction, measure_env_throughput, measure_parallel_throughput
from measure import measure_training

import foray
from cluster.ray.local_cluster import make_local_env_vars, override_env_vars
from cluster.ray.resources import MALLOC_ENV_VARS
from cluster.training.rollout_source import LocalRolloutSource
from cluster.training.run_spec import make_run_spec
from cluster.training.threads import count_usable_cores
from cluster.training.trainer import Trainer

type Benchmark = Callable[..., float]
"""Returns steps per second."""

ROOT = Path(__file__).resolve().parents[1]
PEERS_DIRECTORY = ROOT / "benchmarks" / "peers"
SB3_EQUIVALENT_ARGV = ["ppo", "--agent.encoder", "nature", "--rollout.unroll", 128]
WITHOUT_IDLE_TIME = "Foray multistep, excluding idle time"
WITHOUT_RAY = "Foray multistep without Ray"
RATIO_BASELINES = {
    "Foray PPO": ("SB3 PPO",),
    "Foray multistep": ("SB3 PPO with ICM", "RLlib IMPALA", "Bare environment"),
    "Foray multistep-paper": ("Bare environment",),
    # 1 - ratio is the fraction of CPU time in Ray, serialization, weight broadcast and logging.
    WITHOUT_IDLE_TIME: (WITHOUT_RAY,),
}


def install_peer(peer: str) -> Path:
    """Create the peer's virtual environment, and return the path of its interpreter."""
    uv, venv = ROOT / "scripts" / "uv", ROOT / ".tools" / "peers" / peer
    requirements = PEERS_DIRECTORY / f"{peer}.txt"
    subprocess.run([uv, "venv", "-q", "--allow-existing", "-p", sys.executable, venv], check=True)
    sync_command = [uv, "pip", "sync", "-q", "--compile-bytecode", "-p", venv, requirements]
    subprocess.run(sync_command, check=True)
    return venv / "bin" / "python"


def measure_peer(python: Path, script: str, *argv: str, seconds: float, is_tuned: bool) -> float:
    """Run a peer's script. A tuned peer gets the allocator settings of Foray's Ray workers."""
    with tempfile.TemporaryDirectory(prefix="foray-", dir="/tmp") as home:
        ray_env_vars = make_local_env_vars(Path(home)) | {"HOME": home, "RAY_TMPDIR": home}
        options = [*argv, f"--cores={count_usable_cores()}", f"--seconds={seconds}"]
        result = subprocess.run(
            [python, PEERS_DIRECTORY / script, *options],
            env=os.environ | (MALLOC_ENV_VARS if is_tuned else {}) | ray_env_vars,
            capture_output=True,
            text=True,
        )
    if result.returncode:
        sys.exit(result.stderr)
    return float(result.stdout.split()[-1])


def make_local_training_step(precision: str) -> StepFunction:
    """Build a single-threaded trainer with in-process rollouts: no serialization or broadcast."""
    config = foray.make_config(steps=10**12, learner={"precision": precision, "threads": 1})
    trainer = Trainer(make_run_spec(config), "cpu", LocalRolloutSource)
    while not trainer.learner.updates:
        trainer.run_updates(1)
    return lambda: len(trainer.run_updates(config.steps).updates) * config.steps_per_update


def measure_without_ray(seconds: float, precision: str) -> float:
    # glibc reads these variables at process start, so the child processes must inherit them.
    with override_env_vars(MALLOC_ENV_VARS):
        return measure_parallel_throughput(partial(make_local_training_step, precision), seconds)


def make_benchmarks(seconds: float, precision: str) -> dict[str, Benchmark]:
    """Return the benchmarks of one round, in execution order."""
    sb3, rllib = (
        partial(measure_peer, install_peer(peer), f"{peer}.py", seconds=seconds)
        for peer in ("sb3", "rllib")
    )
    runs = []

    def measure_foray(*argv: object) -> float:
        runs.append(run := measure_training([*argv, "--learner.precision", precision], seconds))
        print(f"  startup {run.startup_seconds:.1f} s", file=sys.stderr)
        return run.steps_per_second

    def exclude_idle_time() -> float:
        """Return the last run's throughput at full CPU utilization."""
        return runs[-1].steps_per_second * count_usable_cores() / runs[-1].cores_used

    def make_peer_variants(name: str, peer: Benchmark) -> dict[str, Benchmark]:
        return {name: partial(peer, is_tuned=False), f"{name}, tuned": partial(peer, is_tuned=True)}

    return {
        **make_peer_variants("SB3 PPO", sb3),
        "Foray PPO": partial(measure_foray, *SB3_EQUIVALENT_ARGV),
        "Foray multistep-paper": partial(measure_foray, "multistep-paper"),
        "Bare environment": partial(measure_env_throughput, "BreakoutNoFrameskip-v4"),
        "Foray multistep": partial(measure_foray, "multistep"),
        WITHOUT_IDLE_TIME: exclude_idle_time,
        WITHOUT_RAY: partial(measure_without_ray, seconds, precision),
        **make_peer_variants("RLlib IMPALA", rllib),
        **make_peer_variants("SB3 PPO with ICM", partial(sb3, "--icm")),
    }


def format_row(name: str, values: list[float], spec: str) -> str:
    return f"| {name} | {median(values):{spec}} | {min(values):{spec}} to {max(values):{spec}} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=20, help="minimum duration of each run")
    parser.add_argument("--precision", default="auto", help="Foray's; the peers run in float32")
    options = parser.parse_args()
    benchmarks = make_benchmarks(options.seconds, options.precision)
    results: dict[str, list[float]] = {name: [] for name in benchmarks}
    for _ in range(options.rounds):
        for name, benchmark in benchmarks.items():
            results[name].append(benchmark())
            print(f"{name}: {results[name][-1]:,.0f} steps/s", file=sys.stderr)
    print(f"| Steps/s on {count_usable_cores()} cores | Median | Range |\n|---|---|---|")
    print(*(format_row(name, values, ",.0f") for name, values in results.items()), sep="\n")
    print("\n| Ratio | Median | Range |\n|---|---|---|")
    for subject, baselines in RATIO_BASELINES.items():
        for baseline in (name for name in results if name.removesuffix(", tuned") in baselines):
            ratios = [a / b for a, b in zip(results[subject], results[baseline], strict=True)]
            print(format_row(f"{subject} / {baseline}", ratios, ".3f"))


if __name__ == "__main__":
    main()
