import itertools

import gymnasium
import pytest

from triga.core import checkpoints
from triga.core.spec import Spec
from triga.workers.policies import playback

_numbers = itertools.count()


@pytest.fixture
def register():
    """Registers a function that makes an environment, and gives its id."""

    def register(make, **arguments):
        name = f"Registered{next(_numbers)}-v0"
        gymnasium.register(name, make, **arguments)
        return name

    return register


@pytest.fixture
def score():
    """Plays a run's saved policy as `triga evaluate` does."""

    def score(run, warn=print, **env_kwargs):
        checkpoint = checkpoints.load_weights(run.folder, "")
        spec = Spec.model_validate(checkpoint.metadata["spec"])
        return playback.evaluate_saved(spec, checkpoint, spec.evaluation.episodes, None, env_kwargs, warn)

    return score
