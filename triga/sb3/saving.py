"""Saves and loads models in Stable-Baselines3's format, and runs nothing from a file."""

import io
import json
import os
import re
import tempfile
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any, Self, cast

import cloudpickle
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.save_util import open_path, recursive_getattr
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.utils import get_device
from stable_baselines3.her.her_replay_buffer import HerReplayBuffer

from triga.core.errors import BadInput, shorten
from triga.interop.sb3.archive import Archive, read_archive
from triga.interop.sb3.pickles import read_large_pickle
from triga.interop.sb3.schedules import TABLES_MEMBER, tables_to_json
from triga.sb3 import schedule_tables
from triga.sb3.rebuilding import NotRebuilt, Rebuilder, replaces_code

File = str | os.PathLike[str] | io.BufferedIOBase

# Without one of these the model would act or learn differently, so `load` fails. For any other it warns.
_ESSENTIAL = (
    *("policy_class", "policy_kwargs", "observation_space", "action_space", "action_noise", "train_freq"),
    *("replay_buffer_class", "replay_buffer_kwargs", "rollout_buffer_class", "rollout_buffer_kwargs"),
)
_DERIVED = (*schedule_tables.DERIVED_SCHEDULES, "batch_norm_stats", "batch_norm_stats_target", "_last_lstm_states")
_STATE_DICT_NAME = re.compile(r"(?!.*__)\w+(\.\w+){0,8}")


class SafeSaving(BaseAlgorithm):
    """Goes before one of Stable-Baselines3's algorithms among a class's bases."""

    def save(self, path: File, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        """Writes Stable-Baselines3's zip file, with the schedules as tables and the statistics of a VecNormalize."""
        normaliser = self._vec_normalize_env
        normalises = normaliser is not None and normaliser.norm_obs
        if normalises:
            self.needs_vec_normalize = True
        elif self.env is not None:
            vars(self).pop("needs_vec_normalize", None)
        exclude, include = list(exclude or ()), list(include or ())
        left_out = {*exclude, *self._excluded_save_params()}.difference(include)
        content = io.BytesIO()  # An earlier file stays whole if the model cannot be pickled.
        super().save(content, exclude, include)
        tables = schedule_tables.tabulate_schedules({k: v for k, v in vars(self).items() if k not in left_out})
        with zipfile.ZipFile(content, "a") as archive:
            if tables:
                archive.writestr(TABLES_MEMBER, tables_to_json(tables, json.loads(archive.read("data"))))
            if normalises:
                archive.writestr("vecnormalize.pkl", cloudpickle.dumps(normaliser))
        with _opened(path, "w", "zip") as file:
            file.write(content.getbuffer())

    @classmethod
    def load(
        cls,
        path: File,
        env: GymEnv | None = None,
        device: torch.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> Self:
        """Loads a model that Triga or Stable-Baselines3 saved.

        A class of your own must be imported already, or be in `custom_objects`. That dictionary also replaces any saved
        attribute of the same name, such as a schedule that the file holds only as code.
        """
        if not isinstance(custom_objects, dict | None):
            raise ValueError(f"custom_objects must be a dictionary or None. It is {shorten(custom_objects)}.")
        with _opened(path, "r", "zip") as file:
            archive = read_archive(file, many_items=True)
            attributes = _rebuild_attributes(cls, archive, custom_objects or {}, kwargs, has_env=env is not None)
            variables = _rebuild_tensors(archive.variables)
            state_dicts = _rebuild_state_dicts(archive)
        # Stable-Baselines3 gets a file without the original's pickles, and every attribute as a custom object.
        with tempfile.TemporaryFile() as checked:
            _write_checked_file(checked, attributes, state_dicts, archive.system_info)
            del archive, state_dicts
            stream = cast(io.BufferedIOBase, checked)
            model = super().load(stream, env, device, attributes, print_system_info, force_reset, **kwargs)
        for name, tensor in variables.items():
            if tensor is None:
                continue
            if name not in model._get_torch_save_params()[1] or not isinstance(tensor, torch.Tensor):
                raise ValueError(f"The file has the variable {shorten(name)}, which is no tensor of this model.")
            recursive_getattr(model, name).data = tensor.to(model.device)
        return model

    def set_parameters(
        self, load_path_or_dict: File | dict[str, Any], exact_match: bool = True, device: torch.device | str = "auto"
    ) -> None:
        """Loads state dicts from a dictionary like that of `get_parameters`, or from a model's zip file."""
        if isinstance(load_path_or_dict, dict):
            state_dicts = load_path_or_dict
        else:
            with _opened(load_path_or_dict, "r", "zip") as file:
                state_dicts = _rebuild_state_dicts(read_archive(file, many_items=True))
        super().set_parameters(state_dicts, exact_match, get_device(device))

    def load_replay_buffer(self, path: File, truncate_last_traj: bool = True) -> None:
        """Loads the file of `save_replay_buffer`. With HER, `truncate_last_traj` ends its last episode."""
        if not isinstance(self, OffPolicyAlgorithm):
            raise AttributeError(f"{type(self).__name__} has no replay buffer.")
        with _opened(path, "r", "pkl") as file:
            buffer = _rebuild(Rebuilder(), "replay_buffer", read_large_pickle(file))
            if not isinstance(buffer, ReplayBuffer):
                raise BadInput.at("", "It does not hold a replay buffer.")
        if "handle_timeout_termination" not in vars(buffer):  # Early versions did not record timeouts.
            vars(buffer).update(handle_timeout_termination=False, timeouts=np.zeros_like(buffer.dones))
        buffer.device = self.device
        if isinstance(buffer, HerReplayBuffer):
            if self.env is None:
                raise ValueError("A HerReplayBuffer needs an environment. Pass env= when you load the model.")
            buffer.set_env(self.env)
            if truncate_last_traj:
                buffer.truncate_last_trajectory()
        cast(OffPolicyAlgorithm, self).replay_buffer = buffer

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        if schedule_tables.missing_name(self.lr_schedule):
            self._setup_lr_schedule()  # The user may have set `learning_rate` since loading.
        in_use = (value for name, value in vars(self).items() if name != "learning_rate")
        missing = sorted(filter(None, map(schedule_tables.missing_name, in_use)))
        if missing:
            raise ValueError(schedule_tables.ask_for_schedules(missing))
        return super()._setup_learn(*args, **kwargs)


@contextmanager
def _opened(path: File, mode: str, suffix: str) -> Iterator[IO[bytes]]:
    """Opens a path as Stable-Baselines3 does, and reports a bad file with a ValueError as it does."""
    is_path = isinstance(path, str | os.PathLike)
    file = open_path(os.fspath(path) if isinstance(path, os.PathLike) else path, mode, suffix=suffix)
    try:
        yield cast(IO[bytes], file)
    except BadInput as error:
        raise ValueError(f"Cannot load {path if is_path else 'the file'}. {error}") from None
    finally:
        if is_path:
            file.close()


def _rebuild(rebuilder: Rebuilder, name: str, stored: Any) -> Any:
    try:
        return rebuilder.rebuild(name, stored)
    except NotRebuilt as error:
        raise BadInput.at(name[:100], str(error)) from error


def _rebuild_attributes(
    cls: type, archive: Archive, custom_objects: dict[str, Any], overrides: dict[str, Any], has_env: bool
) -> dict[str, Any]:
    rebuilder = Rebuilder(custom_objects)
    attributes = {}
    for name, stored in archive.data.items():
        if name in custom_objects:
            attributes[name] = custom_objects[name]
        elif name in _DERIVED or (name == "env" and has_env):
            continue
        elif name == "env":  # Even an environment's id can name a module to import.
            warnings.warn("The environment in the file is not loaded. Pass env= to train the model.", stacklevel=3)
        elif replaces_code(cls, name):
            warnings.warn(f"The file's {shorten(name)} is not loaded, since it would replace a method.", stacklevel=3)
        elif name in archive.schedules or schedule_tables.is_stored_schedule(name, stored):
            attributes[name] = schedule_tables.restore_schedule(name, stored, archive.schedules.get(name))
            if name in archive.edited_schedules and schedule_tables.missing_name(attributes[name]):
                advice = schedule_tables.ask_for_schedules([name])
                warnings.warn(f"The file's {name} was edited after it was saved. {advice}", stacklevel=3)
        else:
            try:
                attributes[name] = rebuilder.rebuild(name, stored)
            except NotRebuilt as error:
                advice = f'{error} To replace all of it, pass custom_objects={{"{name[:100]}": ...}}.'
                if name in overrides:
                    attributes[name] = overrides[name]
                elif name in _ESSENTIAL:
                    raise BadInput.at(name, advice) from error
                else:
                    warnings.warn(f"The model's {shorten(name)} is not loaded. {advice}", stacklevel=3)
    _require_model(attributes)
    return attributes


def _require_model(attributes: dict[str, Any]) -> None:
    for name in ("observation_space", "action_space"):
        if not isinstance(attributes.get(name), spaces.Space):
            raise BadInput.at(name, "The file has no such space.")
    if attributes.get("policy_class") is None:
        raise BadInput.at("policy_class", "The file names no policy.")
    if not isinstance(attributes.get("policy_kwargs", {}), dict):
        raise BadInput.at("policy_kwargs", "This must be a dictionary.")


def _rebuild_tensors(stored: dict[Any, Any], name: str = "pytorch_variables") -> dict[Any, Any]:
    return cast(dict[Any, Any], _rebuild(Rebuilder(arrays_as_tensors=True), f"{name}.pth", stored))


def _rebuild_state_dicts(archive: Archive) -> dict[str, Any]:
    """Takes each out of the archive, so that its memory is freed."""
    for name in archive.params:
        if not _STATE_DICT_NAME.fullmatch(name):
            raise BadInput.at("", f"{shorten(name)} is not the name of a part of a model.")
    return {name: _rebuild_tensors(archive.params.pop(name), name) for name in list(archive.params)}


def _write_checked_file(
    file: IO[bytes], attribute_names: Iterable[str], state_dicts: dict[str, Any], system_info: str | None
) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("data", json.dumps(dict.fromkeys(attribute_names)))
        for name, state_dict in state_dicts.items():
            with archive.open(f"{name}.pth", "w", force_zip64=True) as member:
                torch.save(state_dict, member)
        if system_info is not None:
            archive.writestr("system_info.txt", system_info)
