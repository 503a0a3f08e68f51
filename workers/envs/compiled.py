"""Finds the compiled version of an environment, if the kernel has one and the instance has not been modified."""

import inspect
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from gymnasium import spaces, wrappers

from triga.kernels.config import CompiledEnv
from triga.workers.envs.adapter import EnvAdapter
from triga.workers.envs.wrapper_stack.inspection import name_of, wrappers_of

_MAX_EPISODE_STEPS = 2**24  # The kernel counts an episode's steps in float32.
_ALLOWED_WRAPPERS = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)
_DYNAMICS_METHODS = ("step", "reset", "_get_obs", "_get_ob", "_terminal", "_dsdt")


class CompiledEnvChoice(NamedTuple):
    compiled_env: CompiledEnv | None
    reason: str  # A sentence that says why there is one, or why there is none.


class _ClassicTask(NamedTuple):
    source: str  # The name of its OpenCL file.
    action_space: spaces.Space[Any]
    constants: Mapping[str, Any]  # The attributes of Gymnasium's class that the kernel has built in.


_CARTPOLE = {
    "gravity": 9.8, "masspole": 0.1, "total_mass": 1.1, "length": 0.5, "polemass_length": 0.05, "masscart": 1,
    "force_mag": 10, "tau": 0.02, "x_threshold": 2.4, "theta_threshold_radians": 12 * 2 * math.pi / 360,
    "kinematics_integrator": "euler", "_sutton_barto_reward": False,
}  # fmt: skip
_PENDULUM = {"max_speed": 8, "max_torque": 2, "dt": 0.05, "g": 10, "m": 1, "l": 1}
_ACROBOT = {
    "dt": 0.2, "LINK_COM_POS_1": 0.5, "LINK_COM_POS_2": 0.5, "MAX_VEL_1": 4 * math.pi, "MAX_VEL_2": 9 * math.pi,
    "LINK_LENGTH_1": 1, "LINK_MASS_1": 1, "LINK_MASS_2": 1, "LINK_MOI": 1,
    "AVAIL_TORQUE": [-1, 0, 1], "torque_noise_max": 0, "book_or_nips": "book",
}  # fmt: skip
_TRACK = {"min_position": -1.2, "max_position": 0.6, "max_speed": 0.07, "goal_velocity": 0}
_MOUNTAIN_CAR = {**_TRACK, "goal_position": 0.5, "force": 0.001, "gravity": 0.0025}
_CONTINUOUS_CAR = {**_TRACK, "goal_position": 0.45, "power": 0.0015, "min_action": -1, "max_action": 1}
_PACKAGE = "gymnasium.envs.classic_control"
_TASKS = {
    f"{_PACKAGE}.cartpole.CartPoleEnv": _ClassicTask("cartpole", spaces.Discrete(2), _CARTPOLE),
    f"{_PACKAGE}.pendulum.PendulumEnv": _ClassicTask("pendulum", spaces.Box(-2, 2), _PENDULUM),
    f"{_PACKAGE}.acrobot.AcrobotEnv": _ClassicTask("acrobot", spaces.Discrete(3), _ACROBOT),
    f"{_PACKAGE}.mountain_car.MountainCarEnv": _ClassicTask("mountain_car", spaces.Discrete(3), _MOUNTAIN_CAR),
    f"{_PACKAGE}.continuous_mountain_car.Continuous_MountainCarEnv": _ClassicTask(
        "mountain_car", spaces.Box(-1, 1), _CONTINUOUS_CAR
    ),
}


def find_compiled_env(env: EnvAdapter) -> CompiledEnvChoice:
    unwrapped = env.gym_env.unwrapped
    task = _TASKS.get(f"{type(unwrapped).__module__}.{type(unwrapped).__name__}")
    if not task:
        tasks = "CartPole, Pendulum, Acrobot, MountainCar and MountainCarContinuous"
        return CompiledEnvChoice(None, f"Only {tasks} have a version in the kernel.")
    time_limits = []
    for wrapper in wrappers_of(env.gym_env):
        if type(wrapper) not in _ALLOWED_WRAPPERS:
            return CompiledEnvChoice(None, f"{env.id} is wrapped in {name_of(wrapper)}.")
        if isinstance(wrapper, wrappers.TimeLimit):
            time_limits.append(wrapper._max_episode_steps)
    if not time_limits or max(time_limits) > _MAX_EPISODE_STEPS:
        return CompiledEnvChoice(None, f"The kernel needs a time limit of at most {_MAX_EPISODE_STEPS:,} steps.")
    expected = {**task.constants, "render_mode": None, "action_space": task.action_space}
    changed = [name for name, value in expected.items() if getattr(unwrapped, name, None) != value]
    if env.spaces.masks:
        changed.append("action_masks")
    changed += _replaced_methods(unwrapped)
    if changed:
        return CompiledEnvChoice(None, f"{env.id} differs from Gymnasium's own in {', '.join(changed)}.")
    reason = "The kernel has a compiled version of it. Evaluation uses Gymnasium's."
    return CompiledEnvChoice(CompiledEnv(task.source, min(time_limits)), reason)


def _replaced_methods(env: Any) -> list[str]:
    """The methods whose code does not come from the file of the environment's class."""
    class_file = inspect.getfile(type(env))
    codes = {name: getattr(getattr(env, name), "__code__", None) for name in _DYNAMICS_METHODS if hasattr(env, name)}
    return [name for name, code in codes.items() if not code or code.co_filename != class_file]
