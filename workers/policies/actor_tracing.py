"""Gives a plug-in's policy the graph from which it exports. A built-in policy needs none, and loads no torch here."""

from collections.abc import Callable

from triga.core.checkpoints import ACTOR_GRAPH, Checkpoint
from triga.core.errors import BadInput
from triga.core.spaces import Spaces
from triga.core.spec import Spec
from triga.kernels.config import AgentConfig
from triga.workers.envs.encoding import space_json
from triga.workers.plugins import entry_points
from triga.workers.plugins.algorithms import plugin_names
from triga.workers.policies.policy import build_config


def prepare_export(policy: Checkpoint) -> Checkpoint:
    """Returns the policy as `to_onnx` and `to_c` take it. Raises BadInput.

    A plug-in that is installed is traced now. Otherwise the graph in the file is used, if there is one.
    """
    metadata = policy.metadata
    spec = Spec.model_validate(metadata["spec"])
    if not spec.has_plugin_network or (ACTOR_GRAPH in metadata and not _is_installed(spec)):
        return policy
    from triga.workers.policies.actor_graph import trace_and_compare

    space = space_json.from_json(metadata["observation_space"])
    return trace_and_compare(policy, build_config(spec, Spaces(**metadata["spaces"]), space, metadata["seed"]))


class ActorTracer:
    """Adds to each policy that a plug-in's run saves the graph of its actor, or the reason why it has none."""

    def __init__(self, config: AgentConfig, log: Callable[[str], None]) -> None:
        self._config, self._log = config, log
        self._refusal: str | None = None  # An actor that could not be traced is not tried again.

    def with_graph(self, policy: Checkpoint) -> Checkpoint:
        if not (self._config.plugin or self._config.extractor):
            return policy
        from triga.interop.policy_graph.stored_actor import with_refusal
        from triga.workers.policies.actor_graph import GraphDiffers, trace_and_compare

        if self._refusal:
            return with_refusal(policy, self._refusal)
        try:
            return trace_and_compare(policy, self._config, is_saving=True)
        except BadInput as error:
            self._refusal = None if isinstance(error, GraphDiffers) else str(error)
            self._log(str(error))
            return with_refusal(policy, str(error))


def _is_installed(spec: Spec) -> bool:
    extractor = spec.hyperparameters.get("features_extractor")
    has_algorithm = not spec.is_plugin or spec.algorithm in plugin_names()
    return has_algorithm and (not extractor or extractor in entry_points.names("extractors"))
