import pickle

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import A2C, TD3
from stable_baselines3.common.callbacks import CheckpointCallback

import triga
from tests.interop.sb3.models import MATRIX, TORQUES, VECTOR, make_model, require_same_actions, save
from tests.interop.sb3.policies import samples
from triga.core.errors import BadInput

ACTIONS = spaces.Box(-5, 5, (2,))


@pytest.fixture
def trained():
    return make_model(A2C, VECTOR, ACTIONS, normalize={}).learn(5)


@pytest.mark.parametrize(
    "name",
    ["vecnormalize.pkl", "vec_normalize.pkl", "model_vecnormalize.pkl", "model.pkl", "Pendulum-v1/vecnormalize.pkl"],
)
def test_the_statistics_are_found_under_their_usual_names(tmp_path, trained, name, caplog):
    (folder := tmp_path / "Pendulum-v1_1").mkdir()
    require_same_actions(trained, triga.load(save(trained, folder, name)), samples(VECTOR))
    assert name in caplog.text


def test_each_checkpoint_gets_its_own_statistics(tmp_path):
    model = make_model(A2C, VECTOR, ACTIONS, normalize={})
    model.learn(10, CheckpointCallback(5, str(tmp_path), save_vecnormalize=True))
    model.get_vec_normalize_env().save(tmp_path / "vecnormalize.pkl")
    earlier = pickle.loads((tmp_path / "rl_model_vecnormalize_5_steps.pkl").read_bytes())  # noqa: S301
    path = tmp_path / "rl_model_5_steps.zip"
    require_same_actions(A2C.load(path), triga.load(path), samples(VECTOR), earlier)


def test_a_normalised_model_is_refused_without_its_statistics(tmp_path, trained):
    path = save(trained, tmp_path, "elsewhere/stats.pkl")
    with pytest.raises(BadInput, match=r"trained inside a VecNormalize.*model_vecnormalize\.pkl"):
        triga.load(path)
    require_same_actions(trained, triga.load(path, tmp_path / "elsewhere/stats.pkl"), samples(VECTOR))
    require_same_actions(A2C.load(path), triga.load(path, vec_normalize=False), samples(VECTOR))


@pytest.mark.parametrize("observations", [MATRIX, spaces.Box(5, 6, (3,))])
def test_an_off_policy_model_shows_its_normalisation_by_its_last_observation(tmp_path, observations):
    with pytest.raises(BadInput, match="last observation"):
        triga.load(save(make_model(TD3, observations, TORQUES, normalize={}).learn(3), tmp_path, None))
    plain = make_model(TD3, observations, TORQUES).learn(3)
    require_same_actions(plain, triga.load(save(plain, tmp_path)), samples(observations))


def test_the_files_around_a_model_can_show_its_normalisation(tmp_path):
    path = save(make_model(TD3, VECTOR, TORQUES, normalize={}), tmp_path, "stats.pkl")
    with pytest.raises(BadInput, match=r"stats\.pkl is a VecNormalize file"):
        triga.load(path)
    (tmp_path / "stats.zip").touch()
    triga.load(path)
    (tmp_path / "model").mkdir()
    (tmp_path / "model/config.yml").write_text("- - - n_envs\n    - 1\n  - - normalize\n    - true\n")
    with pytest.raises(BadInput, match=r"config\.yml says"):
        triga.load(path)


def test_a_model_that_had_no_statistics_does_not_take_those_of_its_folder(tmp_path, trained):
    save(trained, tmp_path)
    plain = make_model(A2C, VECTOR, ACTIONS).learn(5)
    require_same_actions(plain, triga.load(save(plain, tmp_path)), samples(VECTOR))


def test_wrong_files_are_refused(tmp_path, trained):
    path = save(trained, tmp_path)
    make_model(A2C, MATRIX, ACTIONS, normalize={}).get_vec_normalize_env().save(tmp_path / "other.pkl")
    trained.get_vec_normalize_env().obs_rms.var[0] = np.nan
    trained.get_vec_normalize_env().save(tmp_path / "nan.pkl")
    (tmp_path / "list.pkl").write_bytes(pickle.dumps([1]))
    causes = {"other.pkl": r"shape \(2, 3\)", "nan.pkl": "NaN", "list.pkl": "a list", "absent.pkl": "No such file"}
    for name, cause in causes.items():
        with pytest.raises(BadInput, match=f"vec_normalize: .*{cause}"):
            triga.load(path, tmp_path / name)
    with pytest.raises(BadInput, match=r"path: .*absent\.zip cannot be read"):
        triga.load(tmp_path / "absent.zip")
    with pytest.raises(BadInput, match="for a Stable-Baselines3 model"):
        triga.load(tmp_path, tmp_path / "other.pkl")
