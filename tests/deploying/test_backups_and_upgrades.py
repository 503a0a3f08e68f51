"""Nothing is lost in an upgrade, a move to PostgreSQL, a backup or a restore."""

import contextlib
import os
import shutil
import sqlite3
import stat
import sys
import tarfile

import psutil
import psycopg
import pytest

from tests import harness
from tests.deploying.helpers import RELEASES, refusal, succeed, unpack
from tests.marks import long
from tests.releases.__main__ import SMALL, fetch_answer
from triga.webapp.common import file_locks


def restrict_to_shape(old, new):
    """Returns `new` without the fields that `old` lacks, since a later release may add some."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: restrict_to_shape(old[key], value) for key, value in new.items() if key in old}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(restrict_to_shape, old, new))
    return new


def assert_opens_completely(known, folder, **variables):
    with harness.Pool(folder, **variables) as pool:
        pool.api.headers["Authorization"] = f"Bearer {known['token']}"
        answers = {route: fetch_answer(pool, route) for route in known["answers"]}
        assert restrict_to_shape(known["answers"], answers) == known["answers"]
        pool.post(f"runs/{known['paused']}/resume")
        for run in (known["paused"], known["under_way"]):
            harness.wait_for(lambda run=run: "Resuming from step" in str(pool.get(f"runs/{run}/log", limit=1000)), 120)
            pool.post(f"runs/{run}/stop")
        assert pool.launch(**SMALL) == known["under_way"] + 1


def dump_backup(backup, folder):

    with tarfile.open(backup) as archive:
        archive.extract("database.sqlite3", folder, filter="data")
    return dump(folder / "database.sqlite3")


def dump(path):
    """Returns the rows of every table but the migrations', and the last key that each table has used."""
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.row_factory = sqlite3.Row
        names = [row["name"] for row in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        tables = {name: [dict(row) for row in database.execute(f"SELECT * FROM {name}")] for name in names}
    del tables["django_migrations"]
    sequences = tables["sqlite_sequence"]
    tables["sqlite_sequence"] = [row for row in sequences if row["name"] != "django_migrations" and row["seq"]]
    return {name: sorted(rows, key=lambda row: repr(sorted(row.items()))) for name, rows in tables.items()}


def require_same_artifacts(old_dump, new_dump):
    old, new = old_dump["experiments_artifact"], new_dump["experiments_artifact"]
    assert restrict_to_shape(old, new) == old


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_releases_data_folder_opens_completely_and_its_runs_resume(cpu, release, tmp_path):
    assert_opens_completely(unpack(release, tmp_path), tmp_path)


@pytest.mark.long
@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_releases_backup_is_restored_into_postgresql(cpu, postgresql, release, tmp_path):
    known = unpack(release, tmp_path)
    database = {"DATABASE_URL": postgresql.new_database()}
    succeed("restore", tmp_path / "backup.tar", "--data-dir", tmp_path / "new/data", **database)
    assert_opens_completely(known, tmp_path / "new", **database)


def test_a_move_to_postgresql_keeps_every_value_and_neither_database_is_then_opened_by_mistake(postgresql, tmp_path):
    unpack(RELEASES[-1], tmp_path)
    data_dir = {"TRIGA_DATA_DIR": str(tmp_path / "data")}
    database = {"DATABASE_URL": postgresql.new_database()}
    before = dump(tmp_path / "data/database/triga.sqlite3")
    assert "triga move-to-postgresql" in refusal("token", "create", **data_dir, **database)
    succeed("move-to-postgresql", **data_dir, **database)
    succeed("backup", tmp_path / "after.tar", **data_dir, **database)
    assert dump_backup(tmp_path / "after.tar", tmp_path) == before
    assert len(before["metrics_chunk"]) > 20
    assert refusal("token", "create", **data_dir).startswith("DATABASE_URL: Set it")
    assert "already has tables" in refusal("restore", tmp_path / "backup.tar", **data_dir, **database)


@pytest.mark.long
def test_a_move_that_fails_leaves_both_databases_unchanged(postgresql, tmp_path):
    unpack(RELEASES[-1], tmp_path)
    path = tmp_path / "data/database/triga.sqlite3"
    with contextlib.closing(sqlite3.connect(path)) as source, source:
        source.execute("UPDATE studies_trial SET step_id = step_id + 999")
    before, url = dump(path), postgresql.new_database()
    assert "foreign key" in refusal("move-to-postgresql", "--data-dir", tmp_path / "data", DATABASE_URL=url)
    with psycopg.connect(url) as target:
        assert target.execute("SELECT * FROM pg_tables WHERE schemaname = 'public'").fetchall() == []
    assert dump(path) == before


def test_an_upgrade_makes_a_backup_first_and_a_later_releases_database_is_refused(tmp_path):
    unpack(RELEASES[-1], tmp_path)
    data_dir = {"TRIGA_DATA_DIR": str(tmp_path / "data")}
    path = tmp_path / "data/database/triga.sqlite3"
    succeed("manage", "migrate", "pool", "0002", **data_dir)
    before = dump(path)
    # The earlier release's server would hold this lock.
    with file_locks.file_lock(tmp_path / "data/in-use.lock", exclusive=False, wait=True):
        assert "Stop that first" in refusal("token", "create", **data_dir)
    succeed("token", "create", **data_dir)
    (backup,) = (tmp_path / "data/backups").iterdir()
    assert dump_backup(backup, tmp_path) == before
    assert dump(path)["pool_device"] != before["pool_device"]

    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute("INSERT INTO django_migrations VALUES (999, 'pool', '0099_later', '2040-01-01')")
    assert "pool.0099_later" in refusal("token", "create", **data_dir)
    path.parent.rename(tmp_path / "aside")
    succeed("restore", backup, **data_dir)
    require_same_artifacts(before, dump(path))


@pytest.mark.long
@pytest.mark.processes
def test_a_backup_of_a_pool_with_live_runs_is_restored_and_they_finish(cpu, tmp_path):
    flags = ("--env-module", harness.ROOT / "tests/environments.py")
    with harness.Pool(tmp_path, *flags) as pool:
        spec = SMALL | {"env": "Witness-v0", "steps": 3000, "log_every": 20, "checkpoint_seconds": 1}
        first = pool.launch(**spec, seeds=[1, 2], resources={"cores": 0.5})
        runs = [first, first + 1]
        harness.wait_for(lambda: all(pool.get(f"runs/{run}/artifacts") for run in runs), 120)
        with suspended([pool.get(f"runs/{run}/metrics")["info/process"]["values"][-1] for run in runs]):
            assert pool.run("backup", tmp_path / "backup.tar").returncode == 0
            assert "Stop that first" in pool.run("restore", tmp_path / "backup.tar").stderr
    assert stat.S_IMODE((tmp_path / "backup.tar").stat().st_mode) == 0o600

    output = succeed("restore", tmp_path / "backup.tar", "--data-dir", tmp_path / "new/data")
    assert "resume from their checkpoints: 2." in output
    with harness.Pool(tmp_path / "new", *flags) as restored:
        restored.api.headers["Authorization"] = f"Bearer {pool.token}"
        assert len(restored.hosts()) == 1
        for run in runs:
            assert restored.wait_until_ended(run)["status"] == "finished"
            curve = restored.get(f"runs/{run}/metrics")["info/process"]
            assert (curve["steps"], len(set(curve["values"]))) == (list(range(20, 3001, 20)), 2)


@contextlib.contextmanager
def suspended(pids):
    """Suspends runners, so that they cannot end first on a slow machine. `make drills` backs up runs that go on."""
    with contextlib.ExitStack() as stack:
        for process in (psutil.Process(round(pid)) for pid in pids):
            process.suspend()
            stack.callback(process.resume)
        yield


@pytest.mark.long
def test_a_restore_refuses_missing_files_and_an_interrupted_one_can_be_repeated(tmp_path):
    unpack(RELEASES[-1], tmp_path)
    succeed("backup", tmp_path / "without_files.tar", "--no-artifacts", "--data-dir", tmp_path / "data")
    new = tmp_path / "new"
    restore = ["restore", tmp_path / "without_files.tar", "--data-dir", new]
    assert "--accept-missing" in refusal(*restore)
    shutil.copytree(tmp_path / "data/artifacts", new / "artifacts", dirs_exist_ok=True)
    (new / "to-delete").mkdir(exist_ok=True)
    deletion_mark = new / "to-delete" / next((new / "artifacts").iterdir()).name
    deletion_mark.touch()

    dies_midway = (
        "import os, triga.cli.main as cli, django.core.management as management; "
        "management.call_command = lambda *a, **k: os._exit(9); cli.main()"
    )
    assert harness.triga(*restore, command=[sys.executable, "-c", dies_midway]).returncode == 9
    assert "cut off" in refusal("token", "create", "--data-dir", new)
    succeed(*restore)
    restored, original = (dump(folder / "database/triga.sqlite3") for folder in (new, tmp_path / "data"))
    require_same_artifacts(original, restored)
    assert not deletion_mark.exists()


@pytest.mark.long
def test_a_backup_of_an_empty_database_or_by_root_of_another_users_folder_is_refused(tmp_path):
    (tmp_path / "database").mkdir()
    assert "is empty" in refusal("backup", tmp_path / "backup.tar", "--data-dir", tmp_path)
    if os.getuid() == 0:
        shutil.chown(tmp_path, "nobody")
        assert "as the folder's owner" in refusal("backup", tmp_path / "backup.tar", "--data-dir", tmp_path)


@pytest.mark.parametrize("damage", [long("cut short"), "a flipped bit", "no backup"])
def test_a_damaged_backup_is_refused_before_anything_is_written(damage, tmp_path):
    unpack(RELEASES[-1], tmp_path)
    path = tmp_path / "backup.tar"
    content = bytearray(path.read_bytes())
    if damage == "cut short":
        content = content[: len(content) // 2]
    elif damage == "a flipped bit":
        with tarfile.open(path) as archive:
            content[archive.getmembers()[-2].offset_data + 9] ^= 1
    else:
        content = b"text"
    path.write_bytes(content)
    assert refusal("restore", path, "--data-dir", tmp_path / "new").startswith(f"{path}: It is")
    assert not [file for file in (tmp_path / "new").glob("[ad]*/*") if file.stat().st_size > 4096]


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("DATABASE_URL", "mysql://triga:hush@localhost/triga", "Must be like postgresql://"),
        ("DATABASE_URL", "postgresql://triga:hush@127.0.0.1:PORT/postgres", "password authentication failed"),
        ("TRIGA_PUBLIC_URL", "https://host.example/triga", "with no path"),
        ("TRIGA_KEEP_CHECKPOINTS_DAYS", "a month", "Must be a number"),
    ],
)
def test_a_wrong_variable_is_named_and_no_password_is_shown(postgresql, variable, value, cause, tmp_path):
    message = refusal(
        "token", "create", "--data-dir", tmp_path, **{variable: value.replace("PORT", str(postgresql.port))}
    )
    assert message.split(":")[0] == variable
    assert cause in message
    assert "hush" not in message
