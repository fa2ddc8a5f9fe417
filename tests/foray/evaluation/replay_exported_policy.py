"""Run exported policies on recorded observations, in a process that cannot import Foray.

Usage: python replay_exported_policy.py FILE...  Reads FILE.inputs and writes FILE.outputs.
"""

import json
import os
import pickle
import re
import sys
from pathlib import Path

import cv2
import numpy as np


def load_onnx(path):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    metadata = json.loads(session.get_modelmeta().custom_metadata_map["foray.json"])
    names = list(metadata["outputs"])
    return metadata, lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))


def load_pt2(path):
    import torch

    files = {"foray.json": ""}
    module = torch.export.load(path, extra_files=files).module()

    def run_step(inputs):
        outputs = module(**{name: torch.tensor(array) for name, array in inputs.items()})
        return {name: tensor.detach().numpy() for name, tensor in outputs.items()}

    return json.loads(files["foray.json"]), run_step


def read_observation(observation, source):
    for key in source["path"]:
        observation = observation[key]
    variables = {"x": observation, "np": np, "cv2": cv2, "re": re}
    exec("\n".join(source["conversion"]), variables)
    return variables["x"]


def replay_policy(path):
    """Step one batch row per recorded trajectory, using only the file's metadata."""
    metadata, run_step = (load_onnx if path.endswith(".onnx") else load_pt2)(path)
    trajectories = pickle.loads(Path(f"{path}.inputs").read_bytes())
    specs, results = metadata["inputs"], []
    # A reset must ignore the state, whatever its values.
    state = {
        name: np.ones((len(trajectories), *specs[name]["shape"]), specs[name]["dtype"])
        for name in metadata["state"]
    }
    for records in zip(*trajectories, strict=True):
        values = {name: [record[name] for record in records] for name in records[0]}
        for name, source in metadata["observations"].items():
            values[name] = [read_observation(record["observation"], source) for record in records]
        inputs = {
            name: np.array(values[name], specs[name]["dtype"]) for name in specs.keys() - state
        }
        outputs = run_step(inputs | state)
        for name, spec in metadata["outputs"].items():
            assert outputs[name].shape == (len(records), *spec["shape"]), name
            assert outputs[name].dtype == spec["dtype"], name
        state = {name: outputs.pop(f"next_{name}") for name in state}
        results.append(outputs)
    Path(f"{path}.outputs").write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    sys.modules.update(dict.fromkeys(["foray", "cluster", "actors", "learner", "curiosity"]))
    for argument in sys.argv[1:]:
        replay_policy(argument)
