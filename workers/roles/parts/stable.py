"""An actor of A3C. It only steps its agents' environments: the learner's device chooses their actions."""

from dataclasses import replace

from triga.workers.links.parcels import Parcel
from triga.workers.roles import setting
from triga.workers.roles.parts.actor import without_evaluation
from triga.workers.roles.parts.post import Post
from triga.workers.spaces import Spaces


def step_environments(post: Post) -> None:
    job, brief = post.job, post.arrive().facts
    copies, spaces = brief["copies"], Spaces(**brief["spaces"])
    spec = without_evaluation(job.spec, copies)
    instances, config = setting.open_environment(spec, job.seed, post.cleanup, post.warn, post.seat.number, spaces)
    instances.first.step_label = f"{post.seat.name}'s step"
    envs = instances.for_training(replace(config, envs=copies), in_kernel=False)
    assert envs
    post.exchange.send_frames_once(config.framing)
    post.tell("ready", backend="no network")
    while True:
        kind, facts, arrays = post.next()[1]
        envs.episodes.clear()
        if kind == "begin":
            envs.reset(facts["seeds"], 0)
            news = {"fresh": envs.observations}
        else:
            envs.step(arrays["actions"])
            news = {"rows": envs.rows, "fresh": envs.observations[envs.rows[:, -1] == 0]}
            post.work += copies
        told = {"episodes": envs.episodes, "infos": [envs.infos.take_totals(), envs.infos.overflowed]}
        post.exchange.send(post.lead, Parcel("stepped", told, news))
