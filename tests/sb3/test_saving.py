"""`save` and `load`. Only the long tests compile a kernel."""

import functools
import io
import json
import math
import pickle
import subprocess
import sys
import zipfile

import gymnasium
import numpy as np
import pytest
import sb3_contrib
import stable_baselines3 as sb3
import torch
from gymnasium import spaces
from stable_baselines3.common import utils
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import VecNormalize

import triga.sb3
from tests.sb3.tasks import TWO_FORCES, MaskedTask, RandomTask
from triga.interop.sb3.archive import read_archive, write_archive
from triga.interop.sb3.pickle_writer import write_pickle
from triga.interop.sb3.pickles import read_pickle
from triga.interop.sb3.records import Name, Record
from triga.sb3.rebuilding import Rebuilder
from triga.sb3.schedule_tables import tabulate

CALLS = []


def small():
    return {"net_arch": [4]}


def on_torch(name):
    return type(name, (getattr(triga.sb3, name),), {"_torch_reason": "The test compiles nothing."})


PPO, SAC = on_torch("PPO"), on_torch("SAC")


def small_ppo(cls=PPO, env="CartPole-v1", **settings):
    return cls("MlpPolicy", env, **{"n_steps": 8, "batch_size": 8, "n_epochs": 1, "policy_kwargs": small()} | settings)


def saved(model, **options):
    file = io.BytesIO()
    model.save(file, **options)
    return file


def tensors_of(model):
    """Returns the weights and the optimisers' moments."""
    return {name: state.get("state", state) for name, state in model.get_parameters().items()}


def cosine(progress):
    return 1e-3 * (1 - math.cos(math.pi * progress)) / 2


def record_call(*args, **kwargs):
    CALLS.append(args)


class RecordsCalls:
    __init__ = __setstate__ = record_call


@pytest.mark.parametrize("algorithm", [sb3.A2C, sb3.DQN, sb3.SAC, sb3.TD3, sb3_contrib.MaskablePPO])
def test_a_model_loads_as_in_stable_baselines3(algorithm, tmp_path):
    cls = on_torch(algorithm.__name__)
    activation = functools.partial(torch.nn.LeakyReLU, 0.3)
    settings = {"policy_kwargs": small() | {"activation_fn": activation}}
    if algorithm in (sb3.SAC, sb3.TD3):
        noise = OrnsteinUhlenbeckActionNoise(np.zeros(1), np.ones(1))
        model = cls("MlpPolicy", "Pendulum-v1", buffer_size=9, learning_starts=3, action_noise=noise, **settings)
    else:
        model = cls("MlpPolicy", "CartPole-v1", **settings)
    if algorithm is not sb3_contrib.MaskablePPO:
        model.learn(5)
    model.folder, model.tensor = tmp_path, torch.arange(6.0)[1::2]
    model.save(tmp_path / "model")
    ours, theirs = cls.load(tmp_path / "model"), algorithm.load(tmp_path / "model")
    assert repr(ours.get_parameters()) == repr(theirs.get_parameters()) == repr(model.get_parameters())
    assert (
        vars(ours).keys() - {"_may_choose_device", "_unchecked_uses", "_uses_between_checks", "_has_shared_networks"}
        == vars(theirs).keys()
    )
    for name, value in vars(theirs).items():
        assert " at 0x" in repr(value) or repr(getattr(ours, name)) == repr(value)


def test_spaces_are_rebuilt_in_their_order_and_from_gym():
    parts = [
        ("z", spaces.Discrete(3, start=-1)),
        ("m", spaces.MultiDiscrete([2, 3], start=[1, 0])),
        ("b", spaces.MultiBinary((2, 2))),
        ("a", spaces.Box(0, 255, (1, 2, 2), np.uint8)),
    ]
    rebuilt = Rebuilder().rebuild("space", read_pickle(pickle.dumps(spaces.Dict(parts))))
    assert list(rebuilt.items()) == parts
    old = Record(Name("gym.spaces.discrete", "Discrete"), state={"n": 2, "shape": ()}, new=True)
    assert Rebuilder().rebuild("space", old) == spaces.Discrete(2)


@pytest.mark.parametrize(
    "schedule", [cosine, lambda p: 1e-3 if p > 1 / 3 else 1e-5, lambda p: 1e-3 * 0.01 ** (1 - p), lambda p: p**0.5]
)
def test_a_table_follows_its_schedule(schedule):
    table = tabulate(schedule)
    progress = [0, 1, 1 / 3 + 1e-9, 1 / 3 - 1e-9, *np.random.default_rng(0).random(500)]
    assert np.interp(progress, *table) == pytest.approx([schedule(p) for p in progress], rel=1e-5, abs=1e-10)


def test_a_schedule_comes_from_its_table_each_time_that_it_is_saved():
    once = PPO.load(saved(small_ppo(learning_rate=cosine, clip_range=lambda p: 0.2 * p)))
    for cls in (PPO, sb3.PPO):
        twice = cls.load(saved(once), gymnasium.make("CartPole-v1"))
        assert (twice.lr_schedule(0.25), twice.clip_range(0.25)) == pytest.approx((cosine(0.25), 0.05))
        assert twice.learn(16).num_timesteps == 16


def test_saving_does_not_advance_a_schedule_that_counts_its_calls():
    calls = []
    model = small_ppo(learning_rate=lambda progress: calls.append(progress) or 1 / len(calls))
    with pytest.warns(UserWarning, match="learning_rate is not saved as a table"):
        saved(model)
    assert calls == [1]


def test_a_pickled_schedule_is_asked_for_when_learning():
    env = gymnasium.make("CartPole-v1")
    original = small_ppo(sb3.PPO, learning_rate=cosine, clip_range=lambda p: 0.2)
    model = PPO.load(saved(PPO.load(saved(original))), env)
    observations = np.random.default_rng(0).normal(size=(20, 4))
    assert np.array_equal(*(each.predict(observations, deterministic=True)[0] for each in (model, original)))
    with pytest.raises(ValueError, match=r'custom_objects={"clip_range": ..., "learning_rate": ...}'):
        model.learn(8)
    model = PPO.load(saved(original), env, custom_objects={"clip_range": 0.1})
    model.learning_rate = 0.5
    assert model.learn(8).policy.optimizer.param_groups[0]["lr"] == 0.5


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_the_closures_of_earlier_versions_need_no_table():
    original = small_ppo(sb3.PPO, learning_rate=utils.get_linear_fn(0.1, 0.3, 1))
    original.clip_range = utils.get_schedule_fn(0.25)
    model = PPO.load(saved(original), gymnasium.make("CartPole-v1")).learn(8)
    assert (model.clip_range(0.5), model.lr_schedule(0.5)) == pytest.approx((0.25, 0.2))


def test_a_table_is_not_used_for_an_attribute_that_was_edited():
    edited = io.BytesIO()
    source = zipfile.ZipFile(saved(small_ppo(learning_rate=cosine, clip_range=cosine)))
    with zipfile.ZipFile(edited, "w") as archive:
        for name in source.namelist():
            content = source.read(name)
            if name == "data":
                content = json.dumps(json.loads(content) | {"learning_rate": 0.5, "clip_range": {":serialized:": ""}})
            archive.writestr(name, content)
    with pytest.warns(UserWarning, match="clip_range was edited"):
        assert PPO.load(edited).lr_schedule(0.3) == 0.5


def test_a_class_of_the_user_is_found_or_asked_for():
    class LocalExtractor(FlattenExtractor):
        pass

    file = saved(small_ppo(policy_kwargs={"features_extractor_class": LocalExtractor}))
    assert type(PPO.load(file).policy.features_extractor) is LocalExtractor
    archive = read_archive(file)
    archive.data["policy_kwargs"]["features_extractor_class"] = Name("this", "Extractor")
    file = io.BytesIO(write_archive(archive))
    with pytest.raises(ValueError, match=r'Import this before loading, or pass custom_objects={"Extractor"'):
        PPO.load(file)
    assert "this" not in sys.modules
    for key in ("Extractor", "features_extractor_class"):
        assert type(PPO.load(file, custom_objects={key: LocalExtractor}).policy.features_extractor) is LocalExtractor


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_file_cannot_have_an_imported_function_or_class_called():
    content = saved(small_ppo()).getvalue()
    function, cls = Name(__name__, "record_call"), Name(__name__, "RecordsCalls")
    partial = Record(Name("functools", "partial"), (function,), state=(function, (), {}, None))
    values = [function, cls, Record(function), Record(cls, state={"a": 1}, new=True), partial]
    for value in values:
        changes = [{key: value} for key in ("policy_class", "rollout_buffer_class", "action_noise", "action_space")]
        changes += [{"policy_kwargs": {key: value}} for key in ("activation_fn", "optimizer_class", "anything")]
        for change in changes:
            archive = read_archive(content)
            archive.data |= change
            with pytest.raises(ValueError, match=next(iter(change))):
                PPO.load(io.BytesIO(write_archive(archive)))
        archive = read_archive(content)
        archive.data |= dict.fromkeys(["learning_rate", "_setup_model", "other", "env"], value) | {"train": 1}
        assert not {"_setup_model", "other", "train"} & vars(PPO.load(io.BytesIO(write_archive(archive)))).keys()
        archive.params["policy"]["extra"] = value
        with pytest.raises(ValueError, match=r"policy\.pth"):
            small_ppo().set_parameters(io.BytesIO(write_archive(archive)))
    model = SAC("MlpPolicy", "Pendulum-v1", buffer_size=9, policy_kwargs=small())
    with pytest.raises(ValueError, match="allow-list"):
        model.load_replay_buffer(io.BytesIO(write_pickle(Record(function))))
    assert not CALLS


def test_a_replay_buffer_with_goals_is_restored(tmp_path):
    replay = {"replay_buffer_class": sb3.HerReplayBuffer, "replay_buffer_kwargs": {"copy_info_dict": True}}
    env = BitFlippingEnv(2, continuous=True)
    model = SAC("MultiInputPolicy", env, buffer_size=20, policy_kwargs=small(), seed=0, **replay).learn(12)
    model.save_replay_buffer(tmp_path / "replay")
    loaded = SAC.load(saved(model), env)
    loaded.load_replay_buffer(tmp_path / "replay", truncate_last_traj=False)
    for name in ("observations", "rewards", "infos", "ep_length", "pos", "goal_selection_strategy"):
        assert repr(getattr(loaded.replay_buffer, name)) == repr(getattr(model.replay_buffer, name))
    assert loaded.learn(2, reset_num_timesteps=False).replay_buffer.pos == 14


def test_the_statistics_of_vec_normalize_are_in_the_file():
    env = VecNormalize(make_vec_env("CartPole-v1"))
    file = saved(small_ppo(env=env).learn(8))
    normaliser = read_pickle(zipfile.ZipFile(file).read("vecnormalize.pkl"))
    assert np.array_equal(normaliser.state["obs_rms"].state["mean"], env.obs_rms.mean)
    assert read_archive(file).data["needs_vec_normalize"] is True


@pytest.mark.long
def test_a_loaded_model_saves_a_file_that_needs_no_triga(tmp_path):
    original = small_ppo(sb3.PPO, learning_rate=cosine)
    PPO.load(saved(original)).save(tmp_path / "missing")
    PPO.load(saved(PPO.load(saved(original), learning_rate=cosine))).save(tmp_path / "table")
    script = (
        "import sys; sys.modules['triga'] = sys.modules['tests'] = None; from stable_baselines3 import PPO;"
        "PPO.load('missing'); print(PPO.load('table').lr_schedule(0.5))"
    )
    output = subprocess.run(
        [sys.executable, "-W", "error::UserWarning", "-c", script], cwd=tmp_path, capture_output=True
    )
    assert float(output.stdout or "nan") == pytest.approx(5e-4), output.stderr


@pytest.mark.long
@pytest.mark.parametrize("name", triga.sb3.__all__)
def test_a_model_moves_between_the_kernel_and_stable_baselines3(name, tmp_path):
    cls, is_off_policy = getattr(triga.sb3, name), name in ("DQN", "SAC", "TD3", "DDPG")
    task = MaskedTask if name == "MaskablePPO" else RandomTask
    env = task(action_space=spaces.Discrete(3) if name in ("DQN", "MaskablePPO") else TWO_FORCES)
    settings = {"buffer_size": 100, "learning_starts": 8} if is_off_policy else {"n_steps": 8}
    if name != "A2C":
        settings["batch_size"] = 8
    policy = "MlpLstmPolicy" if name == "RecurrentPPO" else "MlpPolicy"
    model = cls(policy, env, lambda left: 0.01 * (1 + left), policy_kwargs=small(), **settings).learn(24)
    model.save(tmp_path / "ours")
    script = (
        "import sys; sys.modules['triga'] = sys.modules['tests'] = None;"
        f"from {'sb3_contrib' if name in sb3_contrib.__all__ else 'stable_baselines3'} import {name};"
        f"{name}.load('ours').save('theirs')"
    )
    subprocess.run([sys.executable, "-W", "error::UserWarning", "-c", script], cwd=tmp_path, check=True)
    exactly = functools.partial(torch.testing.assert_close, rtol=0, atol=0)
    exactly(tensors_of(cls.load(tmp_path / "theirs")), tensors_of(model))

    loaded = cls.load(tmp_path / "ours", env)
    if is_off_policy:
        model.save_replay_buffer(tmp_path / "replay")
        loaded.load_replay_buffer(tmp_path / "replay")
    loaded.learn(16, reset_num_timesteps=False)
    assert (model.backend, loaded.backend, loaded.num_timesteps) == ("opencl", "opencl", 40)
    assert not np.array_equal(loaded.policy.parameters_to_vector(), model.policy.parameters_to_vector())
    loaded.set_parameters(tmp_path / "ours")
    exactly(tensors_of(loaded), tensors_of(model))
