"""The schedulers of task graphs."""

import itertools
import json
import os
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st

import triga
import triga.scheduling_env
from tests import harness
from triga.core.errors import BadInput
from triga.webapp.scheduling.task_graphs import graph_file, list_scheduling, random_graphs, schedulers
from triga.webapp.scheduling.task_graphs.schedulers import SCHEDULERS, SearchBudget
from triga.webapp.scheduling.task_graphs.simulator import DDQN_CHOICE, simulate
from triga.webapp.scheduling.task_graphs.types import TaskGraph

EDGES = [
    (1, 2),
    (1, 3),
    (1, 4),
    (1, 5),
    (1, 6),
    (2, 8),
    (2, 9),
    (3, 7),
    (4, 8),
    (4, 9),
    (5, 9),
    (6, 8),
    (7, 10),
    (8, 10),
    (9, 10),
]


def textbook(costs, transfers):
    return {
        "devices": ["p1", "p2", "p3"],
        "tasks": [
            {"name": f"t{number}", "cost": [*map(int, row.split())]} for number, row in enumerate(costs.split(";"), 1)
        ],
        "edges": [
            {"from": f"t{parent}", "to": f"t{child}", "cost": int(transfer)}
            for (parent, child), transfer in zip(EDGES, transfers.split(), strict=True)
        ],
    }


TOPCUOGLU = textbook(
    "14 16 9; 13 19 18; 11 13 19; 13 8 17; 12 13 10; 13 16 9; 7 15 11; 5 11 14; 18 12 20; 21 7 16",
    "18 12 9 11 14 19 16 23 27 23 13 15 17 11 13",
)
ARABNEJAD = textbook(
    "22 21 36; 22 18 18; 32 27 43; 7 10 4; 29 27 35; 26 17 24; 14 25 30; 29 23 36; 15 21 8; 13 16 33",
    "17 31 29 13 7 3 30 16 11 7 57 5 9 42 7",
)


def read(document):
    return graph_file.read_graph(json.dumps(document).encode()).graph


@pytest.mark.parametrize(("document", "expected"), [(TOPCUOGLU, [80, 85, 73]), (ARABNEJAD, [133, 122, 113])])
@pytest.mark.parametrize("seed", range(3))
def test_the_textbook_figures(document, expected, seed):
    found = [
        SCHEDULERS[name](read(document), SearchBudget(evaluations=50_000, seed=seed))
        for name in ("heft", "peft", "worl")
    ]
    assert [plan.makespan for plan in found] == expected


@st.composite
def graphs(draw):
    tasks, devices = draw(st.integers(1, 14)), draw(st.integers(1, 6))
    cost = st.sampled_from([0, 1, 1, 2, 0.1, 7.3, 1e6, np.inf])
    costs = draw(
        st.lists(
            st.lists(cost, min_size=devices, max_size=devices).filter(lambda row: min(row) < np.inf),
            min_size=tasks,
            max_size=tasks,
        )
    )
    pairs = list(itertools.combinations(draw(st.permutations(range(tasks))), 2))
    edges = (
        [(*pair, draw(st.sampled_from([0, 0.5, 3]))) for pair in draw(st.lists(st.sampled_from(pairs), max_size=25))]
        if pairs
        else []
    )
    return costs, edges, draw(st.lists(st.sampled_from([0, 0, 2.5]), min_size=devices, max_size=devices))


@given(graphs(), st.sampled_from(list(SCHEDULERS)), st.integers(0, 9))
def test_every_plan_is_valid(inputs, name, seed):
    costs, edges, free_at = inputs
    graph = TaskGraph.build(*inputs)
    plan = SCHEDULERS[name](graph, SearchBudget(evaluations=1500, seed=seed))
    rows = list(zip(plan.devices, plan.starts, plan.ends, strict=True))
    for task_costs, (device, start, end) in zip(costs, rows, strict=True):
        assert free_at[device] <= start <= end == start + task_costs[device] < np.inf
    for first, child, transfer in edges:
        assert rows[child][1] >= rows[first][2] + transfer * (rows[first][0] != rows[child][0])
    for one, other in itertools.pairwise(sorted(rows)):
        assert one[0] != other[0] or one[2] <= other[1]
    assert plan.makespan >= graph.lower_bound * (1 - 1e-12)
    if name in ("worl", "whales"):
        assert plan.makespan <= min(list_scheduling.heft(graph).makespan, list_scheduling.peft(graph).makespan)


def test_a_count_of_evaluations_is_kept_to_and_repeats():
    graph = random_graphs.generate_graph(np.random.default_rng(1), 50)
    first, again, other = (schedulers.worl(graph, SearchBudget(evaluations=777, seed=seed)) for seed in (1, 1, 2))
    assert (first.evaluations, first.starts.tolist()) == (777, again.starts.tolist())
    assert first.starts.tolist() != other.starts.tolist()


def test_the_compiled_network_plays_as_the_policy_does_in_its_environment():
    env, policy = (
        gymnasium.make("Scheduling-v0").unwrapped,
        triga.load(Path(schedulers.__file__).parent / "ddqn.safetensors"),
    )
    check_env(env, skip_render_check=True)
    departures = 0
    for seed in range(20):
        (observation, _), total, is_over = env.reset(seed=seed), 0, False
        while not is_over:
            action = policy.predict(observation, action_mask=env.action_masks())
            observation, reward, is_over, _, _ = env.step(action)
            total, departures = total + reward, departures + (action > 0)
        heft = list_scheduling.heft(env._graph)
        assert total == pytest.approx(
            10 - 10 * simulate(env._graph, heft.order, DDQN_CHOICE, schedulers.load_ddqn()).makespan / heft.makespan
        )
    assert departures > 5


@pytest.mark.skipif(not os.environ.get("TRIGA_GRAPHS"), reason="TRIGA_GRAPHS does not name the folder of task graphs")
def test_heft_gives_the_references():
    folder = Path(os.environ["TRIGA_GRAPHS"])
    for name, figures in json.loads((folder / "references.json").read_text()).items():
        assert (
            list_scheduling.heft(graph_file.read_graph((folder / name).read_bytes()).graph).makespan == figures["heft"]
        )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"edges": [{"from": "t1", "to": "t2"}, {"from": "t2", "to": "t1"}]},
            "edges: These form a cycle: t1 → t2 → t1.",
        ),
        ({"edges": [{"from": "t1", "to": "t111"}]}, "edges.0.to: There is no task 't111'. Did you mean 't1'?"),
        ({"edges": [{"from": "t1", "to": "t2", "cost": -1}]}, "edges.0.cost: Must be greater than or equal to 0"),
        ({"tasks": [{"name": "a", "cost": [None] * 3}]}, "tasks.0.cost: 'a' can run on no device."),
        ({"tasks": [{"name": "a", "cost": [1]}]}, "tasks.0.cost: 'a' must have one for each of the 3 devices."),
        ({"tasks": [{"name": "a", "cost": [1, 2, float("nan")]}]}, "tasks.0.cost: Must be a finite number"),
        ({"devices": ["a", "b", "a"]}, "devices: 'a' is given twice."),
        ({"tasks": []}, "tasks: Must have at least 1 item"),
    ],
)
def test_a_faulty_problem_is_refused_by_name(changes, message):
    with pytest.raises(BadInput) as refusal:
        read(TOPCUOGLU | changes)
    assert str(refusal.value).startswith(message)


def test_the_command(tmp_path):
    (path := tmp_path / "problem.json").write_text(json.dumps(TOPCUOGLU), encoding="utf-16")
    answer = harness.last_json(harness.triga("schedule", path, "--scheduler", "heft", "--json"))
    assert (answer["makespan"], answer["plan"][0]) == (80, {"task": "t1", "device": "p3", "start": 0, "end": 9})
    path.write_text("[" * 100_000)
    refused = harness.triga("schedule", path, "--json")
    assert (refused.returncode, harness.last_json(refused)["plan"]) == (2, [])
