"""Says which metric holds an experiment's training return."""

from triga.core.metric_points import TRAINING_RETURN
from triga.webapp.experiments.models import Experiment

OWN_RETURN = "@return"  # A chart with this name draws each experiment's return, whatever that is called.


def return_metric_of(experiment: Experiment) -> str:
    return experiment.return_metric or TRAINING_RETURN


def resolve_metric(chart_name: str, experiment: Experiment) -> str:
    """Returns the experiment's metric that the chart of this name draws."""
    return return_metric_of(experiment) if chart_name == OWN_RETURN else chart_name
