"""What one run saves in its folder, and how it finds its way back."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from triga.kernels import networks
from triga.kernels.dqn import DqnConfig
from triga.kernels.interfaces import Agent, State
from triga.kernels.replay import holds_replay
from triga.workers import checkpoints
from triga.workers.checkpoints import Snapshot
from triga.workers.problems import BadInput
from triga.workers.protocol import Event, Log, Saved
from triga.workers.roles.progress import Progress
from triga.workers.spaces import Spaces
from triga.workers.spec import Spec

SMALL_REPLAY_BYTES = 16 * 2**20  # a larger one is saved only on a stop


class Diverged(Exception):
    pass


class Archive:
    def __init__(
        self, folder: Path, spec: Spec, spaces: Spaces, config: DqnConfig, agent: Agent, emit: Callable[[Event], None]
    ) -> None:
        self._folder = folder
        self._spec = spec
        self._config = config
        self._agent = agent
        self._emit = emit
        self._best: Snapshot | None = None
        self._identity = {
            "env": spec.env,
            "algorithm": spec.algorithm,
            "seed": config.seed,
            "widths": list(config.network.widths),
            "activation": config.network.activation,
        }
        self._facts = {**self._identity, "spaces": spaces.model_dump(), "spec": spec.model_dump()}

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

    def note_best(self, progress: Progress) -> None:
        """Kept in memory until the next checkpoint, since early on every evaluation is the best."""
        self._best = self._policy(progress)

    def save_checkpoint(self, progress: Progress, with_large_replay: bool) -> None:
        state = self._finite_state(progress)
        ring = self._config.ring()
        if with_large_replay or ring.nbytes * min(1, progress.step / ring.capacity) <= SMALL_REPLAY_BYTES:
            state |= self._agent.replay_state()
        if self._best:
            self._save(checkpoints.BEST, self._best)
            self._best = None
        facts = {**self._facts, "step": progress.step, "progress": asdict(progress)}
        self._save(checkpoints.checkpoint_name(progress.step), Snapshot(state, facts))
        checkpoints.prune(self._folder, progress.step)

    def save_policy(self, progress: Progress) -> None:
        self._save(checkpoints.POLICY, self._policy(progress))

    def _save(self, name: str, snapshot: Snapshot) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        checkpoints.save(self._folder / name, snapshot)
        self._emit(Saved(name=name, step=snapshot.facts["step"]))

    def _policy(self, progress: Progress) -> Snapshot:
        weights = networks.under_prefix(networks.ONLINE, self._finite_state(progress))
        return Snapshot(weights, {**self._facts, "step": progress.step, "eval_mean": progress.eval_mean})

    def _finite_state(self, progress: Progress) -> State:
        state = self._agent.state()
        if not all(np.isfinite(array).all() for array in state.values()):
            raise Diverged(f"the network held NaN or infinity at step {progress.step:,}")
        return state

    def _resume_from(self, snapshot: Snapshot) -> Progress:
        facts: dict[str, Any] = snapshot.facts
        for key, value in self._identity.items():
            if facts[key] != value:
                raise BadInput.at("--resume", f"The checkpoint has {key} {facts[key]}, and the spec gives {value}.")
        progress = Progress(**facts["progress"])
        if progress.step > self._spec.steps:
            raise BadInput.at("steps", f"The checkpoint is at step {progress.step:,}, past {self._spec.steps:,}.")
        self._agent.load_state(snapshot.arrays)
        self._emit(Log(line=f"Resuming from step {progress.step:,}."))
        if holds_replay(snapshot.arrays):
            self._agent.load_replay_state(snapshot.arrays)
        elif progress.step < self._spec.steps:
            refill = max(self._spec.settings.learning_starts, self._config.batch_size)
            progress.refill_until, progress.owed_updates = progress.step + refill, 0
            self._emit(Log(line=f"The checkpoint has no replay, so {refill:,} steps refill it first.", warning=True))
        return progress
