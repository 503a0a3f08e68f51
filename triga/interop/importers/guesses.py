"""Guesses a run's environment and algorithm from its monitors' headers and from the names of its folders."""

import re
from collections.abc import Iterator, Sequence

from triga.interop.importers.files import LogFile
from triga.interop.sb3.algorithms import logged_name

_ALGORITHMS = "a2c|ars|c51|crossq|ddpg|dqn|maskableppo|ppo|ppo_lstm|qrdqn|recurrentppo|sac|td3|tqc|trpo"
# Stable-Baselines3 names a folder PPO_1, RL Zoo ppo/CartPole-v1_1, and CleanRL CartPole-v1__ppo__1__1700000000.
_ALGORITHM_FOLDER = re.compile(rf"(?:.+__)?({_ALGORITHMS})(?:_\d+|(?:_[a-z_]+)?__\d+__\d+)?", re.IGNORECASE)
_ENV_FOLDER = re.compile(r"([A-Za-z0-9]{1,100}-v\d{1,3})(?:_\d+|__.+)?")


def guess_env(files: Sequence[LogFile]) -> str:
    return next((file.env for file in files if file.env), "") or next(_find_in_folder_names(files, _ENV_FOLDER), "")


def guess_algorithm(files: Sequence[LogFile]) -> str:
    return logged_name(next(_find_in_folder_names(files, _ALGORITHM_FOLDER), ""))


def _find_in_folder_names(files: Sequence[LogFile], pattern: re.Pattern[str]) -> Iterator[str]:
    for file in files:
        for folder in reversed(file.folder.parts):
            if match := pattern.fullmatch(folder):
                yield match[1]
