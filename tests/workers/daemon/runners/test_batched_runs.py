import contextlib

from triga.core.protocol import BatchMembership, Job
from triga.core.spec import parse_spec
from triga.workers.daemon.runners.batched_runs import BatchCollector, BatchMemberHandle
from triga.workers.daemon.runners.handle import Runner


def test_the_members_of_a_batch_share_one_runner_and_each_gets_its_own_ending(cpu, tmp_path):
    runners = []

    @contextlib.contextmanager
    def borrow_runner():
        runners.append(Runner("", []))
        try:
            yield runners[-1], cpu
        finally:
            runners[-1].kill()

    def start(seed, steps):
        spec = parse_spec({"env": "CartPole-v1", "algorithm": "dqn", "steps": steps, "together": True})
        folder = tmp_path / str(seed)
        folder.mkdir()
        member = BatchMemberHandle(collector, BatchMembership(batch_id=1, size=2), borrow_runner)
        return member.request(Job(spec=spec, seed=seed, device=cpu, folder=folder))

    collector = BatchCollector()
    members = [start(seed=1, steps=200), start(seed=2, steps=300)]
    endings = [list(answers)[-1] for answers in members]
    assert [(ended.state, ended.steps) for ended in endings] == [("finished", 200), ("finished", 300)]
    assert len(runners) == 1
