"""The programs of the inference unit and the training unit. Shapes are in these, and not in a bitstream."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from triga.kernels.algorithms import registry
from triga.kernels.algorithms.common.configs import CriticsConfig
from triga.kernels.config import AgentConfig, OnPolicyConfig
from triga.kernels.fpga.instructions import Instruction, LossArguments, Matrix, Opcode, UnitMemory
from triga.kernels.fpga.layout import FeatureGrid, WeightLayout, vectors
from triga.kernels.fpga.passes import EncoderPasses, NetworkPasses


class InferenceProgram(NamedTuple):
    memory: UnitMemory
    instructions: list[Instruction]
    results: Matrix
    result_indices: list[int]  # the elements of a row of results that are not padding


class TrainingProgram(NamedTuple):
    memory: UnitMemory
    loss_arguments: LossArguments
    phases: list[list[Instruction]]
    statistics: list[dict[str, int]]  # for each phase, each statistic's index in the vector that the losses return


@dataclass(frozen=True)
class FpgaImplementation:
    """What an algorithm's registry entry names for this back end."""

    training_program: Callable[[Any, WeightLayout], TrainingProgram]
    agent: Callable[[Any, Any], Any]  # creates the agent from a config and an FpgaBoard


def inference_program(config: AgentConfig, layout: WeightLayout, max_samples: int) -> InferenceProgram:
    """A row of its results is the actor's outputs and then, on-policy, a Box's log_std and the value."""
    widths = {"actor": config.networks["actor"].widths[-1]}
    if isinstance(config, OnPolicyConfig):
        widths |= {"log_std": config.dimensions, "critic": 1}
    memory = UnitMemory(max_samples, observations=config.features)
    observations = memory.columns["observations"]
    results = memory.allocate_matrix(sum(map(vectors, widths.values())))
    encoder = EncoderPasses(config, layout, memory, learns=False)
    program = encoder.forward(observations)
    result_indices: list[int] = []
    column = 0
    for name, width in widths.items():
        outputs = results.from_column(column)
        if name in layout.layers:
            network = NetworkPasses(config, layout, name, memory, learns=False, outputs=outputs)
            program += network.forward(encoder.features(observations))
        elif width:
            grid, row = FeatureGrid(1, 1, vectors(width)), layout.spans[name].start
            program.append(Instruction(Opcode.BROADCAST, outputs=outputs, output_grid=grid, weights=row))
        result_indices += range(16 * column, 16 * column + width)
        column += vectors(width)
    return InferenceProgram(memory, program, results, result_indices)


def training_program(config: AgentConfig, layout: WeightLayout) -> TrainingProgram:
    implementation: FpgaImplementation = registry.load_implementation(config, "fpga")
    return implementation.training_program(config, layout)


def loss_arguments(
    config: AgentConfig, layout: WeightLayout, memory: UnitMemory, actor: NetworkPasses, parameter: str = ""
) -> LossArguments:
    """Returns the arguments that all losses share. `parameter` names a learnt vector that is no network."""
    return LossArguments(
        outputs=actor.outputs,
        output_grads=actor.output_grads,
        actions=memory.columns["actions"],
        masks=memory.columns.get("masks", Matrix()),
        batch_scalars=memory.columns["batch_scalars"],
        options=memory.allocate_row(vectors(len(config.choices))),
        parameter_grads=memory.allocate_row(vectors(config.dimensions)),
        parameter_row=layout.spans[parameter].start if parameter in layout.spans else -1,
        errors=memory.allocate_row(vectors(config.batch_size)).start,
        statistics=memory.allocate_row(1).start,
        choices=len(config.choices),
        dimensions=config.dimensions,
        is_masked=config.masked,
    )


def parameter_gradient(arguments: LossArguments, size: int) -> list[Instruction]:
    """Returns the instruction that sends the gradient of log_std or log_ent_coef, if the agent learns one."""
    if arguments.parameter_row < 0:
        return []
    grid = FeatureGrid(1, 1, vectors(size))
    return [Instruction(Opcode.COPIED_GRADIENT, outputs=arguments.parameter_grads, output_grid=grid)]


def critics_training_program(
    config: CriticsConfig, layout: WeightLayout, actor_statistics: dict[str, int], is_gaussian: bool, **settings: Any
) -> TrainingProgram:
    """Returns the two phases of an actor with Q networks. `settings` are fields of LossArguments.

    A Gaussian actor samples its own next actions, and is trained on the minimum of all critics. A deterministic one
    takes its next actions from its target network, with noise, and is trained on the first critic.
    """
    features, dimensions = config.features, config.dimensions
    # A critic reads an observation and the column that follows it, so each column of actions has its own observations.
    memory = UnitMemory(
        config.batch_size,
        observations=features,
        actions=dimensions,
        next_observations=features,
        next_actions=dimensions,
        actor_observations=features,
        actor_actions=dimensions,
        batch_scalars=3,
    )
    columns = memory.columns
    actor = NetworkPasses(config, layout, "actor", memory, learns=True)
    values, value_grads = memory.allocate_matrix(config.critics), memory.allocate_matrix(config.critics)
    critics = []
    for number, name in enumerate(config.critic_names):
        outputs, grads = values.from_column(number), value_grads.from_column(number)
        critics.append(NetworkPasses(config, layout, name, memory, learns=True, outputs=outputs, output_grads=grads))
    actor_critics = critics if is_gaussian else critics[:1]
    input_grads = memory.allocate_matrix(vectors(features) + vectors(dimensions))
    arguments = loss_arguments(config, layout, memory, actor, "log_ent_coef")._replace(
        values=values,
        value_grads=value_grads,
        action_grads=input_grads.from_column(vectors(features)),
        critics=len(critics),
        actor_critics=len(actor_critics),
        is_gaussian=is_gaussian,
        **settings,
    )

    observations, next_observations = columns["observations"], columns["next_observations"]
    critic_phase = actor.forward(next_observations, use_target=not is_gaussian)
    critic_phase.append(Instruction(Opcode.SQUASH, outputs=columns["next_actions"], accumulates=not is_gaussian))
    for critic in critics:
        critic_phase += critic.forward(next_observations, use_target=True)
    critic_phase.append(Instruction(Opcode.CRITIC_TARGETS))
    for critic in critics:
        critic_phase += critic.forward(observations)
    critic_phase.append(Instruction(Opcode.CRITIC_LOSS))
    for critic in critics:
        critic_phase += critic.backward(observations) + critic.gradients(observations)

    observations = columns["actor_observations"]
    actor_phase = actor.forward(observations)
    actor_phase.append(Instruction(Opcode.SQUASH, outputs=columns["actor_actions"]))
    for critic in actor_critics:
        actor_phase += critic.forward(observations)
    actor_phase.append(Instruction(Opcode.ACTOR_LOSS))
    for number, critic in enumerate(actor_critics):
        actor_phase += critic.backward(observations, input_grads, accumulates=number > 0)
    actor_phase.append(Instruction(Opcode.SQUASH_BACKWARD))
    actor_phase += actor.backward(observations) + actor.gradients(observations) + parameter_gradient(arguments, 1)

    statistics = [{"critic_loss": 0, "q_mean": 1}, {"actor_loss": 2, **actor_statistics}]
    return TrainingProgram(memory, arguments, [critic_phase, actor_phase], statistics)
