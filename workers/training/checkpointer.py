"""What one run saves in its folder, and how it finds its way back."""

import functools
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, Protocol, cast

import numpy as np

from triga.core import checkpoints
from triga.core.checkpoints import Checkpoint, ReplaySegment
from triga.core.errors import BadInput, Diverged
from triga.core.protocol import Event, Log, Saved
from triga.core.spec import Spec
from triga.kernels import networks, normaliser
from triga.kernels.algorithms.registry import require_compatible_weights
from triga.kernels.config import AgentConfig, OffPolicyConfig, OnPolicyConfig
from triga.kernels.interfaces import EPISODES, CompiledEnvAgent, Replay, StateDict
from triga.kernels.replay.layout import PREFIX, holds_replay, rediscount
from triga.kernels.replay.serialisation import FILLED
from triga.workers.envs.adapter import EnvAdapter
from triga.workers.envs.encoding import space_json
from triga.workers.training.progress import Progress
from triga.workers.training.replay_files import ReplayFiles

_DISCOUNTS = PREFIX + "discounts"


class Checkpointable(Protocol):
    """What a run logs and saves of its agent."""

    @property
    def updates(self) -> int: ...

    def take_statistics(self) -> dict[str, float]: ...

    def state(self) -> StateDict: ...

    def load_state(self, state: StateDict) -> None: ...

    def replay_state(self) -> StateDict: ...

    def load_replay_state(self, state: StateDict) -> None: ...


class Checkpointer:
    def __init__(
        self,
        folder: Path,
        spec: Spec,
        env: EnvAdapter,
        config: AgentConfig,
        agent: Checkpointable,
        in_kernel: bool,
        emit: Callable[[Event], None],
    ) -> None:
        self._folder = folder
        self._spec = spec
        self._config = config
        self._agent = agent
        self._player = cast(CompiledEnvAgent, agent) if in_kernel else None
        self.restored_episodes = False
        self._emit = emit
        self._best: Checkpoint | None = None
        self._replay_files = ReplayFiles(folder, config) if isinstance(config, OffPolicyConfig) else None
        self._unloaded: StateDict | None = None  # a run with no training left saves the replay again as it found it
        self._identity = {
            "env": spec.env,
            "algorithm": spec.algorithm,
            "seed": config.seed,
            "activation_fn": spec.hyperparameters.get("activation_fn"),
            "n_envs": config.envs,
            "rollout": config.capacity if isinstance(config, OnPolicyConfig) else None,
            "action_masks": config.masked,
            "action_space": space_json.to_json(env.gym_env.action_space),
        }
        self._facts = {
            **self._identity,
            "spec": spec.model_dump(),
            "spaces": env.spaces.model_dump(),
            "observation_space": space_json.to_json(env.gym_env.observation_space),
        }

    def restore(self, last_step: int) -> Progress | None:
        """Load the newest checkpoint that is whole. None if the folder has none at all.

        If every one has a damaged segment, the newest is loaded with the rest of its replay.
        """
        paths = checkpoints.checkpoints_in(self._folder)
        damage_in = functools.cache(self._damage_in)  # checkpoints share most of their segments
        incomplete: list[tuple[Checkpoint, set[str]]] = []
        for path in paths:
            try:
                snapshot = checkpoints.load(path)
                segments = checkpoints.segments_of(snapshot.metadata)
            except checkpoints.DamagedCheckpoint as damage:
                self._emit(Log(line=f"{damage} Trying the one before.", warning=True))
                continue
            trains_on = checkpoints.has_training_left(snapshot.metadata, last_step)
            damaged = [segment for segment in segments if trains_on and damage_in(segment)]
            if not damaged:
                return self._resume_from(snapshot, trains_on, set())
            self._emit(Log(line=f"{path.name} lacks part of its replay. {damage_in(damaged[0])}", warning=True))
            incomplete.append((snapshot, {segment.name for segment in damaged}))
        if incomplete:
            snapshot, names = incomplete[0]
            return self._resume_from(snapshot, True, names)
        if paths:
            raise BadInput.at("--resume", f"Every checkpoint in {self._folder} is damaged.")
        return None

    def load_initial_weights(self, path: Path) -> None:
        """Take another run's weights and normaliser. The optimisers and the replay start afresh."""
        try:
            arrays, facts = checkpoints.load(path := checkpoints.find_weights(path, "init_from", self._config.seed))
        except checkpoints.DamagedCheckpoint as damage:
            raise BadInput.at("init_from", str(damage)) from None
        require_compatible_weights(facts["algorithm"], self._spec.algorithm)
        self._require_same("init_from", facts, "activation_fn")
        state, weights = self._agent.state(), _weights(arrays)
        _require_same_shapes("init_from", weights, _weights(state))
        targets = networks.with_prefix(networks.TARGET, networks.under_prefix(networks.ONLINE, weights))
        self._agent.load_state(state | weights | {name: array for name, array in targets.items() if name in state})
        self._emit(Log(line=f"Starting from the weights of {facts['spec']['name']} at step {facts['step']:,}."))

    def policy_weights(self, progress: Progress) -> StateDict:
        return _weights(self._finite_state(progress))

    def remember_best(self, weights: StateDict, progress: Progress) -> None:
        """Kept in memory until the next checkpoint or the run's end, since early on every evaluation is the best."""
        self._best = self._scored(weights, progress)

    def save_video_policy(self, weights: StateDict, progress: Progress) -> None:
        self._save(checkpoints.policy_name(progress.step), self._scored(weights, progress))

    def save_best(self) -> None:
        if self._best:
            self._save(checkpoints.BEST, self._best)
            self._best = None

    def save_checkpoint(self, progress: Progress) -> None:
        state = self._finite_state(progress)
        self.save_best()
        state |= self._experience() if self._unloaded is None else self._unloaded
        segments = self._replay_files.segments if self._replay_files else []
        facts = {**self._facts, "step": progress.step, "progress": asdict(progress), "segments": segments}
        self._save(checkpoints.checkpoint_name(progress.step), Checkpoint(state, facts))
        checkpoints.prune(self._folder, progress.step)

    def save_policy(self, progress: Progress) -> None:
        self._save(checkpoints.POLICY, self._scored(self.policy_weights(progress), progress))

    def _experience(self) -> StateDict:
        """The rollout or the replay, and any episodes in the kernel. A large replay's new rows go to segments."""
        if self._replay_files:
            state = cast(Replay, self._agent).replay_state(self._replay_files)
        else:
            state = self._agent.replay_state()
        if self._player:
            state |= networks.with_prefix(EPISODES, self._player.episodes_state())
        return state

    def _damage_in(self, segment: ReplaySegment) -> str:
        """Empty if it is whole."""
        try:
            checkpoints.load_segment(self._folder, segment)
        except checkpoints.DamagedCheckpoint as damage:
            return str(damage)
        return ""

    def _save(self, name: str, snapshot: Checkpoint) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        checkpoints.save(self._folder / name, snapshot)
        self._emit(Saved(name=name, step=snapshot.metadata["step"]))

    def _scored(self, weights: StateDict, progress: Progress) -> Checkpoint:
        return Checkpoint(weights, {**self._facts, "step": progress.step, "eval_mean": progress.eval_mean})

    def _finite_state(self, progress: Progress) -> StateDict:
        state = self._agent.state()
        if not all(np.isfinite(array).all() for array in state.values()):
            raise Diverged(f"the network held NaN or infinity at step {progress.step:,}")
        return state

    def _require_same(self, field: str, facts: dict[str, Any], *keys: str) -> None:
        for key in keys:
            if facts[key] != self._identity[key]:
                raise BadInput.at(field, f"The file has {key} {facts[key]}, and the spec gives {self._identity[key]}.")

    def _resume_from(self, snapshot: Checkpoint, trains_on: bool, damaged: set[str]) -> Progress:
        """`damaged` names those of its segments that cannot be read."""
        self._require_same("--resume", snapshot.metadata, *self._identity)
        _require_same_shapes("--resume", _weights(snapshot.arrays), _weights(self._agent.state()))
        progress, total = Progress(**snapshot.metadata["progress"]), self._spec.total_steps
        if progress.step > total:
            raise BadInput.at("steps", f"The checkpoint is at step {progress.step:,}, past {total:,}.")
        self._agent.load_state(snapshot.arrays)
        checkpoints.discard_policies_after(self._folder, progress.step)
        self._emit(Log(line=f"Resuming from step {progress.step:,}."))
        for key in ("env_kwargs", "wrappers"):
            if (before := snapshot.metadata["spec"][key]) != getattr(self._spec, key):
                line = f"{key} was {before} until now. The replay and the best score come from that environment."
                self._emit(Log(line=line, warning=True))
        if self._player and (episodes := networks.under_prefix(EPISODES, snapshot.arrays)):
            self._player.load_episodes_state(episodes)
            self.restored_episodes = True
        used = {name: it for name, it in snapshot.arrays.items() if self._player or not name.startswith(EPISODES)}
        gamma = snapshot.metadata["spec"]["hyperparameters"]["gamma"]
        if gamma != self._config.gamma and _DISCOUNTS in used:  # as PBT or a pipeline's step may change it
            used[_DISCOUNTS] = rediscount(used[_DISCOUNTS], gamma, self._config.gamma)
        if self._replay_files and trains_on:
            self._restore_replay(self._replay_files, Checkpoint(used, snapshot.metadata), damaged, progress)
        elif self._replay_files:
            self._replay_files.segments = checkpoints.segments_of(snapshot.metadata)
            self._unloaded = {name: it for name, it in snapshot.arrays.items() if name.startswith((PREFIX, EPISODES))}
        elif holds_replay(used):
            self._agent.load_replay_state(used)
        return progress

    def _restore_replay(self, files: ReplayFiles, snapshot: Checkpoint, damaged: set[str], progress: Progress) -> None:
        """Records any loss in `progress`, and holds back updates until there are rows enough to learn from."""
        state = snapshot.arrays
        enough = max(self._spec.hyperparameters.get("learning_starts", 0), self._config.batch_size)
        if progress.refill_until and progress.replay_lost_at is None:  # format 1 recorded only the refill
            progress.replay_lost_at = max(0, progress.refill_until - enough)
        if holds_replay(state):
            gamma = snapshot.metadata["spec"]["hyperparameters"]["gamma"]
            intact = files.restore(state, checkpoints.segments_of(snapshot.metadata), damaged, gamma)
            cast(Replay, self._agent).load_replay_state(intact, files)
            if not damaged:
                return
            kept = int(intact[FILLED])
            loss = f"Only {kept:,} of the replay's {int(state[FILLED]):,} transitions could be read"
        else:
            kept, loss = 0, "The checkpoint has no replay"
        if progress.replay_lost_at is None:
            progress.replay_lost_at = progress.step
        if kept < enough:
            progress.refill_until, progress.owed_updates = progress.step + enough - kept, 0
            loss += f", so {enough - kept:,} steps refill it first"
        self._emit(Log(line=f"{loss}. Comparisons mark this seed.", warning=True))


def _weights(state: StateDict) -> StateDict:
    return {name: array for name, array in state.items() if name.split(".")[0] in (networks.ONLINE, normaliser.PREFIX)}


def _require_same_shapes(field: str, saved: StateDict, wanted: StateDict) -> None:
    for name in sorted(saved.keys() | wanted.keys()):
        theirs, ours = (f"of shape {state[name].shape}" if name in state else "absent" for state in (saved, wanted))
        if theirs != ours:
            raise BadInput.at(
                field,
                f"{name} is {theirs} in the file, and {ours} in this spec. "
                "The spaces, the networks' settings and normalize must be the same.",
            )
