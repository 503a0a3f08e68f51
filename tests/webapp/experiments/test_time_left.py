import pytest

from triga.core.protocol import Points
from triga.webapp.experiments.models import Run


def seconds_left_after(host, attempt, samples):
    first = attempt.run.attempts.get().stored_offsets["fused"] + 1
    events = [Points(step=step, updates=updates, seconds=at, time=1e9 + at, values={}) for step, updates, at in samples]
    host.report(attempt.pk, first, *events)
    return Run.objects.get().seconds_left


def test_the_fast_steps_before_learning_starts_do_not_count(host, launch):
    attempt = host.start_run(launch(steps=50_000))
    predicted = Run.objects.get().execution.parsed_placement.steps_per_second
    random_play = [(step, 0, step / 10_000) for step in range(1000, 10_001, 1000)]
    assert seconds_left_after(host, attempt, random_play) == pytest.approx(40_000 / predicted)
    learning = [(step, step - 10_000, 1 + (step - 10_000) / 1000) for step in (11_000, 12_000)]
    assert seconds_left_after(host, attempt, learning) == pytest.approx(38)


def test_it_follows_the_recent_speed(host, launch):
    attempt = host.start_run(launch(steps=100_000))
    fast = [(1000 * second, second, second) for second in range(1, 51)]
    slow = [(50_000 + 100 * second, 50 + second, 50 + second) for second in range(1, 31)]
    assert seconds_left_after(host, attempt, fast + slow) == pytest.approx(47_000 / 100)


def test_it_counts_whole_rounds_of_acting_and_updating(host, launch):
    """Each rollout of 2,000 steps takes one second, and its updates nine."""
    attempt = host.start_run(launch(steps=100_000))
    samples = [(step, step // 2000, step / 2000 + 9 * (step // 2000)) for step in range(500, 7501, 500)]
    assert seconds_left_after(host, attempt, samples) == pytest.approx(92_500 / 200)


def test_the_steps_left_before_learning_starts_go_at_their_own_speed(host, launch):
    attempt = host.start_run(launch(steps=50_000, hyperparameters={"learning_starts": 40_000}))
    predicted = Run.objects.get().execution.parsed_placement.steps_per_second
    assert seconds_left_after(host, attempt, [(10_000, 0, 0.01)]) == pytest.approx(0.03 + 10_000 / predicted)
