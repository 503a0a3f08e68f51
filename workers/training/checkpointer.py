"""Saves a run's checkpoints and policies, and resumes from them."""

import functools
from dataclasses import asdict
from pathlib import Path
from typing import Any, Protocol, cast

import numpy as np

from triga.core import checkpoints
from triga.core.checkpoints import Checkpoint, DamagedCheckpoint, ReplaySegment
from triga.core.curriculum_settings import CurriculumSettings
from triga.core.errors import BadInput, Diverged, Problem
from triga.core.protocol import Job, Saved
from triga.interop import policy_files
from triga.interop.actor_only import critic_only_names
from triga.kernels import networks
from triga.kernels.algorithms.common.hindsight import DEFAULT_INFO_BYTES
from triga.kernels.algorithms.registry import require_compatible_weights
from triga.kernels.config import AgentConfig, OffPolicyConfig, OnPolicyConfig
from triga.kernels.interfaces import EPISODES, CompiledEnvAgent, Replay, StateDict
from triga.kernels.replay.layout import PREFIX, holds_replay, rediscount
from triga.kernels.replay.serialisation import FILLED
from triga.workers.envs.adapter import EnvAdapter
from triga.workers.envs.encoding import space_json
from triga.workers.policies.actor_tracing import ActorTracer
from triga.workers.policies.policy import policy_arrays
from triga.workers.training.progress import Progress
from triga.workers.training.replay_files import ReplayFiles
from triga.workers.training.run_log import RunLog

_DISCOUNTS = PREFIX + "discounts"


class Checkpointable(Protocol):
    """What the trainer logs and saves of an agent."""

    @property
    def updates(self) -> int: ...

    def take_statistics(self) -> dict[str, float]: ...

    def state(self) -> StateDict: ...

    def load_state(self, state: StateDict) -> None: ...

    def replay_state(self) -> StateDict: ...

    def load_replay_state(self, state: StateDict) -> None: ...


class Checkpointer:
    def __init__(
        self, job: Job, env: EnvAdapter, config: AgentConfig, agent: Checkpointable, agent_has_envs: bool, log: RunLog
    ) -> None:
        self.restored_episodes = False  # Only a compiled environment's episodes survive a restart.
        self._folder = job.folder
        self._spec = spec = job.spec
        self._config = config
        self._agent = agent
        self._compiled_env_agent = cast(CompiledEnvAgent, agent) if agent_has_envs else None
        self._log = log
        self._unsaved_best: Checkpoint | None = None
        self._actor_tracer = ActorTracer(config, log.info)
        self._replay_files = ReplayFiles(job.folder, config) if isinstance(config, OffPolicyConfig) else None
        # A run with no training left does not load its replay, and saves these arrays again as it found them.
        self._unloaded_experience: StateDict | None = None
        # A run resumes only from a checkpoint that has these same values.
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
        self._metadata: dict[str, Any] = {
            **self._identity,
            "spec": spec.model_dump(),
            checkpoints.CRITIC_ONLY: list(map(list, config.critic_only)),
            "spaces": env.spaces.model_dump(),
            "observation_space": space_json.to_json(env.gym_env.observation_space),
        }

    # Saving

    def policy_weights(self, progress: Progress) -> StateDict:
        return policy_arrays(self._finite_state(progress))

    def remember_best(self, weights: StateDict, progress: Progress) -> None:
        """Keep the policy in memory until `save_best`, since early in a run every evaluation is the best."""
        self._unsaved_best = self._policy_file(weights, progress)

    def save_best(self) -> None:
        if self._unsaved_best:
            self._save(checkpoints.BEST, self._actor_tracer.with_graph(self._unsaved_best))
            self._unsaved_best = None

    def save_video_policy(self, weights: StateDict, progress: Progress) -> None:
        self._save(checkpoints.policy_name(progress.step), self._policy_file(weights, progress))

    def save_policy(self, progress: Progress) -> None:
        policy = self._policy_file(self.policy_weights(progress), progress)
        self._save(checkpoints.POLICY, self._actor_tracer.with_graph(policy))

    def save_checkpoint(self, progress: Progress) -> None:
        state = self._finite_state(progress)
        self.save_best()
        state |= self._experience()
        segments = self._replay_files.segments if self._replay_files else []
        metadata = {**self._metadata, "step": progress.step, "progress": asdict(progress), "segments": segments}
        self._save(checkpoints.checkpoint_name(progress.step), Checkpoint(state, metadata))
        checkpoints.prune(self._folder, progress.step)

    def _experience(self) -> StateDict:
        """The rollout or replay, and any compiled environment's state. It writes a large replay's new segments."""
        if self._unloaded_experience is not None:
            return self._unloaded_experience
        if self._replay_files:
            state = cast(Replay, self._agent).replay_state(self._replay_files)
        else:
            state = self._agent.replay_state()
        if self._compiled_env_agent:
            state |= networks.with_prefix(EPISODES, self._compiled_env_agent.episodes_state())
        return state

    def _save(self, name: str, checkpoint: Checkpoint) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        checkpoints.save(self._folder / name, checkpoint)
        self._log.emit(Saved(name=name, step=checkpoint.metadata["step"]))

    def _policy_file(self, weights: StateDict, progress: Progress) -> Checkpoint:
        return Checkpoint(weights, {**self._metadata, "step": progress.step, "eval_mean": progress.eval_mean})

    def _finite_state(self, progress: Progress) -> StateDict:
        state = self._agent.state()
        if not all(np.isfinite(array).all() for array in state.values()):
            raise Diverged(f"the network held NaN or infinity at step {progress.step:,}")
        return state

    # Loading

    def load_initial_weights(self, path: Path) -> None:
        """Take another run's weights and normaliser. The optimisers and the replay start afresh."""
        policy = policy_files.load(path, "init_from", seed=self._config.seed)
        require_compatible_weights(policy.metadata["algorithm"], self._spec.algorithm)
        if not policy_files.is_converted(policy):
            self._start_from(policy)
            return
        from triga.interop.sb3 import environments

        for note in policy_files.notes_of(policy):
            self._log.info(note)
        policy = environments.fit_observations(policy, self._metadata["observation_space"], "init_from")
        try:
            self._start_from(policy)
        except BadInput as error:
            raise BadInput(*error.problems, Problem("init_from", environments.describe_networks(policy))) from None

    def _start_from(self, policy: Checkpoint) -> None:
        arrays, metadata = policy
        self._require_same("init_from", metadata, "activation_fn")
        self._require_same_critic_only_parts("init_from", policy)
        state, weights = self._agent.state(), policy_arrays(arrays)
        _require_same_shapes("init_from", weights, policy_arrays(state))
        targets = networks.with_prefix(networks.TARGET, networks.under_prefix(networks.ONLINE, weights))
        self._agent.load_state(state | weights | {name: array for name, array in targets.items() if name in state})
        self._log.info(f"Starting from the weights of {metadata['spec']['name']} at step {metadata['step']:,}.")

    def restore(self, last_step: int) -> Progress | None:
        """Load the newest intact checkpoint. Returns None if the folder has no checkpoint at all.

        If every one has a damaged replay segment, the newest is loaded with the rest of its replay.
        """
        paths = checkpoints.checkpoints_in(self._folder)
        find_damage = functools.cache(self._find_damage)  # Checkpoints share most of their segments.
        incomplete: list[tuple[Checkpoint, set[str]]] = []
        for path in paths:
            try:
                checkpoint = checkpoints.load(path)
                segments = checkpoints.segments_of(checkpoint.metadata)
            except DamagedCheckpoint as error:
                self._log.warn(f"{error} Trying the one before.")
                continue
            needs_replay = checkpoints.has_training_left(checkpoint.metadata, last_step)
            damaged = [segment for segment in segments if needs_replay and find_damage(segment)]
            if not damaged:
                return self._resume_from(checkpoint, needs_replay, damaged_segments=set())
            self._log.warn(f"{path.name} lacks part of its replay. {find_damage(damaged[0])}")
            incomplete.append((checkpoint, {segment.name for segment in damaged}))
        if incomplete:
            checkpoint, names = incomplete[0]
            return self._resume_from(checkpoint, needs_replay=True, damaged_segments=names)
        if paths:
            raise BadInput.at("--resume", f"Every checkpoint in {self._folder} is damaged.")
        return None

    def _find_damage(self, segment: ReplaySegment) -> str | None:
        try:
            checkpoints.load_segment(self._folder, segment)
        except DamagedCheckpoint as error:
            return str(error)
        return None

    def _resume_from(self, checkpoint: Checkpoint, needs_replay: bool, damaged_segments: set[str]) -> Progress:
        arrays, metadata = checkpoint
        self._require_same("--resume", metadata, *self._identity)
        self._require_same_critic_only_parts("--resume", checkpoint)
        saved_optimiser, optimiser = _optimiser_of(metadata["spec"]), _optimiser_of(self._metadata["spec"])
        if saved_optimiser != optimiser:
            message = f"The file has optimizer_class {saved_optimiser}, and the spec gives {optimiser}."
            raise BadInput.at("--resume", f"{message} To take only its weights, use init_from.")
        saved_replay, replay = _replay_of(metadata["spec"]), _replay_of(self._metadata["spec"])
        if saved_replay != replay:
            message = f"The file has a {saved_replay}, and the spec gives a {replay}."
            raise BadInput.at("--resume", f"{message} To take only its weights, use init_from.")
        _require_same_shapes("--resume", policy_arrays(arrays), policy_arrays(self._agent.state()))
        progress, total_steps = Progress.from_saved(metadata["progress"]), self._spec.total_steps
        if progress.step > total_steps:
            raise BadInput.at("steps", f"The checkpoint is at step {progress.step:,}, past {total_steps:,}.")
        self._agent.load_state(arrays)
        checkpoints.discard_policies_after(self._folder, progress.step)
        self._log.info(f"Resuming from step {progress.step:,}.")
        for key in ("env_kwargs", "wrappers"):
            saved = metadata["spec"][key]
            if saved != getattr(self._spec, key):
                self._log.warn(
                    f"{key} was {saved} until now. The replay and the best score come from that environment."
                )
        self._forget_level_of_other_curriculum(progress, metadata["spec"].get("curriculum"))

        episodes = networks.under_prefix(EPISODES, arrays)
        if self._compiled_env_agent and episodes:
            self._compiled_env_agent.load_episodes_state(episodes)
            self.restored_episodes = True
        experience = self._usable_experience(checkpoint)
        if self._replay_files and needs_replay:
            self._restore_replay(self._replay_files, Checkpoint(experience, metadata), damaged_segments, progress)
        elif self._replay_files:
            self._replay_files.segments = checkpoints.segments_of(metadata)
            self._unloaded_experience = {name: arrays[name] for name in arrays if name.startswith((PREFIX, EPISODES))}
        elif holds_replay(experience):
            self._agent.load_replay_state(experience)
        return progress

    def _forget_level_of_other_curriculum(self, progress: Progress, saved: dict[str, Any] | None) -> None:
        given, state = self._spec.curriculum, progress.curriculum
        if not state or (given and given.shares_levels(CurriculumSettings.model_validate(saved), state.level)):
            return
        progress.curriculum = None
        if given:
            self._log.warn(f"The curriculum has other levels than before, so level {state.level + 1} is not kept.")

    def _usable_experience(self, checkpoint: Checkpoint) -> StateDict:
        """The arrays without any episodes that this run cannot continue, and with discounts for its own gamma."""
        arrays = dict(checkpoint.arrays)
        if not self._compiled_env_agent:
            arrays = {name: array for name, array in arrays.items() if not name.startswith(EPISODES)}
        saved_gamma = _gamma_of(checkpoint)
        if saved_gamma != self._config.gamma and _DISCOUNTS in arrays:  # PBT or a pipeline's step may change gamma.
            arrays[_DISCOUNTS] = rediscount(arrays[_DISCOUNTS], saved_gamma, self._config.gamma)
        return arrays

    def _restore_replay(
        self, files: ReplayFiles, checkpoint: Checkpoint, damaged_segments: set[str], progress: Progress
    ) -> None:
        """Record any loss in `progress`, and hold back updates until there are enough transitions to learn from."""
        state = checkpoint.arrays
        enough = max(self._spec.hyperparameters.get("learning_starts", 0), self._config.batch_size)
        if progress.refill_until and progress.replay_lost_at is None:  # Format 1 recorded only the refill.
            progress.replay_lost_at = max(0, progress.refill_until - enough)
        if holds_replay(state):
            segments = checkpoints.segments_of(checkpoint.metadata)
            intact = files.restore(state, segments, damaged_segments, _gamma_of(checkpoint))
            cast(Replay, self._agent).load_replay_state(intact, files)
            if not damaged_segments:
                return
            kept = int(intact[FILLED])
            message = f"Only {kept:,} of the replay's {int(state[FILLED]):,} transitions could be read"
        else:
            kept = 0
            message = "The checkpoint has no replay"
        if progress.replay_lost_at is None:
            progress.replay_lost_at = progress.step
        if kept < enough:
            progress.refill_until = progress.step + enough - kept
            progress.owed_updates = 0
            message += f", so {enough - kept:,} steps refill it first"
        self._log.warn(f"{message}. Comparisons mark this seed.")

    def _require_same(self, field: str, metadata: dict[str, Any], *keys: str) -> None:
        for key in keys:
            saved, wanted = metadata[key], self._identity[key]
            if saved != wanted:
                raise BadInput.at(field, f"The file has {key} {saved}, and the spec gives {wanted}.")

    def _require_same_critic_only_parts(self, field: str, saved: Checkpoint) -> None:
        """Other parts of the same size would give the same shapes, and the actor would then read the wrong inputs."""
        names, wanted = critic_only_names(saved), [".".join(path) for path in self._config.critic_only]
        if names != wanted:
            raise BadInput.at(field, f"The file has critic_only_keys {names}, and the spec gives {wanted}.")


def _gamma_of(checkpoint: Checkpoint) -> float:
    return cast(float, checkpoint.metadata["spec"]["hyperparameters"]["gamma"])


def _optimiser_of(spec: Any) -> str:
    """Names what decides the meaning of a checkpoint's moments."""
    settings = spec["hyperparameters"]
    name, arguments = settings.get("optimizer_class", "auto"), settings.get("optimizer_kwargs")
    return f"{name} (centered)" if isinstance(arguments, dict) and arguments.get("centered") else str(name)


def _replay_of(spec: Any) -> str:
    """Names what decides the order and the fields of a replay's saved transitions."""
    settings = spec["hyperparameters"]
    name, arguments = settings.get("replay_buffer_class", "ReplayBuffer"), settings.get("replay_buffer_kwargs")
    if isinstance(arguments, dict) and arguments.get("copy_info_dict"):
        return f"{name} with infos of {arguments.get('max_info_bytes', DEFAULT_INFO_BYTES)} bytes"
    return str(name)


def _require_same_shapes(field: str, saved: StateDict, wanted: StateDict) -> None:
    for name in sorted(saved.keys() | wanted.keys()):
        saved_shape, wanted_shape = _describe_shape(saved, name), _describe_shape(wanted, name)
        if saved_shape != wanted_shape:
            raise BadInput.at(
                field,
                f"{name} is {saved_shape} in the file, and {wanted_shape} in this spec. "
                "The spaces, the networks' settings and normalize must be the same.",
            )


def _describe_shape(state: StateDict, name: str) -> str:
    return f"of shape {state[name].shape}" if name in state else "absent"
