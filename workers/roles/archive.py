"""What one run saves in its folder, and how it finds its way back."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, Protocol, cast

import numpy as np
import psutil

from triga.kernels import networks, normaliser
from triga.kernels.config import Config, OffPolicyConfig, OnPolicyConfig
from triga.kernels.interfaces import EPISODES, Player, State
from triga.kernels.replay import holds_replay
from triga.workers import checkpoints
from triga.workers.algorithms import require_kin
from triga.workers.amounts import size_text
from triga.workers.checkpoints import Snapshot
from triga.workers.envs import descriptions
from triga.workers.envs.adapter import Environment
from triga.workers.problems import BadInput, Diverged
from triga.workers.protocol import Event, Log, Saved
from triga.workers.roles.progress import Progress
from triga.workers.spec import Spec

SMALL_REPLAY_BYTES = 16 * 2**20  # a larger one is saved only on a stop
_COPY_MARGIN = 1.25


class Keepable(Protocol):
    """What a run logs and saves of its agent."""

    @property
    def updates(self) -> int: ...

    def take_statistics(self) -> dict[str, float]: ...

    def state(self) -> State: ...

    def load_state(self, state: State) -> None: ...

    def replay_state(self) -> State: ...

    def load_replay_state(self, state: State) -> None: ...


class Archive:
    def __init__(
        self,
        folder: Path,
        spec: Spec,
        env: Environment,
        config: Config,
        agent: Keepable,
        in_kernel: bool,
        emit: Callable[[Event], None],
    ) -> None:
        self._folder = folder
        self._spec = spec
        self._config = config
        self._agent = agent
        self._player = cast(Player, agent) if in_kernel else None
        self.restored_episodes = False
        self._emit = emit
        self._best: Snapshot | None = None
        self._identity = {
            "env": spec.env,
            "algorithm": spec.algorithm,
            "seed": config.seed,
            "activation_fn": spec.hyperparameters.get("activation_fn"),
            "n_envs": config.envs,
            "rollout": config.capacity if isinstance(config, OnPolicyConfig) else None,
            "action_masks": config.masked,
            "action_space": descriptions.to_json(env.gymnasium.action_space),
        }
        self._facts = {
            **self._identity,
            "spec": spec.model_dump(),
            "spaces": env.spaces.model_dump(),
            "observation_space": descriptions.to_json(env.gymnasium.observation_space),
        }

    def restore(self) -> Progress | None:
        """Load the newest checkpoint that is whole. None if the folder has none at all."""
        paths = checkpoints.checkpoints_in(self._folder)
        for path in paths:
            try:
                return self._resume_from(checkpoints.load(path))
            except checkpoints.Damaged as damage:
                self._emit(Log(line=f"{damage} Trying the one before.", warning=True))
        if paths:
            raise BadInput.at("--resume", f"Every checkpoint in {self._folder} is damaged.")
        return None

    def start_from(self, path: Path) -> None:
        """Take another run's weights and normaliser. The optimisers and the replay start afresh."""
        try:
            arrays, facts = checkpoints.load(path := checkpoints.find_weights(path, "init_from", self._config.seed))
        except checkpoints.Damaged as damage:
            raise BadInput.at("init_from", str(damage)) from None
        require_kin(facts["algorithm"], self._spec.algorithm)
        self._require_same("init_from", facts, "activation_fn")
        state, weights = self._agent.state(), _weights(arrays)
        _require_same_shapes("init_from", weights, _weights(state))
        targets = networks.with_prefix(networks.TARGET, networks.under_prefix(networks.ONLINE, weights))
        self._agent.load_state(state | weights | {name: array for name, array in targets.items() if name in state})
        self._emit(Log(line=f"Starting from the weights of {facts['spec']['name']} at step {facts['step']:,}."))

    def policy(self, progress: Progress) -> State:
        return _weights(self._finite_state(progress))

    def note_best(self, weights: State, progress: Progress) -> None:
        """Kept in memory until the next checkpoint or the run's end, since early on every evaluation is the best."""
        self._best = self._scored(weights, progress)

    def keep_for_video(self, weights: State, progress: Progress) -> None:
        self._save(checkpoints.policy_name(progress.step), self._scored(weights, progress))

    def save_best(self) -> None:
        if self._best:
            self._save(checkpoints.BEST, self._best)
            self._best = None

    def save_checkpoint(self, progress: Progress, with_large_replay: bool) -> None:
        state, config = self._finite_state(progress), self._config
        size = config.replay_bytes * min(1, progress.step / config.capacity)
        if (
            size <= SMALL_REPLAY_BYTES
            or isinstance(config, OnPolicyConfig)
            or (with_large_replay and self._can_copy(size))
        ):
            state |= self._agent.replay_state()
        if self._player:
            state |= networks.with_prefix(EPISODES, self._player.episodes_state())
        self.save_best()
        facts = {**self._facts, "step": progress.step, "progress": asdict(progress)}
        self._save(checkpoints.checkpoint_name(progress.step), Snapshot(state, facts))
        checkpoints.prune(self._folder, progress.step)

    def save_policy(self, progress: Progress) -> None:
        self._save(checkpoints.POLICY, self._scored(self.policy(progress), progress))

    def _can_copy(self, size: float) -> bool:
        """Running out of memory now would lose the weights too."""
        if not (can := _COPY_MARGIN * size < (free := psutil.virtual_memory().available)):
            figures = f"a copy takes {size_text(int(size))}, and {size_text(free)} is free"
            self._emit(Log(line=f"The checkpoint leaves out the replay: {figures}.", warning=True))
        return can

    def _save(self, name: str, snapshot: Snapshot) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        checkpoints.save(self._folder / name, snapshot)
        self._emit(Saved(name=name, step=snapshot.facts["step"]))

    def _scored(self, weights: State, progress: Progress) -> Snapshot:
        return Snapshot(weights, {**self._facts, "step": progress.step, "eval_mean": progress.eval_mean})

    def _finite_state(self, progress: Progress) -> State:
        state = self._agent.state()
        if not all(np.isfinite(array).all() for array in state.values()):
            raise Diverged(f"the network held NaN or infinity at step {progress.step:,}")
        return state

    def _require_same(self, field: str, facts: dict[str, Any], *keys: str) -> None:
        for key in keys:
            if facts[key] != self._identity[key]:
                raise BadInput.at(field, f"The file has {key} {facts[key]}, and the spec gives {self._identity[key]}.")

    def _resume_from(self, snapshot: Snapshot) -> Progress:
        self._require_same("--resume", snapshot.facts, *self._identity)
        _require_same_shapes("--resume", _weights(snapshot.arrays), _weights(self._agent.state()))
        progress, total = Progress(**snapshot.facts["progress"]), self._spec.total_steps
        if progress.step > total:
            raise BadInput.at("steps", f"The checkpoint is at step {progress.step:,}, past {total:,}.")
        self._agent.load_state(snapshot.arrays)
        checkpoints.discard_policies_after(self._folder, progress.step)
        self._emit(Log(line=f"Resuming from step {progress.step:,}."))
        for key in ("env_kwargs", "wrappers"):
            if (before := snapshot.facts["spec"][key]) != getattr(self._spec, key):
                line = f"{key} was {before} until now. The replay and the best score come from that environment."
                self._emit(Log(line=line, warning=True))
        if self._player and (episodes := networks.under_prefix(EPISODES, snapshot.arrays)):
            self._player.load_episodes_state(episodes)
            self.restored_episodes = True
        used = {name: it for name, it in snapshot.arrays.items() if self._player or not name.startswith(EPISODES)}
        if holds_replay(used):
            self._agent.load_replay_state(used)
        elif progress.step < total and isinstance(self._config, OffPolicyConfig):
            refill = max(self._spec.hyperparameters.get("learning_starts", 0), self._config.batch_size)
            progress.refill_until, progress.owed_updates = progress.step + refill, 0
            self._emit(Log(line=f"The checkpoint has no replay, so {refill:,} steps refill it first.", warning=True))
        return progress


def _weights(state: State) -> State:
    return {name: array for name, array in state.items() if name.split(".")[0] in (networks.ONLINE, normaliser.PREFIX)}


def _require_same_shapes(field: str, saved: State, wanted: State) -> None:
    for name in sorted(saved.keys() | wanted.keys()):
        theirs, ours = (f"of shape {state[name].shape}" if name in state else "absent" for state in (saved, wanted))
        if theirs != ours:
            raise BadInput.at(
                field,
                f"{name} is {theirs} in the file, and {ours} in this spec. "
                "The spaces, the networks' settings and normalize must be the same.",
            )
