"""An actor of A3C. It only steps its agents' environments: the learner's device chooses their actions."""

from dataclasses import replace

from triga.core.spaces import Spaces
from triga.workers.training import env_setup
from triga.workers.training.roles.actor import without_evaluation
from triga.workers.training.roles.connection import CoordinatorConnection
from triga.workers.training.transport.packets import Packet


def run_a3c_actor(post: CoordinatorConnection) -> None:
    job, brief = post.job, post.arrive().facts
    copies, spaces = brief["copies"], Spaces(**brief["spaces"])
    spec = without_evaluation(job.spec, copies)
    instances, config = env_setup.open_environment(spec, job.seed, post.cleanup, post.warn, post.seat.number, spaces)
    instances.first.step_label = f"{post.seat.name}'s step"
    envs = instances.open_for_training(replace(config, envs=copies), in_kernel=False)
    assert envs
    post.exchange.deduplicate_frames(config.frame_layout)
    post.tell("ready", backend="no network")
    while True:
        kind, facts, arrays = post.next()[1]
        envs.episodes.clear()
        if kind == "begin":
            envs.reset(facts["seeds"], 0)
            news = {"fresh": envs.observations}
        else:
            envs.step(arrays["actions"])
            news = {"rows": envs.transitions, "fresh": envs.observations[envs.transitions[:, -1] == 0]}
            post.work += copies
        told = {"episodes": envs.episodes, "infos": [envs.infos.take_totals(), envs.infos.overflowed]}
        post.exchange.send(post.lead, Packet("stepped", told, news))
