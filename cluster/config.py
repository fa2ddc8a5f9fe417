"""The config of a run, and the checks that span its sections."""

import math
import re
from dataclasses import InitVar, dataclass, replace
from typing import Literal

from actors.config import EnvConfig, RolloutConfig
from curiosity.config import AgentConfig, ComponentConfig, CuriosityConfig, TasksConfig
from curiosity.core.config_field import config_field
from curiosity.core.errors import require
from curiosity.data.specs import EnvSpec
from learner.config import LearnerConfig

DEFAULT_GROUP_SIZE = 16
# Leaves capacity in a message for float images, and for a final observation at every step.
MAX_ROLLOUT_VALUES = 250_000_000
MAX_BATCH_BYTES = 64 * 10**9
MAX_FORWARD_MODEL_PARAMETERS = 2 * 10**9
# A password may contain any character. Only protocols such as SFTP have a user name to give.
_CREDENTIALS = re.compile(r"://.*:.*@|(s3a?|gc?s|https?)://[^/]*@|\?", re.DOTALL | re.IGNORECASE)


def choose_group_size(num_envs: int) -> int:
    max_size = min(DEFAULT_GROUP_SIZE, max(1, num_envs // 2))
    return max(size for size in range(1, max_size + 1) if num_envs % size == 0)


@dataclass(frozen=True, kw_only=True)
class RecordConfig:
    """Logging and checkpoints."""

    log_steps: int = config_field(10_000, "Steps between lines of metrics.jsonl.", ge=1)
    checkpoint_seconds: float = config_field(120.0, "Seconds between checkpoints.", gt=0)
    picture_steps: int = config_field(
        100_000, "Steps between logged images of predicted frames.", ge=1
    )
    keep: int = config_field(3, "Newest checkpoints to keep, besides the best.", ge=2)
    milestone_steps: int | None = config_field(None, "Steps between permanent checkpoints.", ge=1)
    wandb: str | None = config_field(None, "A Weights & Biases PROJECT or TEAM/PROJECT to log to.")


@dataclass(frozen=True, kw_only=True)
class ClusterConfig:
    """Placement and timeouts."""

    backend: Literal["ray", "local"] = config_field(
        "ray", "Ray actors, or `local`: one thread of this process, for debugging and notebooks."
    )
    dashboard: bool = config_field(True, "Serve the dashboard of the run's local Ray cluster.")
    gpu_share: float | None = config_field(
        None, "The learner's fraction of a GPU. Null: 1, or divided in a sweep.", ge=1e-4, le=1
    )
    actor_timeout: float = config_field(
        300.0, "Seconds after which one call of an environment counts as hung.", gt=0
    )
    placement_timeout: float = config_field(
        900.0, "Seconds to wait for resources for the learner and the first actor.", gt=0
    )


RAY_ONLY_DEFAULTS = {
    "actors": None,
    "cluster.gpu_share": ClusterConfig.gpu_share,
    "cluster.actor_timeout": ClusterConfig.actor_timeout,
    "cluster.placement_timeout": ClusterConfig.placement_timeout,
}
"""The settings that the local backend cannot apply, and their defaults."""


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """Everything that defines a run."""

    preset: str | None = config_field(None, "The preset that the settings started from.")
    env: str = config_field("BreakoutNoFrameskip-v4", "A Gymnasium id, module:Id or dmlab/LEVEL.")
    steps: int = config_field(
        10_000_000, "Agent steps, rounded up to a whole update.", ge=1, le=10**15
    )
    seed: int = config_field(0, "Seed of all randomness.", ge=0, lt=2**63)
    envs: int = config_field(32, "Total number of environments.", ge=1, le=65_536)
    actors: int | None = config_field(None, "Actor processes. Null: from the core count.", ge=1)
    out: str | None = config_field(None, "The run directory. Null: a directory under runs/.")
    init_from: str | None = config_field(
        None, "A run directory whose weights this run starts from."
    )
    mirror: str | None = config_field(
        None, "An fsspec URL, such as s3://BUCKET/RUN, that keeps a copy of the run."
    )
    target_score: float | None = config_field(
        None, "Stop when the mean return of the last 100 episodes reaches this. Null: never."
    )
    callbacks: tuple[ComponentConfig, ...] = config_field(
        (), "Your own callbacks, each module:Class or {name, kwargs}.", max_length=64
    )
    emulator: EnvConfig = config_field(EnvConfig, "")
    rollout: RolloutConfig = config_field(RolloutConfig, "")
    agent: AgentConfig = config_field(AgentConfig, "")
    curiosity: CuriosityConfig = config_field(CuriosityConfig, "")
    tasks: TasksConfig = config_field(TasksConfig, "")
    learner: LearnerConfig = config_field(LearnerConfig, "")
    record: RecordConfig = config_field(RecordConfig, "")
    cluster: ClusterConfig = config_field(ClusterConfig, "")
    explicit: InitVar[frozenset[str]] = frozenset()
    """Not a field, so it is neither saved nor compared, but `replace` keeps it."""

    def __post_init__(self, explicit: frozenset[str]) -> None:
        object.__setattr__(self, "explicit", explicit)
        require(
            not _CREDENTIALS.search(self.mirror or ""),
            "mirror is saved in config.yaml, so its URL cannot hold a password or a query. "
            "Give credentials in the store's usual way.",
        )
        self._check_groups()
        self._check_components()
        self._check_tasks()
        self._check_backend()

    @property
    def explicit_names(self) -> frozenset[str]:
        """The dotted names of the settings that the user gave."""
        return vars(self)["explicit"]

    @property
    def group_size(self) -> int:
        return self.rollout.group_size or choose_group_size(self.envs)

    @property
    def group_count(self) -> int:
        return self.envs // self.group_size

    @property
    def groups_per_update(self) -> int:
        return self.rollout.groups_per_update or self.group_count

    @property
    def steps_per_update(self) -> int:
        return self.groups_per_update * self.group_size * self.rollout.unroll

    @property
    def update_count(self) -> int:
        return -(-self.steps // self.steps_per_update)

    @property
    def lookahead(self) -> int:
        return self.curiosity.horizon - 1 if self.learner.intrinsic_weight else 0

    @property
    def explorer_count(self) -> int:
        """The number of environments in each group that act on the surprise Q-values."""
        return round(self.tasks.explorers * self.group_size)

    @property
    def user_network_classes(self) -> list[str]:
        """The `module:Class` of each user-defined network that the learner constructs."""
        curiosity = self.curiosity
        names = [self.agent.encoder, *(loss.name for loss in self.tasks.losses)]
        if self.learner.intrinsic_weight:
            names += [curiosity.reward, curiosity.encoder]
        return [name for name in names if ":" in name]

    def resolve_schedule_steps(self) -> RunConfig:
        """Return a copy with an explicit end of the schedule, which a later `steps` cannot move."""
        if self.learner.schedule_steps or not self.learner.final_values:
            return self
        return replace(self, learner=replace(self.learner, schedule_steps=self.steps))

    def resolve_batch_settings(self) -> RunConfig:
        """Return a copy with explicit group settings, as config.yaml stores it."""
        size, per_update = self.group_size, self.groups_per_update
        rollout = replace(self.rollout, group_size=size, groups_per_update=per_update)
        return replace(self, rollout=rollout)

    def _check_groups(self) -> None:
        group_count, size, per_update = self.group_count, self.group_size, self.groups_per_update
        require(
            self.envs % size == 0,
            f"envs ({self.envs}) must be a multiple of rollout.group_size ({size}).",
        )
        groups_text = f"{group_count} groups (envs={self.envs}, rollout.group_size={size})"
        require(
            per_update <= group_count,
            f"rollout.groups_per_update is {per_update}, but there are {groups_text}. "
            "Lower it, or raise envs.",
        )
        require(
            group_count <= (self.rollout.lag + 1) * per_update,
            f"rollout.lag={self.rollout.lag} is too small for {groups_text} with "
            f"rollout.groups_per_update={per_update}. "
            f"Set rollout.lag >= {math.ceil(group_count / per_update) - 1} or "
            f"rollout.groups_per_update >= {math.ceil(group_count / (self.rollout.lag + 1))}.",
        )
        require(
            self.rollout.order == "ordered" or per_update < group_count,
            f"rollout.order `arrival` selects among groups, but an update uses all {group_count}. "
            "Set rollout.groups_per_update to half of them or fewer.",
        )
        require(
            (self.actors or 1) <= group_count,
            f"Each of the {self.actors} actors needs a group, but there are {groups_text}. "
            "Lower actors or rollout.group_size, or raise envs.",
        )

    def _check_backend(self) -> None:
        if self.cluster.backend == "ray":
            return
        values = {"actors": None if self.actors == 1 else self.actors}
        values |= {f"cluster.{name}": value for name, value in vars(self.cluster).items()}
        for name, default in RAY_ONLY_DEFAULTS.items():
            require(
                values[name] == default,
                f"{name}={values[name]} applies only to Ray actors, and cluster.backend is local. "
                "Remove one of the two settings.",
            )

    def _check_components(self) -> None:
        agent, curiosity, learner = self.agent, self.curiosity, self.learner
        has_forward_model = learner.intrinsic_weight and "features" in curiosity.reward_fields
        require(
            agent.encoder != "features" or (has_forward_model and curiosity.features != "pixels"),
            "agent.encoder `features` reads the multistep reward's features, so it needs that "
            "reward, learner.intrinsic_weight above 0, and curiosity.features other than pixels.",
        )
        parameter_count = len(curiosity.members) * 2 * curiosity.blocks * curiosity.width**2
        require(
            not has_forward_model or parameter_count <= MAX_FORWARD_MODEL_PARAMETERS,
            f"The forward models would have {parameter_count:,} parameters; the limit is "
            f"{MAX_FORWARD_MODEL_PARAMETERS:,}. Lower curiosity.width or curiosity.blocks.",
        )
        is_stateless = not (agent.lstm or agent.sees_action or agent.sees_reward)
        require(
            not has_forward_model
            or curiosity.actions == "taken"
            or (agent.encoder == "features" and is_stateless),
            "curiosity.actions `imagined` samples the policy at predicted features. "
            "Set agent.encoder to `features`, with no agent.lstm, sees_action or sees_reward; "
            "or set curiosity.actions to `taken`.",
        )
        require(
            learner.extrinsic_weight or not agent.sees_reward,
            "With learner.extrinsic_weight=0 the extrinsic reward must not reach the agent. "
            "Set agent.sees_reward to false.",
        )

    def _check_tasks(self) -> None:
        tasks = self.tasks
        require(
            self.learner.extrinsic_weight or not (tasks.reward_prediction or tasks.value_replay),
            "With learner.extrinsic_weight=0 the extrinsic reward must not reach the agent. "
            "Set tasks.reward_prediction and tasks.value_replay to 0.",
        )
        require(
            not (tasks.uses_replay and self.agent.encoder == "features"),
            "UNREAL's losses train the policy's encoder, so agent.encoder cannot be `features`.",
        )
        require(
            not tasks.reward_prediction or self.rollout.unroll >= 3,
            "tasks.reward_prediction reads three steps, so rollout.unroll must be at least 3.",
        )
        require(
            not tasks.uses_replay or tasks.replay_steps >= self.rollout.unroll,
            f"tasks.replay_steps must be at least rollout.unroll={self.rollout.unroll}.",
        )
        require(
            not tasks.explorers or 0 < self.explorer_count < self.group_size,
            f"tasks.explorers={tasks.explorers} selects {self.explorer_count} of a group's "
            f"{self.group_size} environments. It must select at least one, and not all.",
        )

    def check_new_run(self) -> None:
        """Run the checks that do not apply to a saved run, which an earlier release accepted."""
        curiosity, unroll = self.curiosity, self.rollout.unroll
        depth = max(i for m in curiosity.members for i, w in enumerate(m.weights, 1) if w)
        require(
            depth <= unroll or not self.lookahead,
            f"curiosity.{'ensemble' if curiosity.ensemble else 'weights'} rewards predictions "
            f"{depth} steps ahead, but the forward model trains only within a rollout, and "
            f"rollout.unroll={unroll}. Set rollout.unroll >= {depth}, or use fewer weights.",
        )

    def check_env_spec(self, spec: EnvSpec) -> None:
        """Run the checks that depend on the environment."""
        tasks = self.tasks
        predicts_pixels = tasks.prediction and tasks.predict == "pixels"
        require(
            spec.image or not (tasks.pixel_control or tasks.reward_prediction or predicts_pixels),
            f"{self.env} has no images. Set tasks.pixel_control and tasks.reward_prediction to 0, "
            "and tasks.predict to `features`.",
        )
        require(
            len(spec.actions.choices) == 1 or not (tasks.pixel_control or tasks.surprise),
            f"Q-values need Discrete actions, which {self.env} does not have. "
            "Set tasks.pixel_control and tasks.surprise to 0.",
        )
        require(
            spec.image or not self.learner.intrinsic_weight or self.curiosity.features != "pixels",
            f"curiosity.features `pixels` needs images, and {self.env} has none. Use `random`.",
        )
        frame_count = self.rollout.unroll + self.lookahead + spec.stack
        value_count = (math.prod(spec.image or (0,)) + spec.vector) * self.group_size * frame_count
        require(
            value_count <= MAX_ROLLOUT_VALUES,
            f"One group's rollout would hold {value_count:,} observation values; the limit is "
            f"{MAX_ROLLOUT_VALUES:,}. Lower rollout.group_size or rollout.unroll.",
        )
        batch_bytes = (
            (math.prod(spec.image or (0,)) + 4 * spec.vector + 32) * self.envs * frame_count
        )
        require(
            batch_bytes <= MAX_BATCH_BYTES,
            f"One rollout of all {self.envs:,} environments would take {batch_bytes / 1e9:,.0f} "
            f"GB; the limit is {MAX_BATCH_BYTES / 1e9:.0f} GB. Lower envs or rollout.unroll.",
        )
