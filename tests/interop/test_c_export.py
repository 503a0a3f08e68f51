import re
from typing import get_args

import numpy as np
import pytest
from gymnasium import spaces

from tests.interop import recurrent
from tests.interop.exports import VECTOR, WARNINGS, RandomPolicy, assert_same_actions, c_actions, c_inputs, run_tool
from tests.marks import long
from triga.core.errors import BadInput
from triga.interop import policy_files
from triga.interop.c_export import body, to_c
from triga.kernels.activations import Activation
from triga.kernels.algorithms.registry import BUILT_IN_ALGORITHMS

MIXED = spaces.Dict(
    image=spaces.Box(0, 255, (2, 2, 3), np.uint8),
    more=spaces.Tuple(
        [spaces.Discrete(3, start=-1), spaces.MultiDiscrete([[2, 3]], start=[[1, 0]]), spaces.MultiBinary(2)]
    ),
    speed=spaces.Box(-2, 2, ()),
    unused=spaces.Box(-2, 2, (0,)),
)
OBSERVATIONS = {
    "box": spaces.Box(-3, 3, (2, 3), np.float64),
    "discrete": spaces.Discrete(30, start=-2),
    "multi_discrete": spaces.MultiDiscrete([4, 2, 5], start=[1, 0, -3]),
    "multi_binary": spaces.MultiBinary([2, 4]),
    "mixed": MIXED,
}
ACTIONS = {
    "Discrete": spaces.Discrete(9, start=-1),
    "MultiDiscrete": spaces.MultiDiscrete([[4, 3]], start=[[1, -1]]),
    "MultiBinary": spaces.MultiBinary(6),
    "Box": spaces.Box(np.float32([2, -1]), np.float32([6, 0])),
}
MASKED = {"masks": "action_masks()"}
PAIRS = [
    (name, kind)
    for name, entry in BUILT_IN_ALGORITHMS.items()
    for kind in entry.settings.action_kinds
    if kind in ACTIONS
]


def every_combination():
    """The default tests have each algorithm with each kind of action, and the kinds of observation in turn."""
    for number, pair in enumerate(PAIRS):
        for position, observations in enumerate(OBSERVATIONS):
            yield (*pair, observations) if position == number % len(OBSERVATIONS) else long(*pair, observations)


def check(policy, folder, count=60, **options):
    samples = policy.samples(count)
    if policy.loaded.is_recurrent:
        actual = recurrent.c_actions(policy, policy.file, samples, folder, **options)
        assert_same_actions(actual, recurrent.predicted_actions(policy.loaded, samples))
    else:
        assert_same_actions(c_actions(policy.file, samples, folder, **options), policy.predict(samples))


@pytest.mark.parametrize(("algorithm", "actions", "observations"), list(every_combination()))
def test_the_header_gives_the_policys_own_actions(tmp_path, algorithm, actions, observations):
    space = (
        spaces.Box(-0.5, 0.7, (2, 2)) if actions == "Box" and algorithm in ("ppo", "ppo_lstm", "a2c", "a3c") else None
    )
    settings = {"net_arch": [24, 16]} | ({"lstm_hidden_size": 12} if algorithm == "ppo_lstm" else {})
    check(RandomPolicy(algorithm, OBSERVATIONS[observations], space or ACTIONS[actions], **settings), tmp_path)


@pytest.mark.parametrize(
    ("algorithm", "observations", "actions", "settings"),
    [
        ("dqn", MIXED, ACTIONS["Discrete"], {"normalize": {"clip_obs": 1}, "described": MASKED}),
        ("ppo", VECTOR, ACTIONS["MultiDiscrete"], {"normalize": True, "described": MASKED}),
        ("a2c", VECTOR, ACTIONS["MultiBinary"], {"net_arch": [], "described": MASKED}),
        ("sac", spaces.Box(-9, 9, (5,)), ACTIONS["Box"], {"net_arch": [9], "use_sde": True}),
        ("td3", VECTOR, spaces.Box(0, 90, (1, 2), np.int32), {"net_arch": [9]}),
        ("ppo", VECTOR, spaces.Box(np.float32([-0.1, -np.inf]), np.float32([0.1, np.inf])), {"use_sde": True}),
        ("ppo", spaces.Box(-3, 3, (1,)), spaces.Box(-1e300, 1e300, (), np.float64), {"net_arch": [1]}),
        ("dqn", VECTOR, ACTIONS["Discrete"], {"layer_norm": True, "dropout": 0.5}),
    ],
)
def test_it_holds_the_normaliser_the_mask_and_the_scaling(tmp_path, algorithm, observations, actions, settings):
    check(RandomPolicy(algorithm, observations, actions, **settings), tmp_path, optimisation="-O2")


@pytest.mark.parametrize("activation", get_args(Activation))
def test_each_activation(tmp_path, activation):
    observations, actions = spaces.Box(-8, 8, (4,)), spaces.Box(-np.inf, np.inf, (3,))
    check(RandomPolicy("ppo", observations, actions, net_arch=[16], activation_fn=activation), tmp_path)


@pytest.mark.parametrize(
    ("algorithm", "cnn", "shape"),
    [
        ("a2c", "small", (22, 28, 3)),
        long("ppo", "nature", (4, 84, 84)),
        long("a3c", "small", (30, 21)),
        long("ppo", "nature", (2, 40, 37, 3)),
    ],
)
def test_each_convolutional_network(tmp_path, algorithm, cnn, shape):
    policy = RandomPolicy(algorithm, spaces.Box(0, 255, shape, np.uint8), spaces.Box(-9, 9, (3,)), cnn=cnn)
    check(policy, tmp_path, count=5)


@pytest.mark.long
@pytest.mark.parametrize("optimisation", ["-O0", "-O3"])
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize(("algorithm", "actions"), PAIRS)
def test_gcc_and_clang_give_no_warning(tmp_path, algorithm, actions, compiler, optimisation):
    settings = {"described": MASKED} if actions != "Box" else {}
    policy = RandomPolicy(algorithm, MIXED, ACTIONS[actions], net_arch=[64, 64], layer_norm=True, **settings)
    check(policy, tmp_path, optimisation=optimisation, compiler=compiler)
    (tmp_path / "unused.c").write_text('#include "policy.h"\n')
    run_tool(compiler, "-std=c99", *WARNINGS, optimisation, "-c", "unused.c", cwd=tmp_path)


@pytest.mark.long
@pytest.mark.parametrize(
    ("algorithm", "observations", "actions", "arguments"),
    [
        ("PPO", "MIXED", "TORQUES", {"normalize": {"norm_obs_keys": ["position", "wide"]}}),
        ("SAC", "VECTOR", "TORQUES", {"use_sde": True}),
        ("TD3", "MATRIX", "TORQUES", {"normalize": {"clip_obs": 1}}),
        ("A2C", "IMAGE", "VECTOR", {"policy": "CnnPolicy"}),
        ("A2C", "TINY_IMAGE", "VECTOR", {}),
    ],
)
def test_a_stable_baselines3_model_keeps_its_actions(tmp_path, algorithm, observations, actions, arguments):
    import stable_baselines3  # It loads torch, which the other tests do not need.

    from tests.interop.sb3 import models

    observations, actions = getattr(models, observations), getattr(models, actions)
    model = models.make_model(getattr(stable_baselines3, algorithm), observations, actions, **arguments)
    file, normaliser = policy_files.load(models.save(model, tmp_path), "path"), model.get_vec_normalize_env()
    model.observation_space.seed(0)  # It has an image's channels first.
    samples = [(model.observation_space.sample(), None) for _ in range(20)]
    given = [normaliser.normalize_obs(value) if normaliser else value for value, _ in samples]
    expected = [model.predict(value, deterministic=True)[0] for value in given]
    assert_same_actions(c_actions(file, samples, tmp_path), expected)


def test_large_observations_keep_their_digits_as_doubles(tmp_path):
    clock = spaces.Dict(time=spaces.Box(1e9, 1e9 + 3, (2,), np.float64), room=spaces.Discrete(3))
    offsets = dict.fromkeys((3, 4) if next(iter(clock)) == "room" else (0, 1), 1000000000.0 + 0.25)
    described = {"preprocessing": {"offsets": offsets}, **MASKED}
    policy = RandomPolicy("ppo", clock, ACTIONS["MultiDiscrete"], normalize=True, described=described)
    check(policy, tmp_path, function="triga_act_double", dtype=np.float64)
    rounded = [(value | {"time": np.float32(value["time"])}, mask) for value, mask in policy.samples()]
    assert_same_actions(c_actions(policy.file, rounded, tmp_path), policy.predict(rounded))


def test_nan_does_not_become_a_plausible_action(tmp_path):
    policy = RandomPolicy("td3", VECTOR, ACTIONS["Box"], net_arch=[9], normalize=True)
    assert np.isnan(c_actions(policy.file, [(np.float32([0, np.nan, 0, 0]), None)], tmp_path)).all()


def test_the_top_of_the_header_gives_the_layout():
    header = to_c(RandomPolicy("ppo", MIXED, ACTIONS["MultiDiscrete"], described=MASKED).file).decode()
    top = " ".join(header.partition("*/")[0].replace("\n *", " ").split())
    for row in (
        'observation[0..11] "image", a Box of shape (2, 2, 3): whole numbers from 0 to 255.',
        'observation[12] "more.0", a Discrete: one whole number from -1 to 1.',
        'observation[13..14] "more.1", a MultiDiscrete of shape (1, 2): whole numbers from (1, 0) to (2, 2).',
        'observation[17] "speed"',
        "observation[18..24] The action mask",
        "action[0..1] A MultiDiscrete of shape (1, 2): whole numbers from (1, -1) to (4, 1).",
    ):
        assert row in top
    sizes = dict(re.findall(r"#define TRIGA_(\w+) (\d+)", header))
    assert sizes == {"OBSERVATION_SIZE": "25", "MASK_START": "18", "MASK_SIZE": "7", "ACTION_SIZE": "2"}
    assert max(map(len, header.splitlines())) <= 120


def test_a_users_text_stays_inside_the_comment(tmp_path):
    keys = ["*/ #error a /*", "**//*/", "line\n#error b", "??/", "\\", "é\u2028\0", "%s {0}", "*\\ " * 200 + "/"]
    observations = spaces.Dict([(key, spaces.Box(-3, 3, (1,))) for key in keys])
    policy = RandomPolicy("ppo", observations, VECTOR, spec={"name": "*/ #error c ??/"})
    policy.file.metadata["observation_space"]["parts"][0][1]["kind"] = "*/\n#error d"
    check(policy, tmp_path)
    assert "error" not in (tmp_path / "policy.h").read_text().partition("*/")[2]


def test_it_is_included_twice_in_several_translation_units_and_in_cpp(tmp_path):
    policies = [RandomPolicy(name, VECTOR, ACTIONS["Box"], net_arch=[9]) for name in ("sac", "td3")]
    samples = policies[0].samples(1)
    values = ", ".join(f"{value}f" for value in c_inputs(samples)[0])
    for number, policy in enumerate(policies):
        (tmp_path / f"policy{number}.h").write_bytes(to_c(policy.file))
    for name, header, linkage in (("a.c", 0, ""), ("b.c", 1, ""), ("c.cpp", 0, 'extern "C"')):
        (tmp_path / name).write_text(
            f'#define TRIGA_SCRATCH static\n#include "policy{header}.h"\n#include "policy{header}.h"\n'
            f"{linkage} double {name[0]}(void) {{\n float x[] = {{{values}}}, y[2];\n triga_act(x, y);\n"
            "return (double)y[0];\n}\n"
        )
    (tmp_path / "main.c").write_text(
        "#include <stdio.h>\ndouble a(void), b(void), c(void);\n"
        'int main(void) { printf("%.9g %.9g %.9g", a(), b(), c()); }\n'
    )
    run_tool("c++", "-std=c++11", *WARNINGS, "-c", "c.cpp", cwd=tmp_path)
    run_tool("cc", "-std=c99", *WARNINGS, "a.c", "b.c", "main.c", "c.o", "-lm", "-o", "main", cwd=tmp_path)
    printed = np.array(run_tool(str(tmp_path / "main"), cwd=tmp_path).split(), float)
    assert_same_actions(printed, [policies[number].predict(samples)[0, 0] for number in (0, 1, 0)])


def test_what_a_header_cannot_hold_is_refused(monkeypatch):
    with pytest.raises(BadInput, match="whole numbers up to 16,777,216"):
        to_c(RandomPolicy("dqn", VECTOR, spaces.Discrete(3, start=2**24)).file)
    monkeypatch.setattr(body, "MAX_VALUES", 4000)
    with pytest.raises(BadInput, match="has 4,610 weights, and a C header takes up to 4,000"):
        to_c(RandomPolicy("ppo", VECTOR, spaces.Discrete(2)).file)


def test_weights_of_the_wrong_shape_are_refused():
    file = RandomPolicy("ppo", VECTOR, spaces.Discrete(2)).file
    file.arrays["online.actor.1.weight"] = np.ones((64, 3), np.float32)
    with pytest.raises(ValueError, match="do not fit"):
        to_c(file)
