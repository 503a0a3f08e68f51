"""Which environments have a twin inside the kernel, and whether an instance is still the one that it copies."""

import inspect
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium
from gymnasium import spaces, wrappers

from triga.kernels.config import CompiledEnv
from triga.workers.envs.adapter import EnvAdapter

_LONGEST_EPISODE = 2**24  # the kernel counts an episode's steps in float32
_HARMLESS = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)


class _Twin(NamedTuple):
    source: str
    actions: spaces.Space[Any]
    constants: Mapping[str, Any]


_HILL = {"min_position": -1.2, "max_position": 0.6, "max_speed": 0.07, "goal_velocity": 0}
_POLE = {"gravity": 9.8, "masspole": 0.1, "total_mass": 1.1, "length": 0.5, "polemass_length": 0.05, "masscart": 1}
_POLE |= {"force_mag": 10, "tau": 0.02, "x_threshold": 2.4, "theta_threshold_radians": 12 * 2 * math.pi / 360}
_LINKS = {"dt": 0.2, "LINK_COM_POS_1": 0.5, "LINK_COM_POS_2": 0.5, "MAX_VEL_1": 4 * math.pi, "MAX_VEL_2": 9 * math.pi}
_LINKS |= dict.fromkeys(("LINK_LENGTH_1", "LINK_MASS_1", "LINK_MASS_2", "LINK_MOI"), 1)
_TWINS = {
    "cartpole.CartPoleEnv": _Twin(
        "cartpole", spaces.Discrete(2), {**_POLE, "kinematics_integrator": "euler", "_sutton_barto_reward": False}
    ),
    "pendulum.PendulumEnv": _Twin(
        "pendulum", spaces.Box(-2, 2), {"max_speed": 8, "max_torque": 2, "dt": 0.05, "g": 10, "m": 1, "l": 1}
    ),
    "acrobot.AcrobotEnv": _Twin(
        "acrobot",
        spaces.Discrete(3),
        {**_LINKS, "AVAIL_TORQUE": [-1, 0, 1], "torque_noise_max": 0, "book_or_nips": "book"},
    ),
    "mountain_car.MountainCarEnv": _Twin(
        "mountain_car", spaces.Discrete(3), {**_HILL, "goal_position": 0.5, "force": 0.001, "gravity": 0.0025}
    ),
    "continuous_mountain_car.Continuous_MountainCarEnv": _Twin(
        "mountain_car",
        spaces.Box(-1, 1),
        {**_HILL, "goal_position": 0.45, "power": 0.0015, "min_action": -1, "max_action": 1},
    ),
}


def find_compiled_env(env: EnvAdapter) -> CompiledEnv | str:
    """Its twin, or why it has none."""
    inner, kind = env.gym_env.unwrapped, type(env.gym_env.unwrapped)
    twin = _TWINS.get(f"{kind.__module__}.{kind.__name__}".removeprefix("gymnasium.envs.classic_control."))
    if not (twin and kind.__module__.startswith("gymnasium.")):
        return "Only CartPole, Pendulum, Acrobot, MountainCar and MountainCarContinuous have a version in the kernel."
    limits, layer = [_LONGEST_EPISODE], env.gym_env
    while isinstance(layer, gymnasium.Wrapper):
        if type(layer) not in _HARMLESS:
            return f"{env.id} is wrapped in {type(layer).__name__}."
        limits += [layer._max_episode_steps] if isinstance(layer, wrappers.TimeLimit) else []
        layer = layer.env
    if len(limits) == 1 or max(limits) > _LONGEST_EPISODE:
        return f"The kernel needs a time limit of at most {_LONGEST_EPISODE:,} steps."
    expected = {**twin.constants, "render_mode": None, "action_space": twin.actions}
    changed = [name for name, value in expected.items() if getattr(inner, name, None) != value]
    changed += ["action_masks"] * bool(env.spaces.masks) + _replaced_code(inner)
    if changed:
        return f"{env.id} differs from Gymnasium's own in {', '.join(changed)}."
    return CompiledEnv(twin.source, min(limits))


def _replaced_code(env: Any) -> list[str]:
    home = inspect.getfile(type(env))
    names = [name for name in ("step", "reset", "_get_obs", "_get_ob", "_terminal", "_dsdt") if hasattr(env, name)]
    codes = {name: getattr(getattr(env, name), "__code__", None) for name in names}
    return [name for name, code in codes.items() if not code or code.co_filename != home]
