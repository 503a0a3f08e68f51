"""Django finds an app's models here."""

from triga.webapp.experiments.models.artifact import Artifact, Recording
from triga.webapp.experiments.models.attempt import Attempt
from triga.webapp.experiments.models.experiment import Experiment, Tag
from triga.webapp.experiments.models.launch_inputs import Code, StartingWeights
from triga.webapp.experiments.models.run import LogLine, Run, StageResult, StateTransition
from triga.webapp.experiments.models.run_details import Execution, QueueEntry, RunSummary, StudyControl

__all__ = [
    "Artifact",
    "Attempt",
    "Code",
    "Execution",
    "Experiment",
    "LogLine",
    "QueueEntry",
    "Recording",
    "Run",
    "RunSummary",
    "StageResult",
    "StartingWeights",
    "StateTransition",
    "StudyControl",
    "Tag",
]
