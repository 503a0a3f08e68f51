"""Lists the example studies, and fills in their YAML files."""

from importlib.resources import files
from string import Template
from textwrap import indent
from typing import Any, NamedTuple

from triga.core.documents import write_yaml
from triga.core.spec import Spec
from triga.kernels.algorithms.registry import BUILT_IN_ALGORITHMS

_DEFAULT_SPEC = {"env": "CartPole-v1", "algorithm": "ppo", "steps": 20_000, "hyperparameters": {"n_steps": 512}}


class ExampleStudy(NamedTuple):
    title: str
    is_sweep: bool


EXAMPLES = {
    "tpe": ExampleStudy("Tune", True),
    "halving": ExampleStudy("Tune, stopping poor trials early", True),
    "grid": ExampleStudy("Grid", True),
    "pbt": ExampleStudy("Population-based training", True),
    "full-study": ExampleStudy("Tune, rerun on ten seeds, evaluate, record a video", False),
    "algorithms": ExampleStudy("Best of three algorithms", False),
    "curriculum": ExampleStudy("Train, then train further with other settings", False),
}


def render_example(name: str, spec: Spec | None = None) -> str:
    document = _without_defaults(spec) if spec else _DEFAULT_SPEC
    template = Template((files(__package__) / f"{name}.yaml").read_text("utf-8"))
    return template.substitute(spec=indent(write_yaml(document), "  ").rstrip(), steps=document["steps"])


def _without_defaults(spec: Spec) -> dict[str, Any]:
    document = spec.model_dump(exclude_defaults=True, exclude={"name", "seeds", "together"})
    if not spec.is_plugin:
        defaults = BUILT_IN_ALGORITHMS[spec.algorithm].settings.model_validate({}).model_dump(mode="json")
        settings = spec.hyperparameters.items()
        document["hyperparameters"] = {name: value for name, value in settings if value != defaults.get(name)}
    return document
