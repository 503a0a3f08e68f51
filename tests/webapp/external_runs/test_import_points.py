"""An import stores, merges or counts every point of its files."""

import random
from collections import defaultdict

import numpy as np
import pytest

from tests.webapp.external_runs.log_files import RETURN, case, curves_of, events, imported, monitor, progress, send
from triga.webapp.experiments.models import Run
from triga.webapp.metrics import storage


def test_rows_that_a_callback_dumped_keep_their_columns(browser):
    files = case("progress-dump-rows")
    answer = imported(browser, files)
    curves = curves_of(answer["runs"][0])
    assert set(curves) == set(files[0][1].decode().splitlines()[0].split(",")) - {"time/total_timesteps"}
    assert curves["own/x"] == {64: 50, 128: 100, 192: 150, 256: 225}
    assert curves["train/n_updates"] == {128: 1, 192: 2, 256: 3}
    assert answer["report"]["points"] == {"read": 55, "stored": 54, "merged": 1, "left_out": 0, "reasons": {}}
    assert any("have no step" in note for note in answer["report"]["notes"])


def test_a_row_dumped_at_the_end_or_before_a_resume_is_at_the_step_before(browser):
    text = b"time/total_timesteps,a,last\n10,1,\n30,3,\n,,7\n20,2,\n25,4,\n,5,\n"
    assert curves_of(imported(browser, [("progress.csv", text)])["runs"][0]) == {
        "a": {10: 1, 20: 2, 25: 4.5},
        "last": {30: 7},
    }


def test_episodes_that_end_at_one_step_give_their_mean(browser):
    answer = imported(browser, case("events-same-step"))
    assert curves_of(answer["runs"][0]) == {"charts/episodic_return": {400: 40, 800: 40}}
    assert answer["report"]["points"] == {"read": 8, "stored": 2, "merged": 6, "left_out": 0, "reasons": {}}
    assert answer["report"]["summary"] in Run.objects.get().log.values_list("text", flat=True)


def test_a_point_out_of_order_or_without_a_step_erases_nothing(browser):
    steps = [100, 0, 200, 190, 300, 0]
    answer = imported(browser, [("events", events([("a", step, step + 1) for step in steps]))])
    assert curves_of(answer["runs"][0]) == {"a": {0: 1, 100: 101, 190: 191, 200: 201, 300: 301}}


def test_an_appended_monitor_keeps_its_order(browser):
    (run,) = imported(browser, case("monitor-appended"))["runs"]
    assert curves_of(run)["rollout/ep_rew"] == {1: 1, 2: 2, 3: 3, 4: 101, 5: 102, 6: 103}
    assert (np.diff(storage.read(run["id"])["rollout/ep_rew"]["milliseconds"]) > 0).all()


def test_a_monitor_that_was_only_ever_appended_to_needs_no_header(browser):
    (run,) = imported(browser, [("monitor.csv", b"9.0,9,0.5\r\n-2.5,11,0.75\r\n")])["runs"]
    assert curves_of(run)["rollout/ep_rew"] == {9: 9, 20: -2.5}


def test_a_monitors_info_keywords_are_metrics(browser):
    answer = imported(browser, [("monitor.csv", b"r,l,t,is_success,level\n1,5,1,True,easy\n0,5,2,False,hard\n")])
    curves = curves_of(answer["runs"][0])
    assert (curves["monitor/is_success"], curves["rollout/success_rate"]) == ({5: 1, 10: 0}, {5: 1, 10: 0.5})
    assert answer["report"]["points"]["reasons"] == {"not_a_number": 2}


def test_an_empty_file_is_skipped_with_a_note(browser):
    answer = imported(browser, [*case("events-one-empty"), ("progress.csv", b"")])
    assert len(answer["runs"]) == 1
    assert answer["report"]["notes"][:2] == [
        "events.out.tfevents.2 holds no points, and is skipped.",
        "progress.csv holds no points, and is skipped.",
    ]
    assert "holds no points" in send(browser, case("events-one-empty")[1:]).json()["detail"]


@pytest.mark.parametrize(("purge_step", "expected"), [(None, {10: 1, 20: 2, 30: 3}), (25, {10: 1, 20: 2})])
def test_a_resumed_file_replaces_what_followed_its_checkpoint(browser, purge_step, expected):
    first = events([*(("a", step, step // 10) for step in range(10, 70, 10)), ("eval/mean_reward", 60, 9)])
    second = events([("a", 40, -4), ("a", 50, -5)], began=2000, purge_step=purge_step)
    answer = imported(browser, [("run/events.out.tfevents.1", first), ("run/events.out.tfevents.2", second)])
    (run,) = answer["runs"]
    assert (curves_of(run), run["eval_mean"]) == ({"a": expected | {40: -4, 50: -5}}, None)
    assert answer["report"]["points"]["reasons"] == {"replaced": 7 - len(expected)}


def test_a_metric_in_two_kinds_of_file_is_stored_once_with_all_its_digits(browser):
    values = {10: 0.1, 20: 0.2, 30: 0.3}
    files = [
        ("progress.csv", progress({20: 0.2, 30: 0.3, 40: 0.4})),
        ("events.out.tfevents.1", events([(RETURN, *point) for point in values.items()])),
    ]
    answer = imported(browser, files)
    assert curves_of(answer["runs"][0]) == {RETURN: {10: float(np.float32(0.1)), 20: 0.2, 30: 0.3, 40: 0.4}}
    assert answer["report"]["points"] == {"read": 6, "stored": 4, "merged": 2, "left_out": 0, "reasons": {}}
    assert storage.read(answer["runs"][0]["id"])[RETURN]["milliseconds"].min() >= 1_000_000


def random_session(rng, first_step):
    """Rows of a step and its values. Steps can repeat, and the values can be text."""
    step, rows = first_step, []
    for _ in range(rng.randint(5, 12)):
        for _ in range(rng.choice([1, 1, 1, 3])):
            rows.append((step, {"a": rng.randint(-99, 99), "b": rng.randint(0, 9), "text": None}))
        step += 10
    return rows


def as_progress(rows):
    lines = [f"{step},{values['a']},{values['b']},words\n" for step, values in rows]
    return "".join(["time/total_timesteps,a,b,text\n", *lines]).encode()


def as_events(rows, began):
    return events([(name, step, value) for step, values in rows for name, value in values.items()], began)


@pytest.mark.parametrize("seed", range(5))
def test_every_point_is_stored_merged_or_counted_as_left_out(browser, seed):
    """The expected curves and counts come from a plain replay of the random sessions that the files were made of."""
    rng = random.Random(seed)
    files, expected = [], []
    for number in range(8):
        folder, counts = f"logs/{number}", defaultdict(int)
        sessions = [random_session(rng, 10)]
        for _ in range(rng.randint(0, 2)):
            last = sessions[-1][-1][0]
            sessions.append(random_session(rng, rng.choice([last - 10, last + 10])))
        survivors = []
        for rows in sessions:
            counts["replaced"] += 2 * sum(step >= rows[0][0] for step, _ in survivors)
            survivors = [row for row in survivors if row[0] < rows[0][0]] + rows
            counts["not_a_number"] += len(rows)
        read = 3 * sum(map(len, sessions))

        written = rng.choice(["progress", "one event file", "an event file a session"])
        all_rows = [row for rows in sessions for row in rows]
        if written == "progress":
            run_files, unfinished = [("progress.csv", as_progress(all_rows))], b"9999,1"
        else:
            parts = [all_rows] if written == "one event file" else sessions
            run_files = [
                (f"events.out.tfevents.{index}", as_events(rows, 1000 * (index + 1)))
                for index, rows in enumerate(parts)
            ]
            unfinished = events([("a", 9999, 1)])[len(events([])) : -rng.randint(1, 30)]
        if rng.random() < 0.5:
            run_files[-1] = (run_files[-1][0], run_files[-1][1] + unfinished)
            read, counts["cut_short"] = read + 1, 1

        curves = {name: defaultdict(list) for name in "ab"}
        for step, values in survivors:
            for name in curves:
                curves[name][step].append(values[name])
        stored = 2 * len(curves["a"])
        merged = 2 * len(survivors) - stored
        if rng.random() < 0.5:
            episodes = [[rng.randint(0, 500) for _ in range(rng.randint(1, 20))] for _ in range(rng.randint(1, 3))]
            run_files += [(f"{rank}.monitor.csv", monitor(returns)) for rank, returns in enumerate(episodes)]
            in_turn = [returns[index] for index in range(20) for returns in episodes if index < len(returns)]
            curves["rollout/ep_rew"] = {10 * index: [value] for index, value in enumerate(in_turn, 1)}
            read, stored = read + len(in_turn), stored + len(in_turn)
        rng.shuffle(run_files)
        files += [(f"{folder}/{name}", content) for name, content in run_files]
        reasons = {reason: count for reason, count in counts.items() if count}
        points = {
            "read": read,
            "stored": stored,
            "merged": merged,
            "left_out": sum(counts.values()),
            "reasons": reasons,
        }
        expected.append((points, curves))

    answer = imported(browser, files)
    for run, report, (points, curves) in zip(answer["runs"], answer["report"]["runs"], expected, strict=True):
        assert report["points"] == points
        found = curves_of(run)
        for name, values in curves.items():
            assert found[name] == pytest.approx({step: np.mean(at_step) for step, at_step in values.items()})
    total = answer["report"]["points"]
    assert total["read"] == total["stored"] + total["merged"] + total["left_out"]
    assert total["read"] == sum(points["read"] for points, _ in expected)
