"""A plug-in's policy exports to ONNX and C."""

import random
import subprocess
import sys

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import triga
from tests.interop.exports import VECTOR, RandomPolicy, assert_same_actions, c_actions, onnx_actions
from tests.kernels.compiler import further_operations, operations
from tests.kernels.compiler.papers import extractors
from tests.kernels.compiler.papers.awr import AwrSettings
from tests.kernels.compiler.papers.c51 import C51Settings
from tests.kernels.compiler.papers.munchausen_iqn import MunchausenIqnSettings
from tests.kernels.compiler.papers.truncated_quantiles import TruncatedQuantilesSettings
from tests.marks import long
from triga.core import checkpoints
from triga.core.errors import BadInput
from triga.interop.c_export import to_c
from triga.interop.onnx_export import to_onnx
from triga.interop.policy_graph import from_trace, stored_actor
from triga.kernels.algorithms import registry
from triga.kernels.compiler.operations.pointwise import FORMULAS
from triga.workers.plugins import entry_points
from triga.workers.policies import actor_graph
from triga.workers.policies.actor_tracing import ActorTracer, prepare_export

UNBOUNDED = spaces.Box(-np.inf, np.inf, (operations.WIDTH,))
DICT = spaces.Dict(grid=spaces.Box(0, 1, (2, 3)), room=spaces.Discrete(4), speed=spaces.Box(-1, 1, (2,)))
ODD_BOXES = spaces.Dict(
    count=spaces.Box(0, 9, (1,), np.int64), flags=spaces.Box(0, 1, (2,), bool), free=spaces.Box(-1, np.inf, (3,), float)
)
_NOT_EXPORTED = {"lgamma", "beta"}  # ONNX has no lgamma.
_OVER_THE_BATCH = {*operations.OVER_THE_BATCH, "covariance", "log_by_mask", "joint_batch"}
_OVER_THE_BATCH |= {"cross_entropy", "binary_cross_entropy", "kl_div"}
FUNCTIONS = operations.FUNCTIONS | further_operations.FUNCTIONS
NAMES = [name for name in (*FUNCTIONS, *operations.MODULES) if name not in _NOT_EXPORTED | _OVER_THE_BATCH]
QUICK = ("assign_columns", "matrix", "embedding")


@pytest.fixture
def install(monkeypatch):
    """Makes an object what every entry point names."""
    monkeypatch.setattr(registry, "_plugins", {})

    def install(plugin):
        monkeypatch.setattr(entry_points, "load", lambda kind, name, field: plugin)
        monkeypatch.setattr(entry_points, "names", lambda kind: ["own"])

    return install


class Applying(nn.Module):
    """An extractor that applies a function to two projections of the observation."""

    def __init__(self, space, function, module=None):
        super().__init__()
        self.first, self.second = nn.Linear(4, operations.WIDTH), nn.Linear(4, operations.WIDTH)
        self.function, self.module = function, module

    def forward(self, observations):
        x = self.first(observations)
        return self.module(x) if self.module else self.function(x, self.second(observations))


def applying(install, function=None, module=lambda: None):
    install(lambda space: Applying(space, function, module()))
    return RandomPolicy("ppo", spaces.Box(-1, 1, (4,)), UNBOUNDED, features_extractor="own", net_arch=[])


def check(policy, folder, count=40):
    file, samples = prepare_export(policy.file), policy.samples(count)
    checkpoints.save(folder / "policy.safetensors", file)
    file, expected = checkpoints.load(folder / "policy.safetensors"), policy.predict(samples)
    assert_same_actions(onnx_actions(file, samples), expected)
    assert_same_actions(c_actions(file, samples, folder), expected)


@pytest.mark.parametrize("name", [name if name in QUICK else long(name) for name in NAMES])
def test_each_operation_that_compiles_for_one_sample_exports(install, tmp_path, name):
    is_module = name in operations.MODULES
    check(
        applying(install, module=operations.MODULES[name]) if is_module else applying(install, FUNCTIONS[name]),
        tmp_path,
    )


def test_every_pointwise_formula_of_acting_has_a_translation():
    assert FORMULAS.keys() - from_trace.POINTWISE.keys() == {"lgamma", "tanh_backward", "threshold_backward"}


@pytest.mark.parametrize(
    ("algorithm", "extractor", "observations", "actions", "settings"),
    [
        ("ppo", extractors.SmallCnn, spaces.Box(0, 255, (2, 8, 6), np.uint8), UNBOUNDED, {}),
        long("ppo", extractors.CombinedExtractor, DICT, spaces.MultiDiscrete([3, 4]), {"normalize": True}),
        long("sac", extractors.ResidualExtractor, VECTOR, spaces.Box(2, 6, (2,)), {"use_sde": True, "net_arch": [9]}),
        long(
            "dqn",
            extractors.RegularisedExtractor,
            VECTOR,
            spaces.Discrete(9),
            {"described": {"masks": "action_masks()"}},
        ),
        long("a2c", extractors.CombinedExtractor, ODD_BOXES, UNBOUNDED, {}),
    ],
)
def test_an_extractor_exports(install, tmp_path, algorithm, extractor, observations, actions, settings):
    install(extractor)
    policy = RandomPolicy(algorithm, observations, actions, features_extractor="own", **settings)
    check(policy, tmp_path)


@pytest.mark.long
@pytest.mark.parametrize(
    ("settings", "actions"),
    [(C51Settings, spaces.Discrete(9)), (TruncatedQuantilesSettings, VECTOR), (AwrSettings, VECTOR)],
)
def test_an_algorithm_from_a_paper_exports(install, tmp_path, settings, actions):
    install(settings)
    check(RandomPolicy("own", VECTOR, actions), tmp_path)


def test_both_sides_of_a_branch_on_a_weight_are_exported(install, tmp_path):
    class Switch(nn.Linear):
        def forward(self, x):
            return x.sin() if self.bias[0] > self.bias[1] else x.cos()

    check(applying(install, module=lambda: Switch(1, 2)), tmp_path)


def test_a_modules_name_stays_inert_in_the_header(install, tmp_path):
    class Named(nn.Module):
        def __init__(self):
            super().__init__()
            for name in ("x[1]; #error é", "x 1 error", "", "*/"):
                self.add_module(name or "_", nn.Linear(6, 6))

        def forward(self, x):
            return sum(layer(x) for layer in self.children())

    check(applying(install, module=Named), tmp_path)


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        return x * self.calls


@pytest.mark.parametrize(
    ("function", "module", "message"),
    [
        (FUNCTIONS["lgamma"], None, "ONNX has no operator for lgamma. See `compiler/further_operations.py"),
        (lambda x, y: x + torch.randn_like(x), None, r"draws random numbers \(randn\).*test_actor_tracing.py"),
        (lambda x, y: x - y.amax(0), None, "amax combines the samples of a batch"),
        (lambda x, y: torch.special.i0(x), None, "i0 needs i0, which is not supported"),
        (lambda x, y: x * len(x), None, "outputs differ from torch's by up to"),
        (None, Counting, "Acting writes to .*calls"),
    ],
)
def test_what_cannot_be_exported_is_refused_by_name(install, function, module, message):
    policy = applying(install, function, module or (lambda: None))
    saved = ActorTracer(policy.config, print).with_graph(policy.file)
    for export, file in ((prepare_export, policy.file), (to_onnx, saved), (to_c, saved)):
        with pytest.raises(BadInput, match=f"^The policy cannot be exported to ONNX or C. [^`]*{message}"):
            export(file)


@pytest.mark.parametrize(("function", "traces"), [(lambda x, y: torch.special.i0(x), 1), (lambda x, y: x * len(x), 2)])
def test_a_run_traces_again_only_if_the_refusal_may_depend_on_the_weights(install, function, traces):
    policy, lines = applying(install, function), []
    tracer = ActorTracer(policy.config, lines.append)
    first, second = tracer.with_graph(policy.file), tracer.with_graph(policy.file)
    assert first.metadata == second.metadata
    assert len(lines) == traces
    assert lines[0].endswith(second.metadata["actor_graph"]["refusal"])


def test_a_long_actor_is_traced_only_by_the_export(install, monkeypatch, tmp_path):
    monkeypatch.setattr(actor_graph, "_MAX_OPERATIONS_WHILE_SAVING", 20)
    policy = applying(install, lambda x, y: sum(x * (number / 50) for number in range(10)))
    policy.file = ActorTracer(policy.config, print).with_graph(policy.file)
    with pytest.raises(BadInput, match=r"a run traces up to 20\. Download the policy"):
        to_c(policy.file)
    check(policy, tmp_path)
    monkeypatch.setattr(stored_actor, "MAX_NODES", 20)
    with pytest.raises(BadInput, match="torch's operations, and an export has up to 20"):
        prepare_export(policy.file)


def test_large_tables_of_positions_are_refused(install, monkeypatch):
    monkeypatch.setattr(from_trace, "_MAX_POSITIONS", 2)
    with pytest.raises(BadInput, match="rearranges over 2 values"):
        prepare_export(applying(install, lambda x, y: torch.cat([x[:, ::2], y[:, ::2]], 1)).file)


def test_tracing_leaves_the_random_numbers_of_training_alone(install):
    policy = applying(install, module=lambda: nn.LeakyReLU(np.random.rand() + random.random()))
    before = np.random.get_state()[2], random.getstate(), torch.get_rng_state().tolist()
    assert "nodes" in ActorTracer(policy.config, print).with_graph(policy.file).metadata["actor_graph"]
    assert (np.random.get_state()[2], random.getstate(), torch.get_rng_state().tolist()) == before


@pytest.mark.long
@pytest.mark.parametrize("backend", ["torch"])
def test_a_run_whose_actor_cannot_be_traced_saves_its_policies_and_says_so_once(train, install):
    install(lambda space: Applying(space, lambda x, y: torch.special.i0(x)))
    run = train("CartPole-v1", 20, spec={"evaluation": {"every": 10, "episodes": 1}}, features_extractor="own")
    assert sum("i0 needs i0, which is not supported" in str(event) for event in run.events) == 1
    for name in (checkpoints.POLICY, checkpoints.BEST):
        assert triga.load(run.folder / name).predict(np.zeros(4, np.float32)) in (0, 1)
        with pytest.raises(BadInput, match="i0 needs i0, which is not supported"):
            to_onnx(checkpoints.load(run.folder / name))


@pytest.mark.long
def test_an_algorithm_that_samples_while_it_acts_is_refused(install):
    install(MunchausenIqnSettings)
    with pytest.raises(BadInput, match=r"draws random numbers \(rand\).*munchausen_iqn.py"):
        prepare_export(RandomPolicy("own", VECTOR, spaces.Discrete(3)).file)


def test_a_file_without_a_graph_needs_its_plugin(install, monkeypatch):
    policy = applying(install, FUNCTIONS["sin"])
    traced = prepare_export(policy.file)
    with pytest.raises(BadInput, match="run triga export on it where the plug-in is installed"):
        to_c(policy.file)
    monkeypatch.undo()
    assert prepare_export(traced) is traced
    with pytest.raises(BadInput, match="No package here registers 'own'"):
        prepare_export(policy.file)


def test_a_damaged_graph_is_refused_or_gives_a_header_without_its_text(install):
    file = prepare_export(applying(install, FUNCTIONS["softmax"]).file)
    nodes, generator, refused = file.metadata["actor_graph"]["nodes"], np.random.default_rng(0), 0
    changes = [{"operator": name} for name in ("Loop", "Gemm", "Gather", "Slice", "Transpose", "Where", "Expand")]
    changes += [{"inputs": inputs} for inputs in ([], [999], [-1], ["#error"], [0, 0], [0, "actor_graph.0"])]
    changes += [{"attributes": attributes} for attributes in ({"perm": "#error"}, {"perm": [9]}, {"#error": 1})]
    for change in changes * 4:
        position = generator.integers(len(nodes))
        original, nodes[position] = nodes[position], nodes[position] | change
        try:
            assert b"error" not in to_c(file)
        except (KeyError, TypeError, ValueError):  # The server answers these with a refusal.
            refused += 1
        nodes[position] = original
    assert refused > 3 * len(changes)


@pytest.mark.long
@pytest.mark.parametrize("backend", ["torch"])
def test_a_runs_policies_export_in_a_process_without_the_plugin(train, plugin_folder, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(plugin_folder)
    settings = {"n_quantiles": 4, "normalize": True, "features_extractor": "fourier"}
    run = train("Doors-v0", 20, "qrdqn", spec={"evaluation": {"every": 10, "episodes": 1}}, **settings)
    masks = np.random.default_rng(0).permuted(np.tile([True, True, False, False], (30, 1)), axis=1)
    samples = [(np.float32(mask), mask) for mask in masks]
    triga.load(run.folder).save(tmp_path / "copy.safetensors")
    for path in (run.folder / checkpoints.BEST, tmp_path / "copy.safetensors"):
        file, policy = checkpoints.load(path), triga.load(path)
        expected = [policy.predict(*sample) for sample in samples]
        assert_same_actions(onnx_actions(file, samples), expected)
        assert_same_actions(c_actions(file, samples, tmp_path), expected)
    script = (
        "import sys, pathlib; from triga.core import checkpoints; from triga.interop.c_export import to_c\n"
        "sys.stdout.buffer.write(to_c(checkpoints.load(pathlib.Path(sys.argv[1]))))\n"
        "assert not {'torch', 'gymnasium', 'triga_example'} & sys.modules.keys()"
    )
    assert subprocess.run([sys.executable, "-c", script, path], capture_output=True, check=True).stdout == to_c(file)
