"""The settings of activations, LayerNorm, dropout and optimisers, from a spec to a config."""

import pytest

from tests.workers.conftest import train  # noqa: F401
from triga import extend
from triga.core.documents import read_yaml
from triga.core.errors import BadInput
from triga.core.spec import parse_spec, with_current_defaults
from triga.kernels.fpga.design import BitstreamRequirement
from triga.kernels.optimisers import OptimiserConfig
from triga.workers.envs.adapter import EnvAdapter, EnvConfig


def make_spec(algorithm, text):
    env = "CartPole-v1" if algorithm == "dqn" else "Pendulum-v1"
    return parse_spec({"env": env, "algorithm": algorithm, "steps": 99, "hyperparameters": read_yaml(f"{{{text}}}")})


def make_config(algorithm, text):
    spec = make_spec(algorithm, text)
    assert parse_spec(spec.model_dump()) == spec
    return spec.settings.config(EnvAdapter(EnvConfig(spec.env)).spaces, spec.steps, seed=1)


@pytest.mark.parametrize(
    "text",
    [
        "activation_fn: leaky_relu, dropout_rate: 0.1, layer_norm: true, optimizer_class: adamw",
        "activation_fn: LeakyReLU, dropout: 0.1, layer_norm: true, optimizer: AdamW",
        "policy_kwargs: {activation_fn: nn.LeakyReLU, dropout: 0.1, layer_norm: true, optimizer: th.optim.AdamW}",
        "activation_fn: leaky-relu, dropout_rate: 0, dropout: 0.1, layer_norm: true, optimizer_class: auto, "
        "optimizer: adamw",
    ],
)
def test_every_spelling_gives_the_same_config(text):
    config = make_config("sac", f"{text}, policy_delay: 4")
    assert (config.activation, config.dropout, config.layer_norm, config.policy_delay) == ("leaky_relu", 0.1, True, 4)
    assert config.optimiser == OptimiserConfig("adamw", weight_decay=0.01)


@pytest.mark.parametrize(
    ("algorithm", "text", "expected"),
    [
        ("dqn", "", OptimiserConfig()),
        ("ppo", "", OptimiserConfig(eps=1e-5)),
        ("ppo", "optimizer: adam", OptimiserConfig(eps=1e-5)),
        ("ppo", "optimizer_kwargs: {weight_decay: 1e-3, amsgrad: false}", OptimiserConfig(weight_decay=1e-3)),
        ("a2c", "use_rms_prop: false", OptimiserConfig(eps=1e-5)),
        ("a2c", "optimizer: RMSprop", OptimiserConfig("rmsprop")),
        ("a3c", "rms_prop_eps: 0.1, optimizer_kwargs: {alpha: 0.9}", OptimiserConfig("rmsprop", eps=0.1, alpha=0.9)),
        ("td3", "optimizer_kwargs: {betas: [0.5, 0.9]}", OptimiserConfig(betas=(0.5, 0.9))),
        (
            "sac",
            "optimizer: optax.adamw, optimizer_kwargs: {b1: 0.5}",
            OptimiserConfig("adamw", (0.5, 0.999), weight_decay=1e-4),
        ),
    ],
)
def test_an_optimiser_has_the_defaults_of_its_library(algorithm, text, expected):
    assert make_config(algorithm, text).optimiser == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("activation_fn: nn.PReLU", "activation_fn: Must be 'relu', 'tanh'"),
        ("dropout: 1", "dropout: Must be less than"),
        ("dropout: 0.1, dropout_rate: 0.2", "dropout: This is another name for dropout_rate"),
        ("layer_norm: true, net_arch: [8, 1]", "layer_norm: A layer of width 1"),
        ("optimizer: adagrad", "optimizer: Must be 'auto', 'adam'"),
        ("optimizer_class: optax.rmsprop", "optimizer_class: Optax's RMSprop differs"),
        ("optimizer_kwargs: 3", "optimizer_kwargs: Must be a mapping"),
        ("optimizer_kwargs: {amsgrad: true}", "optimizer_kwargs.amsgrad: .* third moment"),
        ("optimizer_kwargs: {lr: 0.1}", "optimizer_kwargs.lr: .* Give learning_rate"),
        ("optimizer_kwargs: {betas: [0.9, 1]}", "optimizer_kwargs.betas: Must be less than"),
        ("optimizer_kwargs: {betas: [0.9, 0.9], b1: 0}", "optimizer_kwargs.b1: This is also given in betas"),
        ("optimizer_kwargs: {momentum: 0.9}", "optimizer_kwargs.momentum: adam has no such argument"),
        (
            "optimizer: rmsprop, optimizer_kwargs: {momentum: 0.9, centered: true}",
            "optimizer_kwargs.centered: .* third",
        ),
        ("optimizer: sgd, optimizer_kwargs: {nesterov: true}", "optimizer_kwargs.nesterov: This needs a momentum"),
        ("optimizer: sgd, optimizer_kwargs: {dampening: 0.5}", "optimizer_kwargs.dampening: This has no effect"),
    ],
)
def test_a_bad_setting_is_refused_under_the_name_that_was_written(text, message):
    with pytest.raises(BadInput, match=f"^hyperparameters.{message}"):
        make_spec("sac", text)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("activation_fn: elu", "activation_fn is elu"),
        ("layer_norm: true", "layer_norm"),
        ("dropout: 0.1", "dropout_rate"),
        ("optimizer: sgd", "optimizer_class is sgd"),
        ("optimizer_kwargs: {b1: 0.5, weight_decay: 0.1}", "betas or weight_decay"),
        ("optimizer: rmsprop, optimizer_kwargs: {eps: 0.1}, policy_delay: 2", ""),
    ],
)
def test_the_fpga_names_what_its_units_cannot_do(text, named):
    obstacle = BitstreamRequirement.for_config(make_config("sac", text)).obstacle
    assert named in obstacle
    assert bool(obstacle) == bool(named)


def test_a_plug_ins_own_settings_of_these_names_keep_their_meaning():
    class Own(extend.OnPolicySettings):
        optimizer: str = "lion"
        optimizer_kwargs: list[int] = []
        dropout: float = 0.5

    settings = Own.model_validate({"optimizer": "muon", "optimizer_kwargs": [3], "dropout": 2})
    assert (settings.optimizer, settings.optimizer_kwargs, settings.dropout) == ("muon", [3], 2)
    assert settings.optimiser_config() == OptimiserConfig(eps=1e-5)


def test_a_spec_from_before_these_settings_compares_equal_to_a_new_one():
    document = make_spec("sac", "gamma: 0.5").model_dump()
    added = ("layer_norm", "dropout_rate", "optimizer_class", "optimizer_kwargs", "policy_delay")
    earlier = {name: value for name, value in document["hyperparameters"].items() if name not in added}
    assert with_current_defaults(document | {"hyperparameters": earlier}) == document


@pytest.mark.parametrize("backend", ["torch"])
def test_resuming_needs_the_same_optimiser_and_init_from_the_same_layer_norm(train):  # noqa: F811
    settings = {"net_arch": [8], "layer_norm": True, "learning_starts": 10}
    first = train("CartPole-v1", 20, optimizer="sgd", **settings)
    refused = train("CartPole-v1", 40, folder=first.folder, **settings)
    assert "optimizer_class sgd, and the spec gives auto" in refused.ended.reason
    spec = {"init_from": str(first.folder)}
    assert train("CartPole-v1", 20, spec=spec, dropout=0.1, **settings).ended.state == "finished"
    assert "norm.bias is of shape (8,) in the file" in train("CartPole-v1", 20, spec=spec, net_arch=[8]).ended.reason
