"""Resolve a component's name, built in or `module:Class`, to its class.

Classes are imported on first use, so that configs can be validated without PyTorch.
"""

import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from curiosity.core.errors import InputError, format_unknown_name, require

if TYPE_CHECKING:
    from curiosity.auxiliary.base import AuxiliaryLoss
    from curiosity.models.encoders import Encoder
    from curiosity.rewards.base import IntrinsicReward

USER_CONFIG_FIELDS = frozenset({"kwargs"})
"""What a class given as `module:Class` reads from its config section."""


@contextmanager
def translate_component_errors(setting: str, name: str) -> Iterator[None]:
    """Raise `InputError` if the class `name` of `setting` cannot be imported or constructed."""
    try:
        yield
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise InputError(f"{setting}: cannot make {name}: {error}.") from error


class Registry[Component]:
    """The built-in components of one kind."""

    def __init__(self, kind: str, base_class: str) -> None:
        """`kind` names them in errors. All extend the class at `base_class`, a `module:Class`."""
        self._kind, self._base_class = kind, base_class
        self._locations: dict[str, str] = {}
        self._config_fields: dict[str, frozenset[str]] = {}

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._locations)

    def register(self, name: str, location: str, config_fields: str = "") -> None:
        """Add the class at `location`, which reads the space-separated `config_fields`."""
        if name in self._locations:
            raise ValueError(f"The {self._kind} {name!r} is already registered.")
        self._locations[name] = location
        self._config_fields[name] = frozenset(config_fields.split())

    def get_config_fields(self, name: str) -> frozenset[str]:
        return self._config_fields.get(name, USER_CONFIG_FIELDS)

    def list_field_readers(self) -> dict[str, list[str]]:
        """Return the names of the built-in components that read each config field."""
        fields = sorted(frozenset().union(*self._config_fields.values()))
        return {f: [n for n in self.names if f in self._config_fields[n]] for f in fields}

    def check_name(self, name: str, setting: str | None = None, *other_names: str) -> None:
        """Raise `InputError` unless `name` is registered, in `other_names`, or `module:Class`."""
        valid_names = (*self._locations, *other_names)
        if ":" not in name and name not in valid_names:
            raise InputError(
                f"{format_unknown_name(setting or self._kind, name, valid_names)} "
                "For your own class, write module:Class."
            )

    def resolve_class(self, name: str) -> type[Component]:
        """Import the class. Raises `InputError` unless it extends the base class."""
        self.check_name(name)
        component_class = pkgutil.resolve_name(self._locations.get(name, name))
        base_class = pkgutil.resolve_name(self._base_class)
        require(
            isinstance(component_class, type) and issubclass(component_class, base_class),
            f"{name} is not a subclass of foray.{base_class.__name__}",
        )
        return component_class


ENCODERS: Registry[Encoder] = Registry("encoder", "curiosity.models.encoders:Encoder")
ENCODERS.register("small", "curiosity.models.encoders:SmallEncoder")
ENCODERS.register("nature", "curiosity.models.encoders:NatureEncoder")
ENCODERS.register("burda", "curiosity.models.encoders:BurdaEncoder")
ENCODERS.register("icm", "curiosity.models.encoders:ICMEncoder")
ENCODERS.register("impala", "curiosity.models.encoders:ImpalaEncoder")

INTRINSIC_REWARDS: Registry[IntrinsicReward] = Registry(
    "curiosity.reward", "curiosity.rewards.base:IntrinsicReward"
)
INTRINSIC_REWARDS.register(
    "multistep",
    "curiosity.rewards.multistep:MultiStepReward",
    "weights ensemble actions distance eta features encoder encoder_kwargs width blocks beta",
)
INTRINSIC_REWARDS.register(
    "rnd", "curiosity.rewards.rnd:RNDReward", "eta encoder encoder_kwargs width"
)

# Each is named after the field of `tasks` that holds its weight. They are constructed in this
# order, so changing it changes the initial weights that a seed gives.
AUXILIARY_LOSSES: Registry[AuxiliaryLoss] = Registry(
    "auxiliary loss", "curiosity.auxiliary.base:AuxiliaryLoss"
)
AUXILIARY_LOSSES.register(
    "pixel_control",
    "curiosity.auxiliary.pixel_control:PixelControl",
    "replay_steps replay_megabytes replay_share",
)
AUXILIARY_LOSSES.register(
    "value_replay",
    "curiosity.auxiliary.value_replay:ValueReplay",
    "replay_steps replay_megabytes replay_share",
)
AUXILIARY_LOSSES.register(
    "reward_prediction",
    "curiosity.auxiliary.reward_prediction:RewardPrediction",
    "replay_steps replay_megabytes",
)
AUXILIARY_LOSSES.register(
    "prediction",
    "curiosity.auxiliary.surprise:SurprisePursuit",
    "predict decoder_width decoder_share",
)
