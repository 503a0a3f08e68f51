"""The usual studies, as text to start from."""

from importlib.resources import files
from string import Template
from textwrap import indent
from typing import Any, NamedTuple

from triga.core.documents import write_yaml
from triga.core.spec import Spec
from triga.kernels.algorithms.registry import BUILT_IN_ALGORITHMS

_USUAL_SPEC = {"env": "CartPole-v1", "algorithm": "ppo", "steps": 20_000, "hyperparameters": {"n_steps": 512}}


class Example(NamedTuple):
    title: str
    is_sweep: bool


EXAMPLES = {
    "tpe": Example("Tune", True),
    "halving": Example("Tune, stopping poor trials early", True),
    "grid": Example("Grid", True),
    "pbt": Example("Population", True),
    "full-study": Example("Tune, rerun on ten seeds, evaluate, film", False),
    "algorithms": Example("Best of three algorithms", False),
    "curriculum": Example("Train, then go on more gently", False),
}


def text_of(name: str, spec: Spec | None = None) -> str:
    document = _without_defaults(spec) if spec else _USUAL_SPEC
    template = Template((files(__package__) / "examples" / f"{name}.yaml").read_text("utf-8"))
    return template.substitute(spec=indent(write_yaml(document), "  ").rstrip(), steps=document["steps"])


def _without_defaults(spec: Spec) -> dict[str, Any]:
    document = spec.model_dump(exclude_defaults=True, exclude={"name", "seeds", "together"})
    if not spec.is_plugin:
        usual = BUILT_IN_ALGORITHMS[spec.algorithm].settings.model_validate({}).model_dump(mode="json")
        document["hyperparameters"] = {name: it for name, it in spec.hyperparameters.items() if it != usual.get(name)}
    return document
