"""The algorithms that both libraries have, and how to tell which of them a zip file holds."""

from typing import Any, NamedTuple

from triga.core.errors import BadInput, shorten
from triga.interop.sb3.records import Name, Unreadable

_ANY_POLICY = "To use the model as it is, load it with the class of the same name in triga.sb3, which takes any policy."


class Sb3Algorithm(NamedTuple):
    name: str  # of its class
    triga_name: str
    policy_module: str
    policies: tuple[str, str, str]  # the classes of MlpPolicy, CnnPolicy and MultiInputPolicy

    @property
    def is_maskable(self) -> bool:
        return self is MASKABLE_PPO

    @property
    def is_recurrent(self) -> bool:
        return self is RECURRENT_PPO

    @property
    def has_actor_target(self) -> bool:
        return self in (TD3, DDPG)


_ACTOR_CRITIC = ("ActorCriticPolicy", "ActorCriticCnnPolicy", "MultiInputActorCriticPolicy")
_MASKABLE = ("MaskableActorCriticPolicy", "MaskableActorCriticCnnPolicy", "MaskableMultiInputActorCriticPolicy")
_RECURRENT = ("RecurrentActorCriticPolicy", "RecurrentActorCriticCnnPolicy", "RecurrentMultiInputActorCriticPolicy")
PPO = Sb3Algorithm("PPO", "ppo", "stable_baselines3.common.policies", _ACTOR_CRITIC)
A2C = PPO._replace(name="A2C", triga_name="a2c")
MASKABLE_PPO = Sb3Algorithm("MaskablePPO", "ppo", "sb3_contrib.common.maskable.policies", _MASKABLE)
RECURRENT_PPO = Sb3Algorithm("RecurrentPPO", "ppo_lstm", "sb3_contrib.common.recurrent.policies", _RECURRENT)
DQN = Sb3Algorithm("DQN", "dqn", "stable_baselines3.dqn.policies", ("DQNPolicy", "CnnPolicy", "MultiInputPolicy"))
SAC = Sb3Algorithm("SAC", "sac", "stable_baselines3.sac.policies", ("SACPolicy", "CnnPolicy", "MultiInputPolicy"))
TQC = Sb3Algorithm("TQC", "tqc", "sb3_contrib.tqc.policies", ("TQCPolicy", "CnnPolicy", "MultiInputPolicy"))
CROSSQ = Sb3Algorithm("CrossQ", "crossq", "sb3_contrib.crossq.policies", ("CrossQPolicy",) * 3)  # It has no other.
TD3 = Sb3Algorithm("TD3", "td3", "stable_baselines3.td3.policies", ("TD3Policy", "CnnPolicy", "MultiInputPolicy"))
DDPG = TD3._replace(name="DDPG", triga_name="ddpg")
ON_POLICY = (PPO, A2C, MASKABLE_PPO, RECURRENT_PPO)
SOFT_ACTOR_CRITICS = (SAC, TQC, CROSSQ)  # These have the same actor and entropy coefficient.
BY_TRIGA_NAME = {
    **{algorithm.triga_name: algorithm for algorithm in (PPO, A2C, RECURRENT_PPO, DQN, *SOFT_ACTOR_CRITICS, TD3, DDPG)},
    "a3c": A2C,
}


def logged_name(name: str) -> str:
    """Returns the `algorithm` of a run that a class of this name logged. MaskablePPO stays apart from PPO."""
    return RECURRENT_PPO.triga_name if name.lower() == RECURRENT_PPO.name.lower() else name.lower()


def no_equivalent(field: str, what: str) -> BadInput:
    return BadInput.at(field, f"Triga's networks have no equivalent of {what}. {_ANY_POLICY}")


def name_of(value: Any) -> str:
    """Names a class from a file, for a message."""
    return str(value)[:200] if isinstance(value, Name) else shorten(value)


def identify(data: dict[str, Any]) -> Sb3Algorithm:
    """A file names only its policy's class. Algorithms that share one are told apart by their settings."""
    policy = data.get("policy_class")
    if not isinstance(policy, Name):
        cause = policy.reason if isinstance(policy, Unreadable) else "The file does not name its policy's class."
        raise BadInput.at("policy_class", cause)
    for algorithm in (PPO, MASKABLE_PPO, RECURRENT_PPO, DQN, *SOFT_ACTOR_CRITICS, TD3):
        if policy.module == algorithm.policy_module and policy.qualname in algorithm.policies:
            break
    else:
        raise no_equivalent("policy_class", name_of(policy))
    if algorithm is PPO and "clip_range" not in data:
        return A2C
    if algorithm is TD3 and (repr(data.get("policy_delay")), repr(data.get("target_noise_clip"))) == ("1", "0.0"):
        return DDPG
    return algorithm
