"""Builds the setup message that each remote role gets when it joins."""

from triga.core.spaces import Spaces
from triga.kernels.config import AgentConfig, OffPolicyConfig
from triga.kernels.transitions import encode_dtype
from triga.workers.training import messages
from triga.workers.training.coordinator.rate_limiter import envs_per_actor
from triga.workers.training.coordinator.remote_roles import Peer, RemoteRoles
from triga.workers.training.transport.packets import RoleMessage


def build_setup(roles: RemoteRoles, config: AgentConfig, spaces: Spaces, peer: Peer) -> RoleMessage | None:
    """Returns None until the roles that this one must connect to have sent their endpoints."""
    role, number = peer.assignment.role, peer.assignment.number
    shards = roles.with_role("replay")
    if role == "actor":
        endpoints = [shard.endpoint for shard in shards if shard.endpoint]
        n_envs = envs_per_actor(config, len(roles.with_role("actor")))[number - 1]
        return messages.ActorSetup(spaces, n_envs, endpoints) if len(endpoints) == len(shards) else None
    if role not in ("replay", "sum_tree"):
        return messages.SpacesSetup(spaces)

    assert isinstance(config, OffPolicyConfig)
    capacity, tree = _shard_capacity(config, len(shards), number - 1), None
    if config.priorities:
        tree = messages.SumTreeConfig(capacity, config.priorities.alpha, config.priorities.epsilon)
    if role == "sum_tree":
        assert tree
        return messages.SumTreeSetup(tree)
    tree_peer = next((other for other in roles.with_role("sum_tree") if other.assignment.number == number), None)
    if tree_peer and not tree_peer.endpoint:
        return None
    endpoint = tree_peer.endpoint if tree_peer else None
    return messages.ShardSetup(capacity, encode_dtype(config.transition_dtype), tree, endpoint, len(shards) > 1)


def _shard_capacity(config: OffPolicyConfig, shards: int, index: int) -> int:
    """Each shard holds whole steps of all environments. The steps are dealt to the shards in turn."""
    steps = len(range(index, config.capacity // config.envs, shards))
    return max(1, steps) * config.envs
