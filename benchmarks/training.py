"""Compare one `foray train` with the bare environment, which is measured before and after it.

python benchmarks/training.py --steps 1e6 --out runs/breakout

Other arguments are passed to `foray train`. With --seconds N, the run is stopped N seconds after
its first update. Memory is summed over the run's processes, at each quarter of the run.
"""

import argparse
from pathlib import Path

from bare_env import measure_env_throughput
from measure import measure_training

import foray


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--out", type=Path)
    parser.add_argument("--seconds", type=float, default=float("inf"))
    parser.add_argument("--env")
    parser.add_argument("--no-bare", action="store_true", help="skip the bare environment")
    options, argv = parser.parse_known_args()
    preset = argv[0] if argv and not argv[0].startswith("-") else None
    env_id = options.env or foray.make_config(preset).env
    bare_before = None if options.no_bare else measure_env_throughput(env_id)
    run = measure_training([*argv, "--env", env_id], options.seconds, options.out)
    summary, memory = run.summary, run.memory_megabytes
    quarters = [memory[(len(memory) - 1) * quarter // 4] for quarter in range(1, 5) if memory]
    print(f"training          {run.steps_per_second:,.0f} steps/s")
    print(f"transfer          {summary['wire_bytes_per_step']:,.0f} bytes/step")
    print(f"bottleneck        {summary['bottleneck']}")
    print(f"learner           {run.learner_cores_used:.2f} cores")
    print(f"score             {summary['score']} at step {summary['steps']:,}")
    print(f"startup           {run.startup_seconds:.1f} s")
    print(f"memory            {', '.join(f'{megabytes:,.0f}' for megabytes in quarters)} MB")
    if bare_before is not None:
        bare_after = measure_env_throughput(env_id)
        print(f"bare environment  {bare_before:,.0f} and {bare_after:,.0f} steps/s")
        print(f"fraction of bare  {2 * run.steps_per_second / (bare_before + bare_after):.1%}")


if __name__ == "__main__":
    main()
