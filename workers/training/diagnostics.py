"""Watches a run's metrics for the usual ways in which training goes wrong."""

import math
from collections import Counter
from collections.abc import Mapping

from triga.kernels.config import AgentConfig, OffPolicyConfig

_POINTS_IN_A_ROW = 5  # A symptom is reported once it has lasted this long.
_MAX_Q_RATIO = 10  # Q may be this many times the largest plausible value.
_COLLAPSED_SPREAD = 0.02  # A fraction of the maximum entropy, or a Gaussian's standard deviation.
_EARLY_FRACTION = 0.5  # Later in a run, a policy with low entropy is the aim.
_LARGE_KL = 0.1
_STARVED_WAITING = 0.9


class Diagnostics:
    def __init__(self, config: AgentConfig) -> None:
        self._config = config
        self._plausible_value = 0.0  # An estimate of the largest value that the rewards so far could give.
        self._streaks: Counter[str] = Counter()
        self._reported: set[str] = set()

    def check(self, metrics: Mapping[str, float], fraction_done: float) -> list[str]:
        """Take one logged point, and return any new warnings. Each kind is returned only once."""
        warnings = []
        for symptom, warning in self._find_symptoms(metrics, fraction_done).items():
            if warning is None:
                self._streaks[symptom] = 0
                continue
            self._streaks[symptom] += 1
            if self._streaks[symptom] >= _POINTS_IN_A_ROW and symptom not in self._reported:
                self._reported.add(symptom)
                warnings.append(warning)
        return warnings

    def _find_symptoms(self, metrics: Mapping[str, float], fraction_done: float) -> dict[str, str | None]:
        """A warning, or None, for each symptom that these metrics can show."""
        config, symptoms = self._config, {}
        if "rollout/ep_rew_mean" in metrics:
            self._update_plausible_value(metrics)
        if "train/q_mean" in metrics and self._plausible_value and not config.normalisation.rewards:
            symptoms["values"] = _check_values(metrics["train/q_mean"], self._plausible_value)
        if "train/entropy_loss" in metrics and not config.masked:
            symptoms["entropy"] = _check_entropy(self._policy_spread(metrics), fraction_done)
        if "train/approx_kl" in metrics:
            symptoms["kl"] = _check_kl(metrics["train/approx_kl"])
        if "roles/learner_waiting" in metrics and "train/q_mean" in metrics and isinstance(config, OffPolicyConfig):
            symptoms["starved"] = _check_waiting(metrics["roles/learner_waiting"])
        return symptoms

    def _update_plausible_value(self, metrics: Mapping[str, float]) -> None:
        episode_return = abs(metrics["rollout/ep_rew_mean"])
        reward_per_step = episode_return / metrics["rollout/ep_len_mean"]
        entropy_bonus = abs(metrics.get("train/ent_coef", 0) * metrics.get("train/entropy", 0))
        horizon = 1 / max(1 - self._config.gamma, 1e-4)
        self._plausible_value = max(
            self._plausible_value, 1, episode_return, horizon * (reward_per_step + entropy_bonus)
        )

    def _policy_spread(self, metrics: Mapping[str, float]) -> float:
        if "train/std" in metrics:
            return metrics["train/std"]
        max_entropy = sum(math.log(options) for options in self._config.choices)
        return -metrics["train/entropy_loss"] / max_entropy if max_entropy else 1


def _check_values(q_mean: float, plausible_value: float) -> str | None:
    if abs(q_mean) > _MAX_Q_RATIO * plausible_value:
        return (
            f"The values are diverging: Q is {q_mean:.3g}, and the rewards so far could give about "
            f"{plausible_value:.3g}. Lower learning_rate or gamma, or move the target network more slowly."
        )
    return None


def _check_entropy(spread: float, fraction_done: float) -> str | None:
    if spread < _COLLAPSED_SPREAD and fraction_done < _EARLY_FRACTION:
        return (
            f"The policy's entropy has collapsed after {fraction_done:.0%} of the run, so it no longer explores. "
            "Unless its return is already good, raise ent_coef or lower learning_rate."
        )
    return None


def _check_kl(approx_kl: float) -> str | None:
    if approx_kl > _LARGE_KL:
        return (
            f"Each round moves the policy far: its KL divergence is {approx_kl:.2g}, where 0.01 is usual. "
            "Lower learning_rate or n_epochs, or set target_kl."
        )
    return None


def _check_waiting(waiting: float) -> str | None:
    if waiting > _STARVED_WAITING:
        return (
            f"The learner is starved: it waits {waiting:.0%} of the time. "
            "More actors would make the run faster, and more updates per step would cost nothing."
        )
    return None
