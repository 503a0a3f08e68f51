"""A3C's actor role. It only steps environments, and the learner's device chooses their actions."""

from dataclasses import replace
from typing import NoReturn

from triga.workers.training import messages
from triga.workers.training.roles.actor import without_evaluation
from triga.workers.training.roles.connection import CoordinatorConnection


def run_a3c_actor(connection: CoordinatorConnection) -> NoReturn:
    setup = connection.join(messages.ActorSetup)
    spec = without_evaluation(connection.job.spec, setup.n_envs)
    instances, config = connection.open_environment(spec, setup.spaces, connection.assignment.number)
    instances.first.step_label = f"{connection.assignment.name}'s step"
    envs = instances.open_for_training(replace(config, envs=setup.n_envs), is_compiled=False)
    assert envs
    connection.send(messages.Ready("no network"))
    while True:
        match connection.receive():
            case messages.SetLevel(level):
                envs.set_level(level)
            case messages.ResetEnvs(seeds, level):
                envs.set_level(level)
                envs.reset(seeds, 0)
                connection.send(messages.EnvsReset(envs.observations))
            case messages.StepEnvs(actions):
                envs.episodes.clear()
                envs.step(actions)
                connection.work += setup.n_envs
                reset_observations = envs.observations[envs.transitions["continues"] == 0]
                infos = envs.infos.take_report()
                connection.send(messages.EnvsStepped(envs.transitions, reset_observations, envs.episodes, infos))
