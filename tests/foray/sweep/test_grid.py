"""Expansion of a sweep file into named run configs."""

from foray.sweep.grid import expand_grid


def test_every_variant_runs_at_every_grid_point_in_seed_order(tmp_path):
    text = b"steps: 1e3\ngrid: {seed: [0, 1]}\nvariants: {a: {preset: ppo}, b: }\nmirror: s3://b/x/"
    runs = expand_grid(text, "file", tmp_path)
    assert list(runs) == ["a,seed=0", "b,seed=0", "a,seed=1", "b,seed=1"]
    assert [config.preset for config in runs.values()] == ["ppo", "multistep"] * 2
    assert (runs["b,seed=1"].steps, runs["b,seed=1"].mirror) == (1000, "s3://b/x/b,seed=1")


def test_run_name_cannot_escape_the_output_directory(tmp_path):
    runs = expand_grid(b"variants: {../up: , .._up: }", "file", tmp_path)
    assert len(runs) == 2
    assert not any("/" in name or name.startswith(".") for name in runs)
