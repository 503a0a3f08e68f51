"""Nothing is lost in an upgrade, a move to PostgreSQL, or a backup and its restoring."""

import contextlib
import json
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
from tests.releases.__main__ import SMALL, answer
from triga.webapp.common import file_locks

RELEASES = sorted((harness.ROOT / "tests/releases").glob("*.tar.xz"))


def unpack(release, folder):
    with tarfile.open(release) as archive:
        archive.extractall(folder, filter="data")
    return json.loads((folder / "known.json").read_text())


def shaped_like(old, new):
    """A later release may add fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: shaped_like(old[key], value) for key, value in new.items() if key in old}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(shaped_like, old, new))
    return new


def check_opens_whole(known, folder, **variables):
    with harness.Pool(folder, **variables) as pool:
        pool.api.headers["Authorization"] = f"Bearer {known['token']}"
        assert shaped_like(known["answers"], {it: answer(pool, it) for it in known["answers"]}) == known["answers"]
        pool.post(f"runs/{known['paused']}/resume")
        for run in (known["paused"], known["under_way"]):
            harness.wait_for(lambda run=run: "Resuming from step" in str(pool.get(f"runs/{run}/log", limit=1000)), 120)
            pool.post(f"runs/{run}/stop")
        assert pool.launch(**SMALL) == known["under_way"] + 1


def rows_of(backup, folder):
    """Every table of a backup's database, with its last keys."""
    with tarfile.open(backup) as archive:
        archive.extract("database.sqlite3", folder, filter="data")
    return dump(folder / "database.sqlite3")


def dump(path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.row_factory = lambda cursor, row: sorted(zip([it[0] for it in cursor.description], row, strict=True))
        tables = [row[0][1] for row in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        rows = {table: database.execute(f"SELECT * FROM {table}").fetchall() for table in tables}
    rows["sqlite_sequence"] = [it for it in rows["sqlite_sequence"] if it[0][1] != "django_migrations" and it[1][1]]
    return {table: sorted(found, key=repr) for table, found in rows.items() if table != "django_migrations"}


def require_same_artifacts(old_dump, new_dump):
    old, new = ([dict(row) for row in each["experiments_artifact"]] for each in (old_dump, new_dump))
    assert shaped_like(old, new) == old


def succeed(*arguments, **variables):
    result = harness.triga(*arguments, **variables)
    assert result.returncode == 0, result.stderr
    return result.stdout


def refusal(*arguments, **variables):
    result = harness.triga(*arguments, **variables)
    assert (result.returncode, "Traceback" in result.stderr) == (2, False), result.stderr
    return result.stderr


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_releases_data_folder_opens_whole_and_its_runs_go_on(cpu, release, tmp_path):
    check_opens_whole(unpack(release, tmp_path), tmp_path)


@pytest.mark.long
@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_releases_backup_is_restored_into_postgresql(cpu, postgresql, release, tmp_path):
    known, database = unpack(release, tmp_path), {"DATABASE_URL": postgresql.new_database()}
    succeed("restore", tmp_path / "backup.tar", "--data-dir", tmp_path / "new/data", **database)
    check_opens_whole(known, tmp_path / "new", **database)


def test_a_move_to_postgresql_keeps_every_value_and_neither_database_is_then_opened_by_mistake(postgresql, tmp_path):
    unpack(RELEASES[-1], tmp_path)
    here, database = {"TRIGA_DATA_DIR": str(tmp_path / "data")}, {"DATABASE_URL": postgresql.new_database()}
    before = dump(tmp_path / "data/database/triga.sqlite3")
    assert "triga move-to-postgresql" in refusal("token", "create", **here, **database)
    succeed("move-to-postgresql", **here, **database)
    succeed("backup", tmp_path / "after.tar", **here, **database)
    assert rows_of(tmp_path / "after.tar", tmp_path) == before
    assert len(before["metrics_chunk"]) > 20
    assert refusal("token", "create", **here).startswith("DATABASE_URL: Set it")
    assert "already has tables" in refusal("restore", tmp_path / "backup.tar", **here, **database)


def test_a_move_that_fails_leaves_both_as_they_were(postgresql, tmp_path):
    unpack(RELEASES[-1], tmp_path)
    with contextlib.closing(sqlite3.connect(path := tmp_path / "data/database/triga.sqlite3")) as source, source:
        source.execute("UPDATE studies_trial SET step_id = step_id + 999")
    before, url = dump(path), postgresql.new_database()
    assert "foreign key" in refusal("move-to-postgresql", "--data-dir", tmp_path / "data", DATABASE_URL=url)
    with psycopg.connect(url) as target:
        assert target.execute("SELECT * FROM pg_tables WHERE schemaname = 'public'").fetchall() == []
    assert dump(path) == before


def test_an_upgrade_is_backed_up_first_and_an_older_release_refuses_what_it_made(tmp_path):
    unpack(RELEASES[-1], tmp_path)
    here, path = {"TRIGA_DATA_DIR": str(tmp_path / "data")}, tmp_path / "data/database/triga.sqlite3"
    succeed("manage", "migrate", "pool", "0002", **here)
    before = dump(path)
    with file_locks.file_lock(
        tmp_path / "data/in-use.lock", exclusive=False, wait=True
    ):  # as the earlier release's server does
        assert "Stop that first" in refusal("token", "create", **here)
    succeed("token", "create", **here)
    (backup,) = (tmp_path / "data/backups").iterdir()
    assert rows_of(backup, tmp_path) == before
    assert dump(path)["pool_device"] != before["pool_device"]

    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute("INSERT INTO django_migrations VALUES (999, 'pool', '0099_later', '2040-01-01')")
    assert "pool.0099_later" in refusal("token", "create", **here)
    path.parent.rename(tmp_path / "aside")
    succeed("restore", backup, **here)
    require_same_artifacts(before, dump(path))


@pytest.mark.long
@pytest.mark.processes
def test_a_backup_of_a_pool_with_live_runs_is_restored_and_they_finish(cpu, tmp_path):
    flags = ("--env-module", harness.ROOT / "tests/environments.py")
    with harness.Pool(tmp_path, *flags) as pool:
        spec = SMALL | {"env": "Witness-v0", "steps": 3000, "log_every": 20, "checkpoint_seconds": 1}
        runs = [first := pool.launch(**spec, seeds=[1, 2], resources={"cores": 0.5}), first + 1]
        harness.wait_for(lambda: all(pool.get(f"runs/{run}/artifacts") for run in runs), 120)
        with suspended([pool.get(f"runs/{run}/metrics")["info/process"]["values"][-1] for run in runs]):
            assert pool.run("backup", tmp_path / "backup.tar").returncode == 0
            assert "Stop that first" in pool.run("restore", tmp_path / "backup.tar").stderr
    assert stat.S_IMODE((tmp_path / "backup.tar").stat().st_mode) == 0o600

    assert "go on from their checkpoints: 2." in succeed(
        "restore", tmp_path / "backup.tar", "--data-dir", tmp_path / "new/data"
    )
    with harness.Pool(tmp_path / "new", *flags) as restored:
        restored.api.headers["Authorization"] = f"Bearer {pool.token}"
        assert len(restored.hosts()) == 1
        for run in runs:
            assert restored.wait_until_ended(run)["status"] == "finished"
            curve = restored.get(f"runs/{run}/metrics")["info/process"]
            assert (curve["steps"], len(set(curve["values"]))) == (list(range(20, 3001, 20)), 2)


@contextlib.contextmanager
def suspended(numbers):
    """So that the runs cannot end first, however slow the machine. `make drills` backs up runs that do not wait."""
    with contextlib.ExitStack() as stack:
        for process in (psutil.Process(round(number)) for number in numbers):
            process.suspend()
            stack.callback(process.resume)
        yield


@pytest.mark.long
def test_a_restore_waits_for_missing_files_and_one_that_was_cut_off_is_made_again(tmp_path):
    unpack(RELEASES[-1], tmp_path)
    succeed("backup", tmp_path / "bare.tar", "--no-artifacts", "--data-dir", tmp_path / "data")
    restore = ["restore", tmp_path / "bare.tar", "--data-dir", new := tmp_path / "new"]
    assert "--accept-missing" in refusal(*restore)
    shutil.copytree(tmp_path / "data/artifacts", new / "artifacts", dirs_exist_ok=True)
    (new / "to-delete").mkdir(exist_ok=True)
    (note := new / "to-delete" / next((new / "artifacts").iterdir()).name).touch()

    dies = (
        "import os, triga.cli.main as cli, django.core.management as it; it.call_command = lambda *a, **k: os._exit(9)"
    )
    assert harness.triga(*restore, command=[sys.executable, "-c", f"{dies}; cli.main()"]).returncode == 9
    assert "cut off" in refusal("token", "create", "--data-dir", new)
    succeed(*restore)
    restored, original = (dump(it / "database/triga.sqlite3") for it in (new, tmp_path / "data"))
    require_same_artifacts(original, restored)
    assert not note.exists()


def test_a_backup_of_an_empty_database_or_by_root_for_another_is_refused(tmp_path):
    (tmp_path / "database").mkdir()
    assert "is empty" in refusal("backup", tmp_path / "backup.tar", "--data-dir", tmp_path)
    if os.getuid() == 0:
        shutil.chown(tmp_path, "nobody")
        assert "as the folder's owner" in refusal("backup", tmp_path / "backup.tar", "--data-dir", tmp_path)


@pytest.mark.parametrize("harm", ["cut short", "a flipped bit", "no backup"])
def test_a_damaged_backup_is_refused_before_anything_is_written(harm, tmp_path):
    unpack(RELEASES[-1], tmp_path)
    content = bytearray((path := tmp_path / "backup.tar").read_bytes())
    with tarfile.open(path) as archive:
        content[archive.getmembers()[-2].offset_data + 9] ^= harm == "a flipped bit"
    path.write_bytes({"cut short": content[: len(content) // 2], "no backup": b"text"}.get(harm, content))
    assert refusal("restore", path, "--data-dir", tmp_path / "new").startswith(f"{path}: It is")
    assert not [file for file in (tmp_path / "new").glob("[ad]*/*") if file.stat().st_size > 4096]


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("DATABASE_URL", "mysql://triga:hush@localhost/triga", "Must be like postgresql://"),
        ("DATABASE_URL", "postgresql://triga:hush@127.0.0.1:PORT/postgres", "password authentication failed"),
        ("TRIGA_PUBLIC_URL", "https://lab.example/triga", "with no path"),
        ("TRIGA_KEEP_CHECKPOINTS_DAYS", "a month", "Must be a number"),
    ],
)
def test_a_wrong_variable_is_named_and_no_password_is_shown(postgresql, variable, value, cause, tmp_path):
    said = refusal("token", "create", "--data-dir", tmp_path, **{variable: value.replace("PORT", str(postgresql.port))})
    assert (said.split(":")[0], cause in said, "hush" in said) == (variable, True, False)
