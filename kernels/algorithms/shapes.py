"""The sizes and rates of an algorithm on an environment, from which the composer predicts a run's speed."""

import numpy as np
from pydantic import BaseModel, Field

from triga.kernels.algorithms.common.settings import AlgorithmSettings
from triga.kernels.config import AgentConfig, OffPolicyConfig, OnPolicyConfig, PartSpec
from triga.kernels.encoders import CombinedShape
from triga.kernels.fpga.design import BitstreamRequirement
from triga.kernels.networks import CnnShape, MlpShape, RnnShape

_ADMITTED_WITHOUT_FPGA = BitstreamRequirement(obstacle="The experiment was admitted before there were FPGA kernels.")


class AlgorithmShapes(BaseModel, frozen=True, populate_by_name=True, serialize_by_alias=True):
    """The server stores these with each experiment. An alias is the key under which a field is stored."""

    is_on_policy: bool
    takes_turns: bool  # acting and learning never overlap
    envs: int
    steps_per_round: int
    updates_per_step: float
    batch: int
    transition_bytes: int = Field(alias="row_bytes")  # in a replay
    sample_bytes: int = 0  # of a transition in a batch, where that is larger than in a replay
    policy_bytes: int
    parameter_bytes: int
    phases: int
    update_flops: float
    cnn_flops: float = Field(0, alias="seeing_flops")  # of one observation's forward pass
    is_prioritized: bool
    fpga_requirements: BitstreamRequirement = Field(_ADMITTED_WITHOUT_FPGA, alias="need")

    @classmethod
    def of(cls, settings: AlgorithmSettings, config: AgentConfig) -> "AlgorithmShapes":
        part_bytes = {name: 4 * _count_weights(part) for name, part in config.parts.items()}
        is_on_policy = isinstance(config, OnPolicyConfig)
        return cls(
            is_on_policy=is_on_policy,
            takes_turns=is_on_policy or bool(settings.episodes_per_round),
            envs=config.envs,
            steps_per_round=settings.steps_per_round,
            updates_per_step=settings.updates_per_step,
            batch=config.batch_size,
            transition_bytes=config.stored_transition_bytes,
            sample_bytes=config.transition_dtype.itemsize if config.cnn else 0,
            cnn_flops=2 * config.cnn.multiply_adds if config.cnn else 0,
            policy_bytes=sum(part_bytes[name] for name in config.acting_parts),
            parameter_bytes=sum(part_bytes.values()),
            phases=max(1, len(config.phases)),
            update_flops=config.update_flops,
            is_prioritized=isinstance(config, OffPolicyConfig) and config.priorities is not None,
            fpga_requirements=BitstreamRequirement.for_config(config),
        )


def _count_weights(part: PartSpec) -> int:
    if isinstance(part, CnnShape | CombinedShape):
        return part.parameters
    return part.multiply_adds if isinstance(part, MlpShape | RnnShape) else int(np.size(part))
