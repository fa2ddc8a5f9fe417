"""Serialize an `ExportedPolicy` as ONNX or as a `torch.export` archive, and load the result."""

import importlib
import io
import logging
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

from curiosity.core.errors import InputError, require
from foray.evaluation.export.policy import ExportedPolicy

METADATA_KEY = "foray.json"
ONNX_OPSET = 18
# `torch.export` treats an axis of length 0 or 1 as a constant.
_TRACED_BATCH_SIZE = 2

type StepFunction = Callable[[dict[str, np.ndarray]], dict[str, np.ndarray]]


class TorchExportFormat:
    def serialize(self, policy: ExportedPolicy, metadata_json: str) -> bytes:
        file = io.BytesIO()
        with _translate_export_errors():
            program = _trace_policy(policy)
            torch.export.save(program, file, extra_files={METADATA_KEY: metadata_json})
        return file.getvalue()

    def load_step_function(self, data: bytes) -> StepFunction:
        with _translate_export_errors():
            module = torch.export.load(io.BytesIO(data)).module()

        @torch.no_grad()
        def run_step(inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
            outputs = module(**{name: torch.from_numpy(array) for name, array in inputs.items()})
            return {name: tensor.numpy() for name, tensor in outputs.items()}

        return run_step


class OnnxFormat:
    def __init__(self) -> None:
        # ONNX Runtime uploads usage events unless this is set before it initializes.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        try:
            self._runtime = importlib.import_module("onnxruntime")
            importlib.import_module("onnxscript")
        except ImportError as error:
            raise InputError(
                f"Cannot export to ONNX: {error}. Run: pip install 'foray-rl[onnx]'"
            ) from error
        # For a process that had already initialized it.
        self._runtime.disable_telemetry_events()

    def serialize(self, policy: ExportedPolicy, metadata_json: str) -> bytes:
        with _translate_export_errors():
            program = torch.onnx.export(
                _trace_policy(policy),
                input_names=list(policy.input_specs),
                output_names=list(policy.output_specs),
                opset_version=ONNX_OPSET,
                verbose=False,
            )
            assert program is not None
            shape = program.model.graph.inputs[0].shape
            assert shape is not None
            program.rename_axes({str(shape[0]): "batch"})
            program.model.metadata_props[METADATA_KEY] = metadata_json
            return program.model_proto.SerializeToString()

    def load_step_function(self, data: bytes) -> StepFunction:
        options = self._runtime.SessionOptions()
        options.intra_op_num_threads = 1
        with _translate_export_errors():
            session = self._runtime.InferenceSession(data, options, ["CPUExecutionProvider"])
        names = [output.name for output in session.get_outputs()]
        return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))


def make_file_format(path: Path) -> OnnxFormat | TorchExportFormat:
    require(path.suffix in (".onnx", ".pt2"), f"--out must end in .onnx or .pt2, got {path}.")
    return OnnxFormat() if path.suffix == ".onnx" else TorchExportFormat()


def _trace_policy(policy: ExportedPolicy) -> torch.export.ExportedProgram:
    inputs = {
        name: torch.from_numpy(spec.make_zeros(_TRACED_BATCH_SIZE))
        for name, spec in policy.input_specs.items()
    }
    shapes, batch = torch.export.ShapesCollection(), torch.export.Dim("batch")
    for tensor in inputs.values():
        shapes[tensor] = {0: batch}
    program = torch.export.export(policy, (), inputs, dynamic_shapes=shapes)
    # PyTorch generates invalid guard code from the example inputs of a `**inputs` signature.
    program.example_inputs = None
    # Stack traces contain the paths of the exporting machine.
    for module in program.graph_module.modules():
        for node in module.graph.nodes:
            node.meta.pop("stack_trace", None)
    return program


@contextmanager
def _translate_export_errors() -> Iterator[None]:
    """Raise the exporter's errors as `InputError`, and hide its warnings about its internals."""
    disabled_level = logging.root.manager.disable
    logging.disable(max(logging.WARNING, disabled_level))
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Exception as error:
        raise InputError(
            "Cannot export the policy. Its encoder must support torch.export with a variable batch "
            f"size, and the operators of the file format. {type(error).__name__}: {error}"
        ) from error
    finally:
        logging.disable(disabled_level)
