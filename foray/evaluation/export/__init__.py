"""`foray export`: write a trained policy as a file that runs without Foray."""

import json
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from curiosity.core.atomic_write import write_atomically
from curiosity.core.errors import InputError, require
from foray.evaluation.export.formats import make_file_format
from foray.evaluation.export.policy import ExportedPolicy
from foray.evaluation.export.verification import verify_export
from foray.evaluation.saved_run import SavedRun

__all__ = ["export", "format_export"]


def export(
    directory: str | Path, out: str | Path, *, checkpoint: int | str | None = None
) -> dict[str, Any]:
    """Write a run's policy as an ONNX model or a `torch.export` program, in float32.

    Args:
        directory: The run directory.
        out: A path that ends in .onnx or .pt2. An existing file is replaced atomically.
        checkpoint: A checkpoint's step, "best", or None for the latest.

    Returns:
        The metadata stored in the file, which describes every input and output.

    Raises:
        InputError: An argument is invalid, the `onnx` extra is missing, or the policy cannot be
            traced.
        RunError: The exported policy differs from the agent. Nothing is written then.
    """
    path = Path(out).expanduser()
    file_format = make_file_format(path)
    require(not path.is_dir(), f"Cannot write {path}: it is a directory.")
    run = SavedRun.read(directory, checkpoint, None)
    policy = ExportedPolicy(run)
    metadata_json = json.dumps(_make_metadata(run, policy), default=str)
    data = file_format.serialize(policy, metadata_json)
    verify_export(run, policy, file_format.load_step_function(data))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, data)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
    return json.loads(metadata_json)


def _make_metadata(run: SavedRun, policy: ExportedPolicy) -> dict[str, Any]:
    return {
        "foray_version": version("foray-rl"),
        "env": run.env_factory.id,
        "emulator": asdict(run.env_factory.config),
        "observation_space": str(run.signature.observation_space),
        "action_space": str(run.signature.action_space),
        "action_names": run.signature.action_names,
        "choices": run.agent.spec.actions.choices,
        "step": run.checkpoint.counters.step,
        "weights_sha256": run.checkpoint.weights_sha256,
        "observations": policy.observation_reader.describe_sources(),
        "state": list(policy.state_specs),
        "inputs": {name: asdict(spec) for name, spec in policy.input_specs.items()},
        "outputs": {name: asdict(spec) for name, spec in policy.output_specs.items()},
    }


def format_export(metadata: dict[str, Any]) -> str:
    """Format the result of `export`, with one line per input and output."""
    lines = [f"{metadata['env']}, checkpoint at step {metadata['step']:,}"]
    for section in ("inputs", "outputs"):
        lines.append(f"{section.capitalize()}:")
        for name, spec in metadata[section].items():
            shape = ", ".join(map(str, ["batch", *spec["shape"]]))
            lines.append(f"  {name}: {spec['dtype']} [{shape}]. {spec['description']}")
    return "\n".join(lines)
