"""Stable-Baselines3, with Triga's weights and random numbers.

Its sources of randomness are replaced, and three differences that docs/algorithms.md lists are removed. Its own
code decides when to explore, to update and to stop, and how large the replay is that a batch is drawn from.
"""

import math

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize, sync_envs_normalization
from torch import nn

from benchmarks.peers.train import make_env, make_model
from triga.kernels import random_numbers
from triga.kernels.random_numbers import Stream


class Sb3Reference:
    def __init__(self, document, seed):
        """`document` is a spec with its defaults filled in."""
        self.document, self.seed = document, seed
        self.algorithm = document["algorithm"]
        self.model = make_model("stable_baselines3", document | {"seeds": [seed]}, None, "cpu")
        self.n_envs = self.model.n_envs
        self.updates = 0
        self._batches = 0
        self._epochs = 0
        self._rollouts = 0
        self._normals = []  # the arrays that torch's next calls for normal noise get

    def parameters(self):
        """Maps each name in Triga's state to the tensors that hold it. SAC's last layer is two layers here."""
        policy, tensors_by_name = self.model.policy, {}

        def add(name, *modules):
            layers = [layer for module in modules for layer in module.modules() if isinstance(layer, nn.Linear)]
            for number, layer in enumerate(layers):
                tensors_by_name[f"{name}.{number}.weight"], tensors_by_name[f"{name}.{number}.bias"] = (
                    [layer.weight],
                    [layer.bias],
                )
            return f"{name}.{len(layers) - 1}"

        if self.algorithm == "dqn":
            add("online.actor", policy.q_net)
            add("target.actor", policy.q_net_target)
        elif self.algorithm in ("ppo", "a2c"):
            add("online.actor", policy.mlp_extractor.policy_net, policy.action_net)
            add("online.critic", policy.mlp_extractor.value_net, policy.value_net)
            if hasattr(policy, "log_std"):
                tensors_by_name["online.log_std"] = [policy.log_std.T if self.model.use_sde else policy.log_std]
        else:
            for copy, critics in (("online", policy.critic), ("target", policy.critic_target)):
                for number, critic in enumerate(critics.q_networks):
                    add(f"{copy}.critic{number}", critic)
        if self.algorithm in ("ddpg", "td3"):
            add("online.actor", policy.actor)
            add("target.actor", policy.actor_target)
        if self.algorithm == "sac":
            last = add("online.actor", policy.actor.latent_pi, policy.actor.mu)
            if self.model.use_sde:
                tensors_by_name["online.log_std"] = [policy.actor.log_std.T]
            else:
                tensors_by_name[f"{last}.weight"].append(policy.actor.log_std.weight)
                tensors_by_name[f"{last}.bias"].append(policy.actor.log_std.bias)
            if self.model.log_ent_coef is not None:
                tensors_by_name["online.log_ent_coef"] = [self.model.log_ent_coef]
        return tensors_by_name

    def weights(self):
        return {name: torch.cat(tensors).detach().numpy() for name, tensors in self.parameters().items()}

    @torch.no_grad()
    def load_weights(self, state):
        for name, tensors in self.parameters().items():
            for tensor, part in zip(tensors, np.split(state[name], len(tensors)), strict=True):
                tensor.copy_(torch.tensor(part))

    def learn(self, after_round):
        """Calls `after_round` with the step, after each round's updates."""
        model = self.model

        class RoundCallback(BaseCallback):
            def _on_step(self):
                return True

            def _on_rollout_start(self):
                if model.num_timesteps:
                    after_round(model.num_timesteps)

            _on_training_end = _on_rollout_start

        def count(*_):
            self.updates += 1

        first_optimiser = model.critic.optimizer if hasattr(model, "critic") else model.policy.optimizer
        first_optimiser.register_step_post_hook(count)
        model.learn(self.document["steps"], RoundCallback())

    def evaluate(self, step):
        """Returns the mean return on the episodes that Triga plays at this step."""
        env = make_env(self.document, 1, random_numbers.bits(self.seed, Stream.EVALUATION, step, 0), training=False)
        if isinstance(env, VecNormalize):
            sync_envs_normalization(self.model.get_env(), env)
        return evaluate_policy(self.model, env, self.document["evaluation"]["episodes"])[0]

    def start_episodes_as_gymnasium_does(self):
        self.model.env.seed(random_numbers.bits(self.seed, Stream.ENVIRONMENT, 0, 0))

    def start_episodes_as_the_kernel_does(self):
        """Gymnasium's own reset scales the kernel's uniform numbers, so its ranges are compared too."""
        reference = self

        class KernelGenerator:
            def __init__(self, index):
                self.index, self.episodes = index, 0

            def uniform(self, low, high, size=None):
                step = reference.model.num_timesteps + reference.n_envs if self.episodes else 0
                self.episodes += 1
                key = random_numbers._splitmix64(
                    random_numbers._splitmix64(reference.seed, int(Stream.ENVIRONMENT)), step
                )
                indices = np.arange(math.prod(size or np.shape(low)), dtype=np.uint64)
                return low + (high - low) * random_numbers.to_unit_interval(
                    random_numbers._splitmix64(random_numbers._splitmix64(key, self.index), indices) >> 32
                )

        self.model.env.unwrapped._reset_seeds()
        for index, env in enumerate(self.model.env.unwrapped.envs):
            env.unwrapped.np_random = KernelGenerator(index)

    @property
    def normalises_observations(self):
        return isinstance(self.model.env, VecNormalize) and self.model.env.norm_obs

    def count_observations_when_acting(self, patch):
        """Triga counts an observation in its statistics when the agent acts on it, and VecNormalize when it arrives."""
        model, env, update = self.model, self.model.env, self.model.env.obs_rms.update

        def count(*_):
            update(env.get_original_obs())
            model._last_obs = env.normalize_obs(env.get_original_obs())

        def count_and_act(_):
            count()
            return forward(torch.tensor(model._last_obs))

        patch.setattr(env.obs_rms, "update", lambda _: None)
        if self.algorithm in ("ppo", "a2c"):
            forward = model.policy.forward
            patch.setattr(model.policy, "forward", count_and_act)
        else:
            self._run_before(patch, model, "_sample_action", count)

    def share_random_numbers(self, patch):
        patch.setattr(torch.distributions.normal, "_standard_normal", self._next_normals)
        if self.algorithm in ("ppo", "a2c"):
            self._share_on_policy(patch)
        else:
            self._share_exploration(patch)
            self._share_batches(patch)
        if self.algorithm in ("ddpg", "td3"):
            self._share_target_noise(patch)
        if self.algorithm == "sac":
            self._share_sac_noise(patch)

    def _next_normals(self, shape, **_):
        return torch.tensor(self._normals.pop(0)).reshape(shape)

    def _acting_normals(self, *shape):
        return random_numbers.normals(self.seed, Stream.POLICY, self.model.num_timesteps, self.n_envs, *shape)

    def _run_before(self, patch, owner, name, prepare):
        original = getattr(owner, name)

        def prepared(*arguments, **keywords):
            prepare(*arguments, **keywords)
            return original(*arguments, **keywords)

        patch.setattr(owner, name, prepared)

    def _share_sde_matrices(self, patch, actor):
        def prepare(count=1):
            matrices = self._acting_normals(*actor.log_std.T.shape).transpose(0, 2, 1)
            self._normals = [matrices[0], matrices[:count]]

        self._run_before(patch, actor, "reset_noise", prepare)

    def _share_on_policy(self, patch):
        model = self.model

        def sample_category(distribution):
            uniforms = random_numbers.uniforms(self.seed, Stream.POLICY, model.num_timesteps, self.n_envs, 1)
            return (distribution.probs.cumsum(1) > torch.tensor(uniforms)).int().argmax(1)

        def prepare_action(*_):
            self._normals = [self._acting_normals(*model.action_space.shape)]

        def count_rollout():
            self._rollouts, self._epochs = self._rollouts + 1, 0

        def permutation(count):
            """Triga numbers a rollout's rows step by step, and Stable-Baselines3 environment by environment."""
            counter = self._rollouts * getattr(model, "n_epochs", 1) + self._epochs
            self._epochs += 1
            steps, envs = np.divmod(random_numbers.permutation(self.seed, counter, count), self.n_envs)
            return envs * model.n_steps + steps

        patch.setattr(torch.distributions.Categorical, "sample", sample_category)
        patch.setattr(np.random, "permutation", permutation)
        self._run_before(patch, model, "train", count_rollout)
        if model.use_sde:
            self._share_sde_matrices(patch, model.policy)
        else:
            self._run_before(patch, model.policy, "forward", prepare_action)

    def _share_exploration(self, patch):
        model, space = self.model, self.model.action_space
        size = math.prod(space.shape)
        epsilon_uniforms, random_actions, action_noise = [], [], []

        def prepare(*_):
            step = model.num_timesteps
            uniforms = random_numbers.uniforms(self.seed, Stream.EXPLORATION, step, self.n_envs, 1 + size)
            epsilon_uniforms[:] = uniforms[:, 0]
            if self.algorithm == "dqn":
                random_actions[:] = (uniforms[:, 1] * space.n).astype(int)
            else:
                random_actions[:] = space.low + (space.high - space.low) * uniforms[:, 1:]
            action_noise[:] = random_numbers.normals(self.seed, Stream.ACTION_NOISE, step, self.n_envs, size)
            self._normals = [self._acting_normals(size)]

        def predict_for_each_copy(observations, deterministic=False, **keywords):
            """Triga draws against epsilon for each copy, where Stable-Baselines3 draws once for all."""
            actions = []
            for observation in observations:
                waiting = len(random_actions)
                actions.append(predict(observation, deterministic=deterministic)[0])
                if not deterministic and len(random_actions) == waiting:
                    random_actions.pop(0)
            return np.array(actions), None

        self._run_before(patch, model, "_sample_action", prepare)
        patch.setattr(space, "sample", lambda: random_actions.pop(0))
        patch.setattr(np.random, "rand", lambda: epsilon_uniforms.pop(0))
        patch.setattr(
            np.random, "normal", lambda mean=0, deviation=1, size=None: mean + deviation * action_noise.pop(0)
        )
        if self.algorithm == "dqn" and self.n_envs > 1:
            predict = model.predict
            patch.setattr(model, "predict", predict_for_each_copy)

    def _share_batches(self, patch):
        """Stable-Baselines3 calls randint twice for a batch: for its steps, and then for its environments."""
        environments = []

        def randint(low, high, size):
            assert low == 0
            if environments:
                return environments.pop()
            bits = random_numbers.bits_array(self.seed, Stream.REPLAY, self._batches, size)
            self._batches += 1
            steps, envs = np.divmod(random_numbers.below(bits, high * self.n_envs).astype(np.int64), self.n_envs)
            environments.append(envs)
            return steps

        patch.setattr(np.random, "randint", randint)

    def _share_target_noise(self, patch):
        def normal_(tensor, mean, deviation):
            normals = random_numbers.normals(self.seed, Stream.UPDATE, 2 * self.updates, *tensor.shape)
            return mean + deviation * torch.tensor(normals)

        patch.setattr(torch.Tensor, "normal_", normal_)

    def _share_sac_noise(self, patch):
        """Stable-Baselines3 samples for the actor's loss first. Triga does so second, after counting the update."""
        actor, counters = self.model.actor, []

        def begin_update(*_, **__):
            counters[:] = 2 * (self.updates + 1) + 1, 2 * self.updates

        def prepare(observations):
            if not actor.use_sde:
                shape = len(observations), *actor.action_space.shape
                self._normals = [random_numbers.normals(self.seed, Stream.UPDATE, counters.pop(0), *shape)]
                return
            # Triga draws a matrix for each loss, where Stable-Baselines3 draws one for each update.
            matrix = random_numbers.normals(self.seed, Stream.UPDATE, counters.pop(0), *actor.log_std.T.shape).T
            self._normals = [matrix, matrix]
            actor.action_dist.sample_weights(actor.log_std)

        self._run_before(patch, self.model.replay_buffer, "sample", begin_update)
        self._run_before(patch, actor, "action_log_prob", prepare)
        if actor.use_sde:
            self._share_sde_matrices(patch, actor)
