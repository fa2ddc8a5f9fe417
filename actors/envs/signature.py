"""The spaces and action names that an agent requires of an environment."""

from dataclasses import dataclass

import gymnasium

from curiosity.core.errors import require


@dataclass(frozen=True)
class EnvSignature:
    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    action_names: list[str] | None

    @classmethod
    def from_env(cls, env: gymnasium.Env) -> EnvSignature:
        get_meanings = getattr(env.unwrapped, "get_action_meanings", None)
        return cls(
            env.observation_space, env.action_space, list(get_meanings()) if get_meanings else None
        )

    def require_compatible(self, other: EnvSignature, env_name: str) -> None:
        """Raise `InputError` unless `other`, the signature of `env_name`, equals this one."""
        prefix = f"The agent is incompatible with {env_name}"
        for kind, expected, actual in [
            ("observations", self.observation_space, other.observation_space),
            ("actions", self.action_space, other.action_space),
        ]:
            # Dict spaces compare equal in any key order, but preprocessing depends on the order.
            require(
                str(expected) == str(actual) and expected == actual,
                f"{prefix}: its {kind} are {actual}, and the agent's are {expected}.",
            )
        # Two action sets of equal size may contain different actions.
        if self.action_names and other.action_names:
            require(
                self.action_names == other.action_names,
                f"{prefix}: its actions mean {', '.join(other.action_names)}, "
                f"and the agent's mean {', '.join(self.action_names)}.",
            )
