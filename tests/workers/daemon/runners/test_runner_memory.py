from triga.core.protocol import Job, ProbeRequest
from triga.core.spec import parse_spec
from triga.workers.daemon.runners import affinity
from triga.workers.daemon.runners.handle import Runner

ROWS, ROW_BYTES = 2_000_000, 44


def test_a_runner_that_is_used_again_keeps_no_replay_of_earlier_runs(cpu, tmp_path):
    """Such a replay would count against the next run's reservation."""
    variables, addresses = affinity.isolate_device(cpu)
    device = cpu.model_copy(update={"addresses": cpu.addresses | addresses})
    only_fills = {"buffer_size": ROWS, "learning_starts": ROWS}
    document = {"env": "CartPole-v1", "algorithm": "dqn", "evaluation": {"every": 0}, "hyperparameters": only_fills}
    runner = Runner("opencl", [], variables)

    def memory_after(steps):
        spec, folder = parse_spec(document | {"steps": steps}), tmp_path / str(steps)
        folder.mkdir()
        *_, ended = runner.request(Job(spec=spec, seed=1, device=device, folder=folder))
        assert ended.state == "finished", ended
        list(
            runner.request(ProbeRequest(spec=spec))
        )  # The runner has collected garbage by the time that it answers again.
        return runner.memory()

    try:
        before = memory_after(100)
        assert memory_after(ROWS) - before < ROWS * ROW_BYTES / 2
    finally:
        runner.kill()
