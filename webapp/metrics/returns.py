"""Which metric is an experiment's return in training."""

from triga.webapp.experiments.models import Experiment

TRAINING_RETURN, EVALUATION_RETURN = "rollout/ep_rew_mean", "eval/mean_reward"
OWN_RETURN = "@return"  # as a chart's name, it draws each experiment's return, whatever that is called


def return_metric_of(experiment: Experiment) -> str:
    return experiment.return_metric or TRAINING_RETURN


def stored_name(name: str, experiment: Experiment) -> str:
    """The experiment's metric that the chart of this name draws."""
    return return_metric_of(experiment) if name == OWN_RETURN else name
