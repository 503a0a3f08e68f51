"""The server reads a run's training time from its `time/fps`."""

import pytest

from triga.core.protocol import Points


@pytest.mark.parametrize("backend", ["opencl"])
def test_the_speed_gives_the_seconds_of_training_at_every_point_of_a_resumed_run(train):
    first = train("CartPole-v1", 200, stop_at=100, spec={"log_every": 50})
    second = train("CartPole-v1", 200, folder=first.folder, spec={"log_every": 50})
    points = [event for event in first.events + second.events if isinstance(event, Points)]
    logged = [point for point in points if "time/fps" in point.values]
    seconds = [point.step / point.values["time/fps"] for point in logged]
    assert {point.step for point in logged} == {point.step for point in points} == {50, 100, 150, 200}
    assert seconds == pytest.approx([point.seconds for point in logged])
    assert seconds == sorted(seconds)
