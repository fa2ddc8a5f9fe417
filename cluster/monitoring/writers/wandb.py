"""Log metrics to Weights & Biases."""

import secrets
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from cluster.config import RunConfig
from curiosity.core.atomic_write import write_atomically
from curiosity.core.errors import InputError, require

WANDB_ID_FILE = "wandb-id"


def require_wandb() -> None:
    # W&B's log directory is also named wandb, and would be found as a namespace package.
    module_spec = find_spec("wandb")
    require(module_spec and module_spec.origin, "record.wandb needs the extra foray-rl[wandb].")


class WandbWriter:
    """Uses one W&B run per run directory, across resumes."""

    def __init__(self, directory: Path, config: RunConfig) -> None:
        import wandb

        assert config.record.wandb
        id_path = directory / WANDB_ID_FILE
        if not id_path.exists():
            write_atomically(id_path, secrets.token_hex(8).encode())
        team, _, project = config.record.wandb.rpartition("/")
        try:
            self._run = wandb.init(
                entity=team or None,
                project=project,
                dir=directory,
                id=id_path.read_text(),
                name=directory.name,
                config=asdict(config),
                resume="allow",
                allow_val_change=True,
                # A sweep has several runs in one process.
                reinit="create_new",
                settings=wandb.Settings(console="off", quiet=True),
            )
        except (wandb.errors.AuthenticationError, wandb.errors.UsageError) as error:
            raise InputError(f"record.wandb: {error}") from error
        # W&B's built-in step cannot decrease, but a run's step does after a crash.
        self._run.define_metric("*", step_metric="step")

    def write_scalars(self, step: int, values: dict[str, float]) -> None:
        self._run.log({"step": step, **values})

    def write_image(self, step: int, tag: str, rgb: np.ndarray) -> None:
        import wandb

        self._run.log({"step": step, tag: wandb.Image(rgb)})

    def discard_after(self, step: int) -> None:
        """W&B keeps the values of a rewound interval."""

    def close(self, *, has_failed: bool) -> None:
        self._run.finish(exit_code=int(has_failed))
