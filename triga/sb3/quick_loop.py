"""An off-policy model's loop for the usual case, in which a step of Stable-Baselines3's own would be mostly calls.

It has the effects of alternating `collect_rollouts` and `train`. It returns to `learn` whenever the model is due for a
check, or a callback has changed something that the loop takes as given.
"""

from itertools import compress
from operator import attrgetter
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import RolloutReturn, TrainFrequencyUnit

from triga.sb3 import shortcuts
from triga.sb3.batches import sample_replay

_STEPS_BETWEEN_CHECKS = 250
_given = attrgetter(
    *("_kernel", "env", "replay_buffer", "_logger", "action_noise"),
    *("train_freq", "gradient_steps", "batch_size", "learning_starts"),
)
_is_plain_logger = shortcuts.unchanged(Logger, "Logger.record")
_EXCLUDED_NOWHERE = Logger.to_tuple(None)


def applies_to(model: Any) -> bool:
    return bool(
        model._unchecked_uses
        and not (model._vec_normalize_env or model.use_sde)
        and model.train_freq.unit is TrainFrequencyUnit.STEP
        and model.train_freq.frequency > 0
        and model.num_timesteps >= model.learning_starts
        and model.batch_size == model._kernel.config.batch_size
        and model.replay_buffer is model._plain.replay_buffer
        and model._plain.has_plain_predict
        and model._kernel.state.needs_no_copies()
        and _is_plain_logger(model._logger)
    )


def run(model: Any, callback: BaseCallback, log_interval: int | None) -> RolloutReturn:
    """Returns after a rollout, and leaves that rollout's updates to `learn`."""
    given = kernel, env, replay_buffer, _, action_noise, train_freq, _, _, learning_starts = _given(model)
    n_envs, is_plain_env, explore, on_step = env.num_envs, env is model._plain.env, model._explore, model._on_step
    variables = {"self": model, "env": env, "callback": callback, "train_freq": train_freq, "continue_training": True}
    variables |= {"replay_buffer": replay_buffer, "action_noise": action_noise, "learning_starts": learning_starts}
    callback.update_locals(variables | {"log_interval": log_interval})
    train = _Updates(model).train
    for rollouts_left in reversed(range(max(1, _STEPS_BETWEEN_CHECKS // train_freq.frequency))):
        callback.on_rollout_start()
        episodes = 0
        for steps in range(1, train_freq.frequency + 1):
            chosen = explore(kernel, action_noise) if model._unchecked_uses and model._kernel is kernel else None
            actions, buffer_actions = chosen or model._sample_action(learning_starts, action_noise, n_envs)
            new_obs, rewards, dones, infos = shortcuts.step(env, actions) if is_plain_env else env.step(actions)
            model.num_timesteps += n_envs
            callback.update_locals(
                {
                    "actions": actions,
                    "buffer_actions": buffer_actions,
                    "new_obs": new_obs,
                    "rewards": rewards,
                    "dones": dones,
                    "infos": infos,
                    "num_collected_steps": steps,
                    "num_collected_episodes": episodes,
                }
            )
            if not callback.on_step():
                return RolloutReturn(steps * n_envs, episodes, False)
            if max(map(len, infos)) > 1 or not is_plain_env:  # A plain environment's info always has one key.
                model._update_info_buffer(infos, dones)
            flags = dones.tolist()
            has_ended = True in flags
            if has_ended:
                model._store_transition(replay_buffer, buffer_actions, new_obs, rewards, dones, infos)
            else:
                shortcuts.add_to_replay(replay_buffer, model._last_obs, new_obs, buffer_actions, rewards)
                model._last_original_obs, model._last_obs = model._last_obs, new_obs
            model._current_progress_remaining = 1 - model.num_timesteps / model._total_timesteps
            on_step()
            for index in compress(range(n_envs), flags) if has_ended else ():
                episodes += 1
                model._end_episode(index, action_noise, log_interval)
        callback.on_rollout_end()
        is_last = not rollouts_left or model.num_timesteps >= model._total_timesteps
        if is_last or not model._unchecked_uses or _given(model) != given:
            break
        train()
    model._unchecked_uses = 0
    return RolloutReturn(train_freq.frequency * n_envs, episodes, True)


class _Updates:
    """Stands for the model's `train`."""

    def __init__(self, model: Any) -> None:
        self._model, self._kernel = model, model._kernel
        self._give_settings, self._update = model._give_settings, model._update
        count = model.gradient_steps if model.gradient_steps >= 0 else model.train_freq.frequency * model.n_envs
        self._gradient_steps = range(count)
        self._learning_rate = None  # that of the last round
        self._keys = model.logged_statistics
        self._values, self._excluded = model._logger.name_to_value, model._logger.name_to_excluded

    def train(self) -> None:
        model, kernel, values, excluded = self._model, self._kernel, self._values, self._excluded
        if not self._gradient_steps:
            return
        learning_rate = model.lr_schedule(model._current_progress_remaining)
        if learning_rate != self._learning_rate:
            self._learning_rate = learning_rate
            for optimiser in kernel.optimisers:
                optimiser.param_groups[0]["lr"] = learning_rate
            kernel.state.before_updates()
        self._give_settings(kernel)
        for gradient_step in self._gradient_steps:
            sample_replay(kernel, model.replay_buffer, True, model.gamma, None)
            model._n_updates += 1
            self._update(kernel, gradient_step)
        values["train/learning_rate"], excluded["train/learning_rate"] = learning_rate, _EXCLUDED_NOWHERE
        values["train/n_updates"], excluded["train/n_updates"] = model._n_updates, ("tensorboard",)
        for name, mean in kernel.agent.take_statistics().items():
            if key := self._keys.get(name):
                values[key], excluded[key] = mean, _EXCLUDED_NOWHERE
