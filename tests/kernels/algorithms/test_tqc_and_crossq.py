"""TQC's and CrossQ's settings and gradients, held to sb3-contrib's, and their kernels, held to torch."""

import inspect
import io

import numpy as np
import pytest
import sb3_contrib
import torch
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import ReplayBufferSamples

from tests.interop.sb3.models import TORQUES, VECTOR
from tests.interop.sb3.policies import make_policy
from tests.kernels import cases
from tests.kernels.compiler.agents import assert_same_gradients, kernel_on
from tests.kernels.pytorch.test_graphs import TapeRecorder
from triga.core.errors import BadInput
from triga.core.spaces import Spaces
from triga.core.spec import Spec, parse_spec
from triga.interop.sb3 import algorithms, batch_renorm, weights
from triga.interop.sb3.exporting import to_sb3
from triga.kernels import networks
from triga.kernels.algorithms.tqc.agent import quantile_huber_losses
from triga.kernels.compiler.check import check_kernel
from triga.workers.backends.pytorch import create_torch_agent

CLASSES = {"tqc": sb3_contrib.TQC, "crossq": sb3_contrib.CrossQ}
CORRECTED = {"renorm_warmup_steps": 39, "batch_norm_momentum": 0.3}  # The policies here have taken in 40 batches.


def spec_of(algorithm, placement="auto", **settings):
    document = {"env": "Pendulum-v1", "algorithm": algorithm, "steps": 1000, "placement": placement}
    return parse_spec(document | {"hyperparameters": settings})


def config_of(policy):
    spec = Spec.model_validate(policy.metadata["spec"])
    return spec.settings.config(Spaces(**policy.metadata["spaces"]), spec.steps, seed=1)


@pytest.mark.parametrize("algorithm", CLASSES)
def test_the_defaults_are_sb3_contribs(algorithm):
    model, spec = CLASSES[algorithm]("MlpPolicy", "Pendulum-v1", buffer_size=1), spec_of(algorithm)
    arguments = {**inspect.signature(type(model)).parameters, **inspect.signature(type(model.policy)).parameters}
    expected = {
        name: given.default for name, given in arguments.items() if isinstance(given.default, int | float | str)
    }
    expected["net_arch"] = model.policy.net_arch
    lacking = {"optimize_memory_usage", "verbose", "device", "_init_setup_model", "clip_mean", "normalize_images"}
    assert expected.keys() - spec.hyperparameters.keys() == {*lacking, "share_features_extractor"}
    assert all(spec.hyperparameters.get(name, value) == value for name, value in expected.items())
    assert spec.settings.optimiser_config().betas == model.critic.optimizer.defaults["betas"]


def test_crossq_has_torchs_betas_once_optimizer_kwargs_are_given():
    assert spec_of("crossq", optimizer_kwargs={"eps": 1e-5}).settings.optimiser_config().betas == (0.9, 0.999)


@pytest.mark.parametrize(
    ("algorithm", "settings", "message"),
    [
        ("tqc", {"n_quantiles": 2}, "top_quantiles_to_drop_per_net: This must be below n_quantiles, which is 2"),
        ("tqc", {"n_quantiles": 200, "n_critics": 3}, "n_quantiles: All critics together may have 512 quantiles"),
        ("tqc", {"use_expln": True}, "use_expln: This has no effect without use_sde: true"),
        ("crossq", {"tau": 0.1}, "tau: Unknown key. CrossQ has no target networks"),
        ("crossq", {"target_update_interval": 2}, "CrossQ has no target networks"),
        ("crossq", {"batch_size": 1}, "batch_size: One sample has no variance"),
        ("crossq", {"batch_norm_eps": 0}, "batch_norm_eps"),
        ("crossq", {"batch_norm": False, "renorm_warmup_steps": 5}, "no effect without batch_norm: true"),
    ],
)
def test_settings_that_cannot_work_are_refused(algorithm, settings, message):
    with pytest.raises(BadInput, match=message):
        spec_of(algorithm, **settings)


def test_sbxs_momentum_gets_a_warning():
    [warning] = spec_of("crossq", batch_norm_momentum=0.99).settings.warnings(1000)
    assert warning.message.endswith("write 0.01.")


def test_only_batch_norm_forbids_several_learners():
    placement = {"learner": {"count": 2}}
    with pytest.raises(BadInput, match=r"placement\.learner: CrossQ takes only one learner\. Its batch_norm"):
        spec_of("crossq", placement)
    assert spec_of("crossq", placement, batch_norm=False).must_split
    assert spec_of("tqc", placement).must_split


@pytest.mark.parametrize("seed", range(5))
def test_the_quantile_loss_and_its_gradient_are_sb3_contribs(seed):
    generator = torch.Generator().manual_seed(seed)
    batch, critics, count, kept = torch.randint(1, 9, (4,), generator=generator).tolist()
    quantiles = (2 * torch.randn(batch, critics, count, generator=generator)).requires_grad_()
    targets = 2 * torch.randn(batch, kept, generator=generator)
    actual = quantile_huber_losses(quantiles, targets).mean()
    expected = sb3_contrib.common.utils.quantile_huber_loss(quantiles, targets[:, None], sum_over_quantiles=False)
    torch.testing.assert_close(*((loss, torch.autograd.grad(loss, quantiles)) for loss in (actual, expected)))


def fixed_noise(shape, **_):
    return torch.tensor(np.random.default_rng(0).standard_normal(tuple(shape), np.float32))


def gradients_of_sb3_contrib(model, batch):
    """Makes one update that changes no weight, and returns the gradients that its optimisers were given."""
    names, gradients = {tensor: name for name, tensor in model.policy.named_parameters()}, {}

    def keep(optimiser, *_):
        parameters = optimiser.param_groups[0]["params"]
        gradients.update({names.get(tensor, "log_ent_coef"): tensor.grad.clone() for tensor in parameters})

    for optimiser in filter(None, (model.actor.optimizer, model.critic.optimizer, model.ent_coef_optimizer)):
        optimiser.register_step_pre_hook(keep)
    observations, actions, following, rewards, discounts, _ = map(torch.tensor, batch)
    samples = ReplayBufferSamples(
        observations, actions, following, torch.zeros(1), rewards[:, None], discounts[:, None]
    )
    model.replay_buffer.sample, model.lr_schedule = lambda *_, **__: samples, lambda _: 0.0
    model.set_logger(Logger(None, []))
    model.train(1, len(rewards))
    return gradients


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        ("tqc", {}),
        ("tqc", {"n_critics": 3, "n_quantiles": 4, "top_quantiles_to_drop_per_net": 3, "ent_coef": 0.3}),
        ("tqc", {"n_quantiles": 1, "top_quantiles_to_drop_per_net": 0, "use_sde": True, "use_expln": True}),
        ("crossq", {"renorm_warmup_steps": 40}),
        ("crossq", CORRECTED | {"n_critics": 3, "batch_norm_eps": 0.1}),
        ("crossq", CORRECTED | {"use_sde": True, "use_expln": True, "activation_fn": "tanh"}),
        ("crossq", CORRECTED | {"net_arch": []}),
        ("crossq", {"batch_norm": False}),
    ],
    ids=str,
)
def test_gradients_and_running_statistics_are_sb3_contribs(monkeypatch, algorithm, settings):
    policy = make_policy(algorithm, VECTOR, TORQUES, batch_size=32, policy_delay=1, **settings)
    config = config_of(policy)
    # sb3-contrib's log probability loses its digits where tanh saturates, so the actor's outputs are kept small.
    last_layer = f"online.actor.{len(config.actor_layers)}"
    for name in policy.arrays.keys() & {f"{last_layer}.weight", f"{last_layer}.renorm.weight"}:
        policy.arrays[name] *= 0.02
    agent, model = create_torch_agent(config, "cpu"), CLASSES[algorithm].load(io.BytesIO(to_sb3(policy).model))
    agent.load_state(agent.state() | policy.arrays)
    agent.normals = lambda phase, like: fixed_noise(like.shape)
    agent.shared_normals = lambda phase, like: fixed_noise(like.T.shape).T
    monkeypatch.setattr(torch.distributions.normal, "_standard_normal", fixed_noise)
    batch = cases.batch(config)._replace(weights=np.ones(32, np.float32))
    batch.observations[:, 0] += 9  # This reaches the limits of the correction.

    expected = gradients_of_sb3_contrib(model, batch)
    gradients = {name: tensor.numpy() for phase in (0, 1) for name, tensor in agent.gradients(phase, batch, 0).items()}
    arrays = agent.state() | networks.with_prefix(networks.ONLINE, gradients)
    actual = weights.write_state_dict(arrays, config, algorithms.BY_TRIGA_NAME[algorithm], "Box", []) | gradients
    assert_same_gradients({name: actual[name] for name in expected}, expected, tolerance=1e-4)
    for name, buffer in model.policy.named_buffers():
        assert name.endswith(batch_renorm.BUFFERS)
        np.testing.assert_allclose(actual[name], buffer, rtol=1e-5, atol=1e-6)
    statistics = agent.take_statistics()
    assert statistics["critic_loss"] == pytest.approx(model.logger.name_to_value["train/critic_loss"], rel=1e-5)
    assert statistics["actor_loss"] == pytest.approx(model.logger.name_to_value["train/actor_loss"], rel=1e-4)


@pytest.mark.parametrize("algorithm", CLASSES)
def test_importance_weights_scale_each_samples_part_of_the_critics_gradient(algorithm):
    config = config_of(make_policy(algorithm, VECTOR, TORQUES, batch_size=16, prioritized_replay=True))
    agent, batch = create_torch_agent(config, "cpu"), cases.batch(config)
    some, others, whole = (
        agent.gradients(0, batch._replace(weights=weights), 0)
        for weights in (batch.weights, 1 - batch.weights, np.ones(16, np.float32))
    )
    assert_same_gradients({name: (some[name] + others[name]).numpy() for name in whole}, whole, tolerance=1e-4)
    assert agent.td_errors(16).shape == (16,)


@pytest.mark.parametrize(
    ("algorithm", "settings"), [("tqc", {"n_quantiles": 4}), ("crossq", {"renorm_warmup_steps": 5, "net_arch": [6]})]
)
def test_updates_that_are_replayed_as_graphs_match_eager_ones(algorithm, settings):
    config = config_of(make_policy(algorithm, VECTOR, TORQUES, batch_size=16, learning_rate=2**-10, **settings))
    agent = create_torch_agent(config, "cpu")
    agent.accelerate(TapeRecorder())
    cases.check_against_eager_updates(agent, config, tolerance=1e-3)


@pytest.mark.long
@pytest.mark.parametrize(
    ("algorithm", "device", "settings"),
    [
        ("tqc", "avx512", {"prioritized_replay": True}),
        ("tqc", "wide", {"n_critics": 3, "n_quantiles": 7, "use_sde": True, "use_expln": True}),
        ("tqc", "avx512", {"net_arch": {"pi": [], "qf": [790, 77]}, "n_quantiles": 3}),
        ("crossq", "threads", {"renorm_warmup_steps": 1, "prioritized_replay": True, "policy_delay": 2}),
        ("crossq", "wide", {"renorm_warmup_steps": 1, "net_arch": [9], "use_sde": True, "policy_delay": 1}),
        ("crossq", "avx2", {"net_arch": {"pi": [], "qf": [70, 790]}, "layer_norm": True, "dropout_rate": 0.1}),
    ],
    ids=str,
)
def test_the_kernel_matches_torch(cpu, algorithm, device, settings):
    config = config_of(make_policy(algorithm, VECTOR, TORQUES, batch_size=150, **settings))
    check_kernel(kernel_on(device, config, cpu), config)
