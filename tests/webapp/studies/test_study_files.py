"""Faulty study files are refused, and the examples are admitted."""

import pytest

from tests import harness
from tests.webapp.studies.helpers import RATE, SPEC
from triga.core.documents import read_yaml
from triga.core.errors import BadInput
from triga.webapp.studies.examples import catalogue
from triga.webapp.studies.models import Study
from triga.webapp.studies.pipelines import pipeline_file


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (
            {"search": {name: {"low": 0.1, "high": 0.9, "points": 50} for name in ("gamma", "tau")}, "method": "grid"},
            "search: This sweep has 2,500 trials and 2,500 runs",
        ),
        ({"search": RATE, "trials": 600, "seeds": 10}, "trials: This sweep has 600 trials and 6,000 runs"),
        ({"search": {"lerning_rate": [1]}}, "search.lerning_rate: Unknown key. Did you mean 'learning_rate'?"),
        ({"search": {"gamma": {"low": 0.5, "high": 2}}}, "search.gamma: Must be less than or equal to 1"),
        ({"search": {"gamma": {"low": 0, "high": 1, "log": True}}}, "search.gamma: With log, low must be above 0"),
        ({"search": {"gamma": 0.9}}, "search.gamma: Must be a list"),
        ({"search": {"env": ["a"]}}, "search.env: A sweep varies hyperparameters, env_kwargs, stop and"),
        ({"search": {"net_arch": [[8]]}, "method": "pbt"}, "search.net_arch: A population shares checkpoints"),
        (
            {"search": RATE, "halving": {"rungs": 5}},
            "halving: Trials would be scored at step 11, before the first update at 14.",
        ),
        (
            {"search": {"learning_starts": [5, 500]}, "halving": True},
            "halving: Trials would be scored at step 100, before",
        ),
        ({"search": RATE, "budget": {"time": -1.0}}, "budget.time: Must be a time with its unit"),
        ({"search": RATE, "budget": {"steps": 5}}, "budget.steps: One trial takes 900."),
        ({"search": RATE, "budget": {"time": 5}}, "budget.time: Must be a time with its unit"),
        ({"search": RATE, "spec": SPEC | {"steps": 0}}, "spec.steps: Must be greater"),
        (
            {"steps": {"a": {"do": "train", "after": "b"}, "b": {"do": "pick", "from": "a"}}},
            "steps: These form a cycle: a → b → a.",
        ),
        (
            {"steps": {"tune": {"do": "train"}, "b": {"do": "video", "from": "tunes"}}},
            "steps.b.from: There is no step 'tunes'. Did you mean 'tune'?",
        ),
        (
            {"steps": {"a": {"do": "trian"}}},
            "steps.a.do: Must be one of train, sweep, pick, continue, evaluate, video. Did you mean 'train'?",
        ),
        ({"steps": {"a": {"do": "evaluate"}}}, "steps.a.from: This is required"),
        (
            {
                "steps": {
                    "a": {"do": "train"},
                    "b": {"do": "continue", "from": "a", "steps": 5, "set": {"net_arch": [3]}},
                }
            },
            "steps.b.set.net_arch: This comes from a",
        ),
        ({"steps": {"a": {"do": "train", "set": {"env": "Nope-v0"}}}}, "steps.a.env: No worker has Nope-v0."),
    ],
)
def test_a_faulty_study_is_refused_by_name(runner, document, message):
    with pytest.raises(BadInput) as refusal:
        runner.launch("search" in document, **document)
    assert (str(refusal.value)[: len(message)], Study.objects.count()) == (message, 0)


@pytest.mark.parametrize("name", catalogue.EXAMPLES)
def test_every_template_reads_by_itself_and_from_an_experiment(name, launch):
    read = pipeline_file.read_sweep if catalogue.EXAMPLES[name].is_sweep else pipeline_file.read_pipeline
    own = launch(hyperparameters={"learning_rate": "lin_1e-3"}, env_kwargs={}).experiment.spec
    for spec in (None, own):
        _, steps = read(read_yaml(catalogue.render_example(name, spec)), [])
        assert steps[0].spec.steps == (1000 if spec else 20_000)


def test_the_shipped_studies_are_admitted(runner):
    for name in ("sweep", "pipeline"):
        document = read_yaml((harness.ROOT / f"examples/studies/{name}.yaml").read_bytes())
        assert runner.launch(name == "sweep", **document).name == document["name"]
