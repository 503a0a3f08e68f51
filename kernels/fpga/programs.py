"""Each algorithm as steps for the inference unit and the training unit. Shapes are in these, and not in a bitstream."""

from typing import NamedTuple

from triga.kernels.algorithms.common.configs import ActorCriticConfig, CriticsConfig
from triga.kernels.algorithms.dqn.settings import DqnConfig
from triga.kernels.algorithms.sac.settings import SacConfig
from triga.kernels.algorithms.td3.settings import Td3Config
from triga.kernels.config import FEATURES, AgentConfig
from triga.kernels.fpga.instructions import Instruction, LossArguments, Matrix, NetworkPasses, Opcode, UnitMemory
from triga.kernels.fpga.layout import FeatureGrid, WeightLayout, vectors


class InferenceProgram(NamedTuple):
    memory: UnitMemory
    instructions: list[Instruction]
    results: Matrix
    cells: list[int]  # those of a row of results that are no padding


class TrainingProgram(NamedTuple):
    memory: UnitMemory
    heads: LossArguments
    phases: list[list[Instruction]]
    statistics: list[dict[str, int]]  # each phase's, with their slots in the tallies


def inference_program(config: AgentConfig, layout: WeightLayout, most: int) -> InferenceProgram:
    """The actor's outputs. For A3C then a box's log deviations, and the value."""
    widths = {"actor": config.networks["actor"].widths[-1]}
    if isinstance(config, ActorCriticConfig):
        widths |= {"log_std": config.dimensions, "critic": 1}
    memory, cells, column = UnitMemory(most, observations=config.features), list[int](), 0
    results, front = memory.matrix(sum(map(vectors, widths.values()))), _Front(config, layout, memory, learns=False)
    steps = front.forward(seen := memory.columns["observations"])
    for name, width in widths.items():
        if name in layout.layers:
            steps += NetworkPasses(config, layout, name, memory, False, [results.right(column)]).forward(front.of(seen))
        elif width:
            spread = Instruction(
                Opcode.SPREAD, after=results.right(column), output_grid=FeatureGrid(1, 1, vectors(width))
            )
            steps.append(spread._replace(weights=layout.spans[name].start))
        cells += range(16 * column, 16 * column + width)
        column += vectors(width)
    return InferenceProgram(memory, steps, results, cells)


def training_program(config: AgentConfig, layout: WeightLayout) -> TrainingProgram:
    if isinstance(config, ActorCriticConfig):
        return _actor_critic(config, layout)
    if isinstance(config, DqnConfig):
        return _dqn(config, layout)
    assert isinstance(config, CriticsConfig)
    return _critics(config, layout)


class _Front:
    """The convolutions before the dense networks, or nothing."""

    def __init__(self, config: AgentConfig, layout: WeightLayout, memory: UnitMemory, learns: bool) -> None:
        self._cnn = NetworkPasses(config, layout, FEATURES, memory, learns) if config.cnn else None

    def of(self, observations: Matrix) -> Matrix:
        return self._cnn.outputs if self._cnn else observations

    def forward(self, observations: Matrix, by_target: bool = False) -> list[Instruction]:
        return self._cnn.forward(observations, by_target) if self._cnn else []

    def backward(self, observations: Matrix, *networks: NetworkPasses) -> list[Instruction]:
        """Through those, and then through itself."""
        if not (cnn := self._cnn):
            return [step for network in networks for step in network.backward(observations)]
        passes = [it.backward(cnn.outputs, cnn.output_slopes, cnn.activation, at > 0) for at, it in enumerate(networks)]
        return [step for steps in (*passes, cnn.backward(observations)) for step in steps]

    def gradients(self, observations: Matrix) -> list[Instruction]:
        return self._cnn.gradients(observations) if self._cnn else []


def _heads(
    config: AgentConfig, layout: WeightLayout, memory: UnitMemory, actor: NetworkPasses, learnt: str = ""
) -> LossArguments:
    return LossArguments(
        outputs=actor.outputs,
        output_slopes=actor.output_slopes,
        actions=memory.columns["actions"],
        masks=memory.columns.get("masks", Matrix()),
        given=memory.columns["given"],
        options=memory.row(vectors(len(config.choices))),
        learnt_slopes=memory.row(vectors(config.dimensions)),
        learnt=layout.spans[learnt].start if learnt in layout.spans else -1,
        errors=memory.row(vectors(config.batch_size)).start,
        tallies=memory.row(1).start,
        choices=len(config.choices),
        dimensions=config.dimensions,
        is_masked=config.masked,
    )


def _learnt_gradient(heads: LossArguments, floats: int) -> list[Instruction]:
    step = Instruction(
        Opcode.COPIED_GRADIENT, after=heads.learnt_slopes, output_grid=FeatureGrid(1, 1, vectors(floats))
    )
    return [step] * (heads.learnt >= 0)


def _actor_critic(config: ActorCriticConfig, layout: WeightLayout) -> TrainingProgram:
    masks = config.observation_size - config.features
    memory = UnitMemory(
        config.batch_size, observations=config.features, masks=masks, actions=config.action_size, given=2
    )
    front, seen = _Front(config, layout, memory, learns=True), memory.columns["observations"]
    actor, critic = (NetworkPasses(config, layout, name, memory, True) for name in ("actor", "critic"))
    heads = _heads(config, layout, memory, actor, "log_std")._replace(
        values=critic.outputs, value_slopes=critic.output_slopes, ent_coef=config.ent_coef, vf_coef=config.vf_coef
    )
    features = front.of(seen)
    steps = [
        *front.forward(seen),
        *actor.forward(features),
        *critic.forward(features),
        Instruction(Opcode.ACTOR_CRITIC_LOSS),
    ]
    steps += [*front.backward(seen, actor, critic), *actor.gradients(features), *critic.gradients(features)]
    steps += [*_learnt_gradient(heads, config.dimensions), *front.gradients(seen)]
    names = ["loss", "policy_loss", "value_loss", "entropy_loss", *["std"] * bool(config.dimensions)]
    return TrainingProgram(memory, heads, [steps], [{name: slot for slot, name in enumerate(names)}])


def _dqn(config: DqnConfig, layout: WeightLayout) -> TrainingProgram:
    features, masks = config.features, config.observation_size - config.features
    memory = UnitMemory(config.batch_size, observations=features, following=features, masks=masks, actions=1, given=3)
    front, actor = _Front(config, layout, memory, learns=True), NetworkPasses(config, layout, "actor", memory, True)
    seen, following = memory.columns["observations"], memory.columns["following"]

    def q(observations: Matrix, by_target: bool = False) -> list[Instruction]:
        return [*front.forward(observations, by_target), *actor.forward(front.of(observations), by_target)]

    steps = [*q(following, by_target=not config.double_q), Instruction(Opcode.PICK_ACTIONS)]
    steps += [
        *q(following, by_target=True) * config.double_q,
        Instruction(Opcode.AIM_AT_Q),
        *q(seen),
        Instruction(Opcode.Q_LOSS),
    ]
    steps += [*front.backward(seen, actor), *actor.gradients(front.of(seen)), *front.gradients(seen)]
    return TrainingProgram(memory, _heads(config, layout, memory, actor), [steps], [{"loss": 0, "q_mean": 1}])


def _critics(config: CriticsConfig, layout: WeightLayout) -> TrainingProgram:
    """A critic reads an observation, and the action that lies beside it."""
    features, dimensions = config.features, config.dimensions
    pairs = {"observations": features, "actions": dimensions, "following": features, "next_actions": dimensions}
    memory = UnitMemory(config.batch_size, **pairs, again=features, tried=dimensions, given=3)
    seen, following, again = (memory.columns[name] for name in ("observations", "following", "again"))
    actor = NetworkPasses(config, layout, "actor", memory, True)
    values, value_slopes = memory.matrix(config.critics), memory.matrix(config.critics)
    critics = [
        NetworkPasses(config, layout, name, memory, True, [values.right(at), value_slopes.right(at)])
        for at, name in enumerate(config.critic_names)
    ]
    input_slopes, is_sac = memory.matrix(vectors(features) + vectors(dimensions)), isinstance(config, SacConfig)
    judges = critics if is_sac else critics[:1]
    heads = _heads(config, layout, memory, actor, "log_ent_coef")._replace(
        values=values,
        value_slopes=value_slopes,
        action_slopes=input_slopes.right(vectors(features)),
        critics=len(critics),
        judges=len(judges),
    )
    statistics = {"actor_loss": 2}
    if isinstance(config, SacConfig):
        heads = heads._replace(is_gaussian=True, ent_coef=config.ent_coef, target_entropy=config.target_entropy or 0)
        statistics |= {"ent_coef": 3, "entropy": 4} | ({"ent_coef_loss": 5} if heads.learnt >= 0 else {})
    elif isinstance(config, Td3Config):
        heads = heads._replace(noise=config.target_policy_noise, noise_clip=config.target_noise_clip)

    first = actor.forward(following, by_target=not is_sac)
    first.append(Instruction(Opcode.SQUASH, after=memory.columns["next_actions"], adds=not is_sac))
    first += [
        *(step for it in critics for step in it.forward(following, by_target=True)),
        Instruction(Opcode.AIM_AT_CRITICS),
    ]
    first += [*(step for it in critics for step in it.forward(seen)), Instruction(Opcode.CRITICS_LOSS)]
    first += [step for it in critics for step in (*it.backward(seen), *it.gradients(seen))]

    second = [*actor.forward(again), Instruction(Opcode.SQUASH, after=memory.columns["tried"])]
    second += [*(step for it in judges for step in it.forward(again)), Instruction(Opcode.JUDGE)]
    second += [step for at, it in enumerate(judges) for step in it.backward(again, input_slopes, adds=at > 0)]
    second += [
        Instruction(Opcode.UNSQUASH),
        *actor.backward(again),
        *actor.gradients(again),
        *_learnt_gradient(heads, 1),
    ]
    return TrainingProgram(memory, heads, [first, second], [{"critic_loss": 0, "q_mean": 1}, statistics])
