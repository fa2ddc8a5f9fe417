"""Resolving an id to its backend."""

import sys
from types import SimpleNamespace

import pytest

import foray
from actors.config import EnvConfig
from actors.envs import registry
from actors.envs.registry import resolve_env_factory
from actors.envs.vector_env import EnvBackend
from cluster.training.run_spec import make_run_spec


@pytest.mark.parametrize(
    ("env", "module", "extra"),
    [("SuperMarioBros-v0", "gym_super_mario_bros", "mario"), ("Hopper-v5", "mujoco", "mujoco")],
)
def test_import_error_names_missing_extra(monkeypatch, env, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(foray.InputError, match=rf"foray-rl\[{extra}\]"):
        make_run_spec(foray.make_config(env=env))


def test_unpicklable_registration_without_module_is_rejected():
    import user_envs  # noqa: F401

    with pytest.raises(foray.InputError, match=r"cannot be pickled.*module:Id"):
        make_run_spec(foray.make_config(env="UnpicklableGlobalDraws-v0"))


@pytest.mark.parametrize(
    ("env", "env_config"),
    [
        ("PongNoFrameskip-v4", {"index_kwarg": "port"}),
        ("PongNoFrameskip-v4", {"image_layout": "flat"}),
        ("CartPole-v1", {"image_layout": "channels_last"}),
        ("CartPole-v1", {"index_kwarg": "port", "kwargs": {"port": 1}}),
    ],
)
def test_inapplicable_setting_is_rejected(env, env_config):
    with pytest.raises(foray.InputError, match=f"emulator.{next(iter(env_config))}"):
        make_run_spec(foray.make_config(env=env, emulator=env_config))


def test_backend_is_added_by_one_module_and_one_route(monkeypatch):
    def make_custom_vector_env(*arguments):
        return arguments

    backend = EnvBackend(
        make_env=pytest.fail, make_vector_env=make_custom_vector_env, defaults={"frame_skip": 7}
    )
    module = SimpleNamespace(BACKEND=backend)
    monkeypatch.setitem(sys.modules, "actors.envs.backends.custom", module)
    monkeypatch.setattr(registry, "_ROUTES", (registry._Route("custom", id_prefix="custom/"),))
    env_factory = resolve_env_factory("custom/level", EnvConfig())
    env_id, config, env_indices, thread_count = env_factory.make_vector_env(2, 3, first_index=4)
    assert (env_id, config.frame_skip) == ("custom/level", 7)
    assert (list(env_indices), thread_count) == ([4, 5], 3)
