"""Resolving components by name."""

import dataclasses
import subprocess
import sys

import pytest

from cluster.training.callbacks import CALLBACKS, Callback
from curiosity.auxiliary.base import AuxiliaryLoss
from curiosity.config import CuriosityConfig, TasksConfig
from curiosity.core.errors import InputError
from curiosity.core.registry import AUXILIARY_LOSSES, ENCODERS, INTRINSIC_REWARDS, Registry
from curiosity.models.encoders import Encoder
from curiosity.rewards.base import IntrinsicReward

from paths import CLEAN_ENV_VARS
from test_rewards import Retaining


@pytest.fixture
def registry():
    registry = Registry("mapping", "builtins:dict")
    registry.register("ordered", "collections:OrderedDict", "size order")
    registry.register("counter", "collections:Counter", "size")
    return registry


def test_duplicate_name_is_rejected_and_keeps_the_first_class(registry):
    with pytest.raises(ValueError, match="mapping 'counter' is already registered"):
        registry.register("counter", "collections:defaultdict")
    assert registry.names == ("ordered", "counter")
    assert registry.resolve_class("counter").__name__ == "Counter"


@pytest.mark.parametrize("method_name", ["check_name", "resolve_class"])
def test_unknown_name_is_rejected_with_the_nearest_name(registry, method_name):
    with pytest.raises(InputError, match=r"Unknown mapping 'countr'.*'counter'.*module:Class"):
        getattr(registry, method_name)("countr")


@pytest.mark.parametrize("name", ["collections:deque", "collections:namedtuple", "sys:modules"])
def test_object_that_is_not_a_subclass_is_rejected(registry, name):
    with pytest.raises(InputError, match=f"{name} is not a subclass"):
        registry.resolve_class(name)


def test_registered_class_is_imported_and_checked_only_when_resolved(registry):
    registry.register("missing", "missing_module:Class")
    registry.register("queue", "collections:deque")
    registry.check_name("missing")
    with pytest.raises(ImportError):
        registry.resolve_class("missing")
    with pytest.raises(InputError, match="not a subclass"):
        registry.resolve_class("queue")


def test_user_class_resolves_by_location_and_reads_only_kwargs():
    assert INTRINSIC_REWARDS.resolve_class("test_rewards:Retaining") is Retaining
    assert INTRINSIC_REWARDS.get_config_fields("test_rewards:Retaining") == {"kwargs"}


def test_config_fields_are_listed_by_component_and_by_field(registry):
    assert registry.get_config_fields("ordered") == {"size", "order"}
    assert registry.list_field_readers() == {"order": ["ordered"], "size": ["ordered", "counter"]}


@pytest.mark.parametrize(
    ("registry", "base_class"),
    [
        (ENCODERS, Encoder),
        (INTRINSIC_REWARDS, IntrinsicReward),
        (AUXILIARY_LOSSES, AuxiliaryLoss),
        (CALLBACKS, Callback),
    ],
)
def test_every_built_in_name_resolves_to_a_distinct_subclass(registry, base_class):
    classes = {registry.resolve_class(name) for name in registry.names}
    assert len(classes) == len(registry.names) > 0
    assert all(issubclass(component_class, base_class) for component_class in classes)
    with pytest.raises(InputError, match=f"not a subclass of foray.{base_class.__name__}"):
        registry.resolve_class("torch.nn:Linear")


@pytest.mark.parametrize(
    ("registry", "config_class"),
    [(INTRINSIC_REWARDS, CuriosityConfig), (AUXILIARY_LOSSES, TasksConfig)],
)
def test_registered_config_fields_exist(registry, config_class):
    field_names = {field.name for field in dataclasses.fields(config_class)}
    assert set() < registry.list_field_readers().keys() <= field_names


@pytest.mark.parametrize("name", AUXILIARY_LOSSES.names)
def test_weight_enables_its_auxiliary_loss_and_config_and_class_agree_on_replay(name):
    config = TasksConfig(**{name: 1})
    assert config.enabled_losses == [name]
    assert config.uses_replay == AUXILIARY_LOSSES.resolve_class(name).uses_replay


@pytest.mark.slow
def test_config_validation_does_not_import_pytorch():
    script = """
import sys
import foray
from foray.config.loader import PRESETS

for preset in PRESETS:
    foray.make_config(preset)
foray.make_config(curiosity={"reward": "missing_module:Reward"})
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], env=CLEAN_ENV_VARS, check=True)
