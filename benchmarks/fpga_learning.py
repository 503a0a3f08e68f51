"""Checks that runs learn on the FPGA emulator, when they are launched from the browser. It measures no speed."""

import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks import common
from tests import harness
from triga.core.documents import write_yaml
from triga.workers.backends.fpga import emulator

SEEDS = [1, 2, 3]
_A3C = {"env": "CartPole-v1", "algorithm": "a3c", "steps": 100_000, "backend": "fpga"}
_SPOT = {"env": "Spot-v0", "steps": 4800, "hyperparameters": {"cnn": "small", "gamma": 0.3, "n_envs": 4}}
_DQN = common.workload("dqn-zoo") | {"evaluation": {}, "backend": "auto", "native_env": "auto"}
_DQN["hyperparameters"] |= {"net_arch": [64, 64], "prioritized_replay": True}
# The median of a spec's best evaluations must reach its bound. Random play scores 22 on CartPole, and 3.3 on Spot.
CASES: dict[str, tuple[dict[str, Any], float]] = {
    "A3C on CartPole": (_A3C, 475),
    "A3C on pixels": (_A3C | _SPOT, 9),
    "DQN, replay on the FPGA": (_DQN | {"placement": {"replay": "emulator", "learner": "cpu"}}, 475),
    "DQN, learner on the FPGA": (_DQN | {"placement": {"replay": "cpu", "learner": "emulator"}}, 475),
}


def main() -> bool:
    reason = emulator.unavailable_reason()
    if reason:
        print(f"\nLearning on the FPGA emulator: skipped. {reason}")
        return True
    print(f"\nOn the FPGA emulator, from the browser: each of {len(SEEDS)} seeds' best evaluation")
    flags = ("--fpga-emulator", "--env-module", harness.ROOT / "tests/environments.py")
    verdicts = []
    with (
        tempfile.TemporaryDirectory() as folder,
        harness.Pool(Path(folder), *flags, TRIGA_FPGA_DIR=folder) as pool,
        harness.chromium() as browser,
    ):
        page = browser.new_page()
        pool.sign_in(page)
        for name, (spec, bound) in CASES.items():
            page.goto(f"{pool.url}/launch/")
            page.get_by_role("button", name="YAML").click()
            page.fill("[name=yaml]", write_yaml(spec | {"name": name, "seeds": SEEDS}))
            page.click("#spec button.primary")
            page.wait_for_url("**/experiments/*/")
            experiment = pool.get(f"experiments/{page.url.split('/')[-2]}")
            scores = [_best_evaluation(pool, run["id"]) for run in experiment["runs"]]
            listed = ", ".join(f"{score:.4g}" for score in scores)
            claim = f"{name}: {listed}; the median must be {bound}"
            verdicts.append(common.verdict(statistics.median(scores) >= bound, claim))
    return all(verdicts)


def _best_evaluation(pool: harness.Pool, run_id: int) -> float:
    run = pool.wait_until_ended(run_id, 1800)
    if run["status"] != "finished" or not run["emulated"]:
        raise SystemExit(f"Run {run_id} did not finish on the emulator: {run}")
    return max(pool.get(f"runs/{run_id}/metrics")["eval/mean_reward"]["values"])


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
