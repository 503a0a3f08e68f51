"""The usual ways in which training goes wrong, as the numbers show them, in plain words."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping

from triga.kernels.config import AgentConfig, OffPolicyConfig

_POINTS = 5  # in a row, before a trouble is named
_PAST_THE_RETURNS = 10
_COLLAPSED = 0.02  # of the largest entropy, or as a Gaussian's deviation
_EARLY = 0.5  # of the run. Later on, a policy that is sure of itself is the aim
_LARGE_KL, _STARVED = 0.1, 0.9


class Diagnostics:
    def __init__(self, config: AgentConfig) -> None:
        self._config = config
        self._reach = 0.0  # about the largest that a true value could be
        self._streaks: Counter[str] = Counter()
        self._named: set[str] = set()

    def check(self, values: Mapping[str, float], share_done: float) -> list[str]:
        """Those that are new. Each is named once."""
        found = dict(self._signs(values, share_done))
        for kind, sentence in found.items():
            self._streaks[kind] = self._streaks[kind] + 1 if sentence else 0
        new = [kind for kind in found if self._streaks[kind] >= _POINTS and kind not in self._named]
        self._named.update(new)
        return [found[kind] for kind in new]

    def _signs(self, values: Mapping[str, float], share_done: float) -> Iterator[tuple[str, str]]:
        """For each kind that these numbers speak of, what is wrong, or nothing."""
        config = self._config
        if "rollout/ep_rew_mean" in values:
            total, horizon = abs(values["rollout/ep_rew_mean"]), 1 / max(1 - config.gamma, 1e-4)
            bonus = abs(values.get("train/ent_coef", 0) * values.get("train/entropy", 0))
            self._reach = max(self._reach, 1, total, horizon * (total / values["rollout/ep_len_mean"] + bonus))
        if "train/q_mean" in values and self._reach and not config.normalisation.rewards:
            sentence = (
                f"The values are diverging: Q is {values['train/q_mean']:.3g}, and the rewards so far could give about "
                f"{self._reach:.3g}. Lower learning_rate or gamma, or move the target network more slowly."
            )
            yield "values", sentence * (abs(values["train/q_mean"]) > _PAST_THE_RETURNS * self._reach)
        if "train/entropy_loss" in values and not config.masked:
            most = sum(map(math.log, config.choices))
            spread = (
                values["train/std"] if "train/std" in values else -values["train/entropy_loss"] / most if most else 1
            )
            sentence = (
                f"The policy's entropy has collapsed after {share_done:.0%} of the run, so it no longer explores. "
                "Unless its return is already good, raise ent_coef or lower learning_rate."
            )
            yield "entropy", sentence * (spread < _COLLAPSED and share_done < _EARLY)
        if "train/approx_kl" in values:
            sentence = (
                f"Each round moves the policy far: its KL divergence is {values['train/approx_kl']:.2g}, where 0.01 is "
                "usual. Lower learning_rate or n_epochs, or set target_kl."
            )
            yield "kl", sentence * (values["train/approx_kl"] > _LARGE_KL)
        if "roles/learner_waiting" in values and isinstance(config, OffPolicyConfig) and "train/q_mean" in values:
            sentence = (
                f"The learner is starved: it waits {values['roles/learner_waiting']:.0%} of the time. "
                "More actors would make the run faster, and more updates per step would cost nothing."
            )
            yield "starved", sentence * (values["roles/learner_waiting"] > _STARVED)
