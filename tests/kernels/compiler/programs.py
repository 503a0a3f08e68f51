"""Draws small programs from the table of operations, and makes each one the loss of a plug-in."""

import random
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import nn

from tests.kernels import cases
from tests.kernels.compiler import agents, further_operations, operations
from tests.kernels.compiler.operations import WIDTH
from triga import extend
from triga.workers.backends.pytorch import create_torch_agent

PROGRAMS_PER_DECK = 4
_FUNCTIONS = operations.FUNCTIONS | further_operations.FUNCTIONS
_INPUTS = 3  # the values that a program starts with


class Statement(NamedTuple):
    """Applies operations in turn to an earlier value, and adds a skip connection. The result is a new value."""

    first: int
    operations: list[tuple[str, int]]  # each name, and the value that is its second argument
    skip: int

    def __str__(self):
        return "_".join(name for name, _ in self.operations)


def draw_program(number):
    """Programs are dealt from shuffled decks, so numbers 0 to 3 have every operation once, as do 4 to 7 and so on."""
    deck_number, hand = divmod(number, PROGRAMS_PER_DECK)
    deck = random.Random(deck_number).sample(operations.NAMES, len(operations.NAMES))
    names, rng, statements = deck[hand::PROGRAMS_PER_DECK], random.Random(number), []
    while names:
        values = range(_INPUTS + len(statements))
        first, length = rng.choice(values), rng.randint(1, 3)
        others = [value for value in values if value != first]
        statements.append(Statement(first, [(name, rng.choice(others)) for name in names[:length]], rng.choice(values)))
        del names[:length]
    return statements


class Program(nn.Module):
    def __init__(self, statements, features):
        super().__init__()
        self.statements = statements
        self.inputs = nn.ModuleList(nn.Linear(features, WIDTH) for _ in range(_INPUTS))
        names = [name for statement in statements for name, _ in statement.operations]
        self.layers = nn.ModuleDict({name: operations.MODULES[name]() for name in names if name in operations.MODULES})
        with torch.no_grad():  # A normalisation's initial weights would hide a missing product or sum.
            for parameter in self.layers.parameters():
                parameter += 0.1 * torch.randn_like(parameter)
        # Each operation's result is scaled to stay within about 2, so that no later one overflows or saturates.
        self.scales = {}
        self(torch.randn(200, features))

    def forward(self, observations):
        """Returns the value of each statement."""
        values = [layer(observations) for layer in self.inputs]
        for statement in self.statements:
            x = values[statement.first]
            for name, second in statement.operations:
                x = self.layers[name](x) if name in self.layers else _FUNCTIONS[name](x, values[second])
                if name not in self.scales:
                    self.scales[name] = min(1.0, 2 / x.abs().max().item())
                x = self.scales[name] * x
            values.append(x + 0.5 * values[statement.skip])
        return values[_INPUTS:]


class ProgramSettings(extend.EpsilonGreedySettings):
    statements: Any

    def agent(self, config, device):
        return ProgramAgent(self.statements, config, device)


class ProgramAgent(extend.OffPolicyAgent):
    """Each statement gets a statistic, so that a wrong value names its operations."""

    def __init__(self, statements, config, device):
        self.statements = statements
        super().__init__(config, device)
        self.column_weights = torch.linspace(0.5, 1.5, WIDTH)  # A sum would not notice columns in the wrong order.

    def phases(self):
        return [{"program": Program(self.statements, self.config.inputs)}]

    def targets(self):
        return []

    def actor_outputs(self, observations):
        return self.online.program.inputs[0](observations)[:, : self.config.choices[0]]

    def loss(self, phase, batch, progress):
        self.errors = 0
        for statement, value in zip(self.statements, self.online.program(batch.observations), strict=True):
            losses = (self.column_weights * value - 0.2 * batch.rewards[:, None]).square().mean(1)
            self.record(**{str(statement): losses.mean()})
            self.errors = self.errors + losses
        return (batch.weights * self.errors).mean()


def program_config(statements, batch_size, seed):
    settings = ProgramSettings(statements=statements, batch_size=batch_size, buffer_size=batch_size, learning_rate=1e-5)
    return replace(agents.config_for(settings, seed=seed), external_batches=True)


def compare_with_torch(kernel, config):
    reference = create_torch_agent(config, "cpu")
    for scale in (1, 0.5):  # The second batch also shows that nothing is left over from the first.
        batch = cases.batch(config, scale)
        actual, expected = kernel.gradients(0, batch, 0.5), reference.gradients(0, batch, 0.5)
        agents.assert_same_statistics(kernel, reference)
        agents.assert_same_gradients(actual, expected)
    actual, expected = ({"errors": agents.errors_of_an_update(agent, config)} for agent in (kernel, reference))
    cases.assert_close(actual, expected)
