"""A study is refused at launch if its trials would be one run under different labels."""

import pytest

from triga.core.errors import BadInput
from triga.core.protocol import ProbeRequest
from triga.kernels.algorithms.common.settings import RunWarning
from triga.kernels.algorithms.ppo.settings import PpoSettings
from triga.webapp.experiments.launching import probes
from triga.webapp.studies.models import Study
from triga.workers.daemon.runners import probing


def spec(algorithm="dqn", **settings):
    return {"env": "CartPole-v1", "algorithm": algorithm, "steps": 5000, "hyperparameters": settings}


@pytest.mark.parametrize(
    ("base", "search", "refusal"),
    [
        (
            spec(gamma=0),
            {"n_steps": [1, 3]},
            "search.n_steps: 1 and 3 would give the same run. This has no effect with",
        ),
        (spec("a2c", n_steps=1), {"gae_lambda": {"low": 0.5, "high": 0.9}}, "search.gae_lambda: 0.5 and 0.9 would"),
        (spec("ppo", n_epochs=1, n_steps=64), {"clip_range": [0.1, 0.3], "gamma": [0.9, 0.99]}, "search.clip_range: "),
        (spec(), {"buffer_size": [100, 10**4, 10**5]}, "10000 and 100000 would give the same run. Both hold all 5,000"),
        (spec(train_freq=256), {"target_update_interval": [10, 100]}, "Both copy the network before every round"),
        (spec(), {"target_update_interval": [10**4, 10**5]}, "The target network will never be updated"),
        (spec(learning_starts=1000), {"exploration_fraction": [0.1, 0.2]}, "play is random until step 1,000"),
        (spec("ppo", n_steps=32), {"batch_size": [32, 64]}, "a batch is at most one rollout"),
        (spec(), {"action_masks": ["auto", False]}, "nothing depends on the difference"),
        (spec(learning_starts=5000), {"gamma": [0.9, 0.99]}, "search: No trial would make an update."),
        (spec(gamma=0, n_steps=3), {"batch_size": [8, 16]}, "spec.hyperparameters.n_steps: This has no effect"),
    ],
)
def test_a_sweep_over_a_setting_without_effect_is_refused(sweep, base, search, refusal):
    with pytest.raises(BadInput) as caught:
        sweep(spec=base, search=search, method="grid")
    assert refusal in str(caught.value)
    assert not Study.objects.exists()


@pytest.mark.parametrize(
    ("base", "search"),
    [
        (spec(gamma=0), {"n_steps": [1, 3], "gamma": [0, 0.9]}),
        (spec(gamma=0, n_steps=3), {"gamma": [0, 0.9]}),
        (spec("ppo"), {"n_steps": [32, 128], "batch_size": [64, 128]}),
        (spec(), {"buffer_size": [100, 10**5], "learning_starts": [100, 10**4], "gradient_steps": [1, -1]}),
        (spec(), {"target_update_interval": [4, 8, 10**4], "exploration_final_eps": [0.01, 0.1], "train_freq": [1, 4]}),
    ],
)
def test_a_setting_with_an_effect_in_some_trials_is_swept(sweep, base, search):
    assert sweep(spec=base, search=search, method="grid").state == "running"


def test_a_refusal_quotes_the_warning_about_its_setting_whatever_the_wording(sweep, monkeypatch):
    warnings = [RunWarning(["gamma"], "This only mentions batch_size."), RunWarning(["batch_size"], "Other words.")]
    monkeypatch.setattr(PpoSettings, "warnings", lambda *_: iter(warnings))
    with pytest.raises(BadInput, match=r"would give the same run\. Other words\.$"):
        sweep(spec=spec("ppo", n_steps=32), search={"batch_size": [32, 64]}, method="grid")


def test_a_pipelines_step_is_refused_for_what_it_sets_and_not_for_what_it_inherits(pipeline):
    first = {"do": "train", "set": {"n_steps": 3}}
    pipeline(first=first, second={"do": "train", "from": "first", "set": {"gamma": 0}})
    with pytest.raises(BadInput, match=r"^steps\.second\.set\.hyperparameters\.double_q: This has no effect"):
        pipeline(first=first, second={"do": "train", "from": "first", "set": {"gamma": 0, "double_q": True}})


def test_a_search_that_switches_her_on_needs_an_environment_with_goals(sweep, monkeypatch):
    def probe_here(host, experiment):
        return probing.probe(ProbeRequest(spec=experiment.spec), [])

    monkeypatch.setattr(probes, "probe_environment", probe_here)
    with pytest.raises(BadInput, match="achieved_goal"):
        sweep(spec=spec(), search={"replay_buffer_class": ["ReplayBuffer", "HerReplayBuffer"]}, method="grid")
    assert not Study.objects.exists()
