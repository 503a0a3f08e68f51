"""The runs of `triga.sb3`. The tests send in place of the sender's thread, which tests/end_to_end covers."""

import copy
import math
import time
from types import SimpleNamespace

import httpx
import pytest
import torch
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger

from tests.webapp.external_runs.log_files import curves_of
from triga import background_run, point_queue, sb3
from triga.client import Client
from triga.core.errors import BadInput, Unreachable
from triga.webapp.experiments.models import Run


class A2C(sb3.A2C):
    _torch_reason = "The test compiles nothing."

    def __init__(self, **settings):
        super().__init__("MlpPolicy", "CartPole-v1", policy_kwargs={"net_arch": [4]}, **settings)


class Sender:
    """Passes a real Client's requests to Django's test client."""

    def __init__(self, browser):
        self.browser, self.runs, self.loses_answer_to, self.refuses = browser, [], None, False
        self.client = Client("http://testserver", "token")
        self.client._http = httpx.Client(
            base_url="http://testserver/api/v1/", transport=httpx.MockTransport(self.answer)
        )

    def answer(self, request):
        if self.refuses:
            return httpx.Response(401)
        answer = self.browser.generic(request.method, str(request.url), request.content, "application/json")
        if request.url.path.rpartition("/")[2] == self.loses_answer_to:
            raise httpx.ReadTimeout("no answer")
        return httpx.Response(answer.status_code, headers=dict(answer.headers), content=answer.content)

    def add(self, run):
        self.runs.append(run)

    def send(self, *_):
        for run in self.runs:
            if not run.is_delivered:
                run.synchronise(self.client, is_exiting=True)
        return True


@pytest.fixture
def sender(browser, monkeypatch):
    sender = Sender(browser)
    monkeypatch.setenv("TRIGA_URL", "http://testserver")
    monkeypatch.setenv("TRIGA_TOKEN", "token")
    monkeypatch.setattr(background_run, "_sender_for", lambda *_: sender)
    return sender


def states():
    return list(Run.objects.values_list("state", "step", "target_steps"))


def test_a_run_has_its_settings_its_curves_and_its_device(sender, browser):
    model = A2C(seed=7, learning_rate=lambda progress: 1e-3, max_grad_norm=math.inf)
    own_logger = Logger(None, [])
    model.set_logger(own_logger)
    own_logger.record("mine/nan", math.nan)
    own_logger.record("mine/tensor", torch.ones(1, requires_grad=True))
    own_logger.record("mine/text", "words")
    model.learn(20, EvalCallback(make_vec_env("CartPole-v1"), n_eval_episodes=1, eval_freq=10, verbose=0), 1)
    sender.send()
    run = Run.objects.get()
    document, curves = run.experiment.document, curves_of({"id": run.pk})
    assert (run.experiment.name, document["env"], document["algorithm"]) == ("CartPole-v1-a2c", "CartPole-v1", "a2c")
    settings = document["hyperparameters"]
    assert (settings["gamma"], settings["max_grad_norm"], settings["learning_rate"][-8:]) == (0.99, "inf", "<lambda>")
    assert (list(curves["eval/mean_reward"]), list(curves["train/value_loss"])) == ([10, 20], [10, 15, 20])
    assert (curves["mine/tensor"], math.isnan(curves["mine/nan"][5])) == ({5: 1}, True)
    assert (states(), run.seed, run.eval_mean) == ([("finished", 20, 20)], 7, curves["eval/mean_reward"][20])
    page = browser.get(run.get_absolute_url()).text
    assert ("cpu of " in page, "<dd>torch" in page, "Run again" in page) == (True, True, False)
    assert A2C._torch_reason in page
    assert own_logger.output_formats == []


def test_learning_again_continues_the_run_unless_steps_or_settings_change(sender):
    model = A2C().learn(5)
    sender.send()
    seen = []
    model.learn(5, lambda *_: sender.send() and not seen.append(states()), reset_num_timesteps=False)
    sender.send()
    assert (seen[0], states()) == ([("running", 6, 10)], [("finished", 10, 10)])
    model.gamma = 0.5
    model.learn(5, reset_num_timesteps=False).learn(5, tb_log_name="second")
    sender.send()
    assert states() == [("finished", 10, 10), ("finished", 15, 15), ("finished", 5, 5)]
    assert Run.objects.last().experiment.name == "second"


def test_stop_ends_one_learn_and_a_refusal_ends_none(sender, browser):
    def callback(variables, _):
        step = variables["self"].num_timesteps
        sender.refuses = step == 2
        if step == 2:
            with pytest.raises(BadInput):
                sender.send()
            return True
        if step == 4:
            browser.post(f"/runs/{Run.objects.get().pk}/stop/")
        return sender.send()

    model = A2C().learn(100, callback)
    sender.send()
    assert (model.num_timesteps, states()) == (4, [("stopped", 3, 100)])
    model.learn(5, reset_num_timesteps=False)
    sender.send()
    assert states() == [("finished", 9, 9)]


def test_an_ending_whose_answer_was_lost_is_not_taken_for_a_stop(sender):
    def interrupt(*_):
        raise KeyboardInterrupt

    model = A2C()
    with pytest.raises(KeyboardInterrupt):
        model.learn(5, interrupt)
    sender.loses_answer_to = "end"
    with pytest.raises(Unreachable):
        sender.send()
    assert states() == [("stopped", 1, 5)]
    sender.loses_answer_to = None
    model.learn(5, sender.send, reset_num_timesteps=False)
    sender.send()
    assert states() == [("finished", 6, 6)]


def test_an_exception_fails_the_run_and_a_callback_finishes_it(sender):
    with pytest.raises(ZeroDivisionError):
        A2C().learn(5, lambda *_: 1 / 0)
    A2C().learn(10**30, lambda variables, _: not copy.deepcopy(variables["self"].logger))
    sender.send()
    assert list(Run.objects.values_list("state", "reason")) == [
        ("failed", "Its script raised ZeroDivisionError: division by zero"),
        ("finished", "A callback ended training at step 1."),
    ]


def test_without_both_variables_nothing_is_reported(sender, monkeypatch):
    monkeypatch.delenv("TRIGA_URL")
    assert (A2C().learn(5).num_timesteps, sender.runs) == (5, [])


@pytest.mark.parametrize("optimiser", [torch.optim.Adam, torch.optim.SGD])
def test_the_updates_of_ppo_are_its_gradient_steps(sender, optimiser):
    networks = {"net_arch": [4], "optimizer_class": optimiser}
    model = sb3.PPO("MlpPolicy", "CartPole-v1", n_steps=8, batch_size=4, n_epochs=3, policy_kwargs=networks)
    model._torch_reason = A2C._torch_reason
    model.learn(16)
    sender.send()
    assert Run.objects.get().updates == 12


def test_training_time_leaves_out_compilation_and_the_time_between_calls(sender, monkeypatch):
    def compile_and_train(*_):
        with model._outside_training_time():
            clock.now += 100
        clock.now += 1
        return True

    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now, time=time.time)
    monkeypatch.setattr(point_queue, "time", clock)
    model = A2C()
    model.learn(5, compile_and_train)
    clock.now += 1000
    model.learn(5, compile_and_train, reset_num_timesteps=False)
    sender.send()
    assert Run.objects.get().train_seconds == 10
