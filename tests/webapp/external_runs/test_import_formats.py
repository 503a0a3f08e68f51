"""Reading other tools' log files, however they were saved."""

import csv
import io
import itertools
import math

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from tensorboard.summary import Writer
from torch.utils.tensorboard import SummaryWriter

from triga.core.errors import BadInput
from triga.webapp.experiments.models import Experiment, Run
from triga.webapp.external_runs import import_plans
from triga.webapp.external_runs.details import ExperimentDetails

MONITOR = '#{"t_start": 1700000000.5, "env_id": "CartPole-v1"}\nr,l,t\n10.5,10,0.25\n20.0,20,1.5\n-0.5,5,2.0\n'
PROGRESS = (
    "rollout/ep_rew_mean,time/total_timesteps,time/time_elapsed,train/loss,train/n_updates,eval/mean_reward\n"
    "21.5,100,1,,,\n,200,,,,30.25\n25.0,200,3,1e-05,7,\n26.0,300,4,nan,9,\n"
)
SAVED = {
    "as written": lambda text: text.encode(),
    "on Windows": lambda text: text.replace("\n", "\r\r\n").encode("utf-8-sig"),
    "as Unicode text": lambda text: respelt(text, "\t").encode("utf-16"),
    "by a spreadsheet": lambda text: respelt(text, ",").encode() + b",,\r\n",
    "in German": lambda text: respelt(text, ";", ",").encode("cp1252"),
    "under a title": lambda text: b"Baselines, spring\n\n" + text.encode(),
    "cut short": lambda text: text.encode() + b"12.",
}


def respelt(text, delimiter, point="."):
    rows, saved = list(csv.reader(text.splitlines())), io.StringIO()
    for row in rows:
        cells = row if row[0].startswith("#") else [cell.replace(".", point) for cell in row]
        csv.writer(saved, delimiter=delimiter).writerow(cells + [""] * (len(rows[-1]) - len(row)))
    return saved.getvalue()


def runs_in(files):
    return import_plans.propose([import_plans.UploadedLog(*file) for file in files], ExperimentDetails()).runs


def curves(*files):
    (run,) = runs_in(files)
    return {
        name: dict(zip(curve["step"].tolist(), curve["value"].tolist(), strict=True))
        for name, curve in run.series.items()
    }


@pytest.mark.parametrize("saved", SAVED)
def test_stable_baselines3s_files_read_the_same_however_they_were_saved(saved):
    data = SAVED[saved](MONITOR)
    (run,) = runs_in([("monitor.csv", data)])
    assert (run.files[0].env, run.series["rollout/ep_rew"]["milliseconds"][0]) == ("CartPole-v1", 1_700_000_000_750)
    assert curves(("monitor.csv", data))["rollout/ep_rew_mean"] == {10: 10.5, 30: 15.25, 35: 10}
    found = curves(("progress.csv", SAVED[saved](PROGRESS)))
    assert found["rollout/ep_rew_mean"] == {100: 21.5, 200: 25, 300: 26}
    assert found["eval/mean_reward"] == {200: 30.25}
    assert found["train/loss"] == pytest.approx({200: 1e-5, 300: math.nan}, nan_ok=True)


@pytest.mark.parametrize(
    ("name", "encoding"),
    [*itertools.product(["Δq", "a→b", "€", "损失"], ["utf-8", "utf-8-sig", "utf-16"]), ("größe €", "cp1252")],
)
def test_a_metrics_name_keeps_its_letters(name, encoding):
    text = PROGRESS.replace("eval/mean_reward", name)
    assert curves(("progress.csv", text.encode(encoding)))[name] == {200: 30.25}


@pytest.mark.parametrize("row", ['"12,000","-1,234.5"', "12.000;-1.234,5", "12 000;-1 234,5", "12'000;-1'234.5"])
def test_thousands_are_told_from_fractions(row):
    text = f"time/total_timesteps{';' if ';' in row else ','}a\n{row}\n"
    assert curves(("progress.csv", text.encode())) == {"a": {12_000: -1234.5}}


@pytest.mark.parametrize("cell", ["\u22127.5", "(7.5)", "7.5-"])
def test_a_spreadsheets_negative_numbers_are_read(cell):
    assert curves(("progress.csv", f"time/total_timesteps,a\n1,{cell}\n".encode())) == {"a": {1: -7.5}}


def test_the_monitors_of_one_runs_copies_are_merged_in_time():
    other = '#{"t_start": 1700000001.0, "env_id": null}\nr,l,t\n7,100,0\n'
    found = curves(("0.monitor.csv", MONITOR.encode()), ("1.monitor.csv", other.encode()))
    assert found["rollout/ep_rew"] == {10: 10.5, 110: 7, 130: 20, 135: -0.5}


def test_monitors_that_began_apart_are_runs_of_their_own():
    def sources(*files):
        written = [
            (f"{rank}.monitor.csv", f'#{{"t_start": {began}}}\nr,l,t\n7,9,5\n'.encode()) for rank, began in files
        ]
        return [", ".join(run.paths).replace(".monitor.csv", "") for run in runs_in(written)]

    assert sources((0, 10), (1, 11), (0, 900), (1, 902), (2, 5000)) == ["0, 1", "0, 1", "2"]
    assert sources((0, 10), (0, 11)) == ["0", "0"]
    with pytest.raises(BadInput, match="several runs that began together"):
        sources((0, 10), (1, 11), (0, 12), (1, 13))


def test_a_last_line_that_is_cut_inside_its_step_is_not_taken_for_a_resume():
    assert curves(("progress.csv", b"a,time/total_timesteps\n1.5,2048\n2.5,4096\n3.5,61"))["a"] == {
        2048: 1.5,
        4096: 2.5,
    }


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "no points"),
        (bytes(range(256)), "must be a TensorBoard event file"),
        (b"r,l,t\n", "no points"),
        (b"r,l,t\n1,2,3\nten,2,3\n", "Line 3: r must be a number"),
        (b"r,l,t\n1,5,2,3,5\n", "Line 2 has more cells"),
        (b"r,l,t\n1,inf,3\n", "Line 2: l is out of range"),
        (b"time/total_timesteps,a\n-5,1\n", "out of range"),
        (b"r,l,t\n#N/A,2,3\n1,2,4\n", "Line 2: r must be a number"),
        (b"time/total_timesteps,a\n1,7.5 s\n2,3\n", "Line 2: a must be a number"),
        (b"time/total_timesteps;a\n2.048;1\n", "Line 2: 2.048 may be thousands or a fraction"),
        (b"time/total_timesteps,a\n2.5,1\n", "Line 2: time/total_timesteps must be whole"),
        (b"time/total_timesteps,a,a\n2,1,3\n", "2 columns named 'a'"),
    ],
)
def test_a_file_that_cannot_be_read_is_named_with_the_cause(data, reason):
    with pytest.raises(BadInput, match=f"x.csv: .*{reason}"):
        runs_in([("x.csv", data)])


def test_tensorboards_own_files_are_read_with_a_resumed_run_as_one_curve(tmp_path):
    with SummaryWriter(tmp_path / "torch") as writer:
        for step, value in ((1, 1), (2, 2), (3, 9), (4, 9), (3, 3)):
            writer.add_scalar("loss", value, step)
        writer.add_scalar("new", 0.5, 7, new_style=True, double_precision=True)
        writer.add_text("text", "left out")
    second = Writer(str(tmp_path / "second"))
    second.add_scalar("tensor", 0.25, step=5)
    second.close()
    data, tensors = (next((tmp_path / name).iterdir()).read_bytes() for name in ("torch", "second"))
    assert curves(("events", data)) == curves(("events", data[:-7])) == {"loss": {1: 1, 2: 2, 3: 3}, "new": {7: 0.5}}
    assert curves(("events", tensors)) == {"tensor": {5: 0.25}}
    with pytest.raises(BadInput, match="is damaged"):
        runs_in([("events", data.replace(b"loss", b"lost", 1))])


def test_imported_files_are_runs_that_claim_no_settings_and_cannot_be_trained(browser):
    def send(*texts):
        files = [SimpleUploadedFile("progress.csv", text.encode()) for text in texts]
        return browser.post("/import/", {"kind": "baselines", "name": "old <b>", "algorithm": "ppo", "files": files})

    assert (send(PROGRESS, "what").status_code, Experiment.objects.count()) == (422, 0)
    page = browser.get(send(PROGRESS, MONITOR).url, follow=True).text
    assert "Imported by admin from progress.csv" in page
    assert not any(text in page for text in ("old <b>", "Train further", "Clone", "Run again", "learning_rate"))
    first, second = Run.objects.all()
    assert (first.step, first.eval_mean, first.summary.last_return, second.step, second.seed) == (300, 30.25, 26, 35, 2)
    assert browser.get(f"/api/v1/runs/{first.pk}/metrics").json()["train/loss"]["updates"] == [7, 9]
    for action, body in (("resume", {"steps": 1000}), ("again", {})):
        assert browser.post(f"/api/v1/runs/{first.pk}/{action}", body, "application/json").status_code == 409
