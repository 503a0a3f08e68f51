"""Triga's optimisers, in torch and in OpenCL, against those of torch.optim and Stable-Baselines3."""

from functools import cache, partial

import numpy as np
import pytest
import torch
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from torch import nn, optim

from tests.kernels import cases
from triga.kernels import networks
from triga.kernels.opencl.cnn import CnnKernels
from triga.kernels.opencl.runtime import Runtime, list_devices
from triga.kernels.pytorch import optimisers

REFERENCES = [
    partial(optim.Adam),
    partial(optim.Adam, betas=(0.0, 0.9), eps=1e-3, weight_decay=0.3),
    partial(optim.AdamW, betas=(0.5, 0.99), weight_decay=0.3),
    partial(optim.RMSprop),
    partial(optim.RMSprop, alpha=0.9, momentum=0.8, weight_decay=0.3),
    partial(optim.RMSprop, alpha=0.9, eps=1e-3, centered=True),
    partial(RMSpropTFLike, eps=1e-2),
    partial(RMSpropTFLike, alpha=0.8, momentum=0.5, weight_decay=0.3),
    partial(RMSpropTFLike, alpha=0.8, centered=True),
    partial(optim.SGD),
    partial(optim.SGD, momentum=0.9, dampening=0.4, weight_decay=0.3),
    partial(optim.SGD, momentum=0.9, nesterov=True),
]
CNN = cases.image_config("dqn").cnn
RATES = (0.02, 0.01, 0.03, 0.01)


def title(reference):
    return "-".join([reference.func.__name__, *reference.keywords])


def new_parameters():
    return {name: nn.Parameter(torch.tensor(array)) for name, array in CNN.initial_weights(1, 0).items()}


@cache
def gradients(step):
    rng = np.random.default_rng(step)
    return {name: rng.standard_normal(array.shape, np.float32) for name, array in CNN.initial_weights(1, 0).items()}


def train(optimiser, parameters, steps=range(4)):
    """Returns the weights and the optimiser's state after these steps, each on half of its gradient."""
    for step in steps:
        for name, parameter in parameters.items():
            parameter.grad = 0.5 * torch.tensor(gradients(step)[name])
        optimiser.param_groups[0]["lr"] = RATES[step]
        optimiser.step()
    weights = {name: parameter.detach().numpy() for name, parameter in parameters.items()}
    return networks.with_prefix(networks.ONLINE, weights) | optimisers.state_of(optimiser, parameters)


def described_and_trained(reference):
    parameters = new_parameters()
    optimiser = reference(parameters.values())
    return optimisers.describe(optimiser), train(optimiser, parameters)


@pytest.mark.parametrize("reference", REFERENCES, ids=title)
def test_the_torch_optimiser_takes_the_references_steps(reference):
    config, expected = described_and_trained(reference)
    parameters = new_parameters()
    optimiser = optimisers.create(config, parameters.values())
    assert optimisers.describe(optimiser) == config
    cases.assert_close(train(optimiser, parameters), expected)


@pytest.fixture(params=["avx512", pytest.param("gpu", marks=pytest.mark.long)])
def kernels(request, cpu):
    return CnnKernels(CNN, Runtime(list_devices()[cpu.addresses["opencl"]], cases.DEVICES[request.param][0]), 1)


def test_the_kernel_takes_the_references_steps(kernels):
    copies = (networks.ONLINE, networks.FIRST_MOMENT, networks.SECOND_MOMENT)
    for reference in REFERENCES:
        config, expected = described_and_trained(reference)
        kernels.copies = {copy: kernels.new_weights() for copy in copies}
        kernels.write(kernels.copies[networks.ONLINE], CNN.initial_weights(1, 0))
        for step, rate in enumerate(RATES):
            kernels.write(kernels.gradient, gradients(step))
            kernels.optimiser_step(config, 0.5, rate, step + 1)
        for copy in copies:
            cases.assert_close(kernels.read(kernels.copies[copy]), networks.under_prefix(copy, expected))


def test_zeros_stay_zero_in_the_kernel_even_without_an_epsilon(kernels):
    for reference in REFERENCES:
        config = optimisers.describe(reference(new_parameters().values()))._replace(eps=0.0)
        for step in (1, 2):
            kernels.optimiser_step(config, 1.0, 0.1, step)
        assert not any(array.any() for array in kernels.read(kernels.copies[networks.ONLINE]).values()), config


@pytest.mark.parametrize("saved_at", [0, 2])
@pytest.mark.parametrize(
    "reference",
    [*REFERENCES, partial(optim.Adam, amsgrad=True), partial(optim.Adagrad), partial(optim.NAdam)],
    ids=title,
)
def test_an_optimiser_resumes_exactly_from_its_state(reference, saved_at):
    parameters = new_parameters()
    expected = train(reference(parameters.values()), parameters)
    parameters = new_parameters()
    state = train(reference(parameters.values()), parameters, range(saved_at))
    resumed = reference(parameters.values())
    optimisers.load_state(resumed, parameters, state, saved_at)
    cases.assert_close(train(resumed, parameters, range(saved_at, 4)), expected, tolerance=0)


class Lookahead(optim.Adam):
    pass


def with_scheduler(parameters):
    return optim.lr_scheduler.StepLR(optim.Adam(parameters), 10).optimizer


@pytest.mark.parametrize(
    ("create", "cause"),
    [
        (optim.Adagrad, "is Adagrad"),
        (Lookahead, "Lookahead is a subclass of Adam"),
        (lambda parameters: optim.Adam([{"params": [parameter]} for parameter in parameters]), "6 parameter groups"),
        (partial(optim.AdamW, amsgrad=True), "amsgrad=True, which needs a third moment"),
        (partial(optim.RMSprop, centered=True, momentum=0.9), "centered=True and momentum"),
        (partial(optim.SGD, maximize=True), "maximize"),
        (with_scheduler, "scheduler"),
    ],
)
def test_what_the_kernel_cannot_do_is_refused_with_its_cause(create, cause):
    with pytest.raises(ValueError, match=cause):
        optimisers.describe(create(new_parameters().values()))
