"""Tests restoring a backup beside the S3 storage of the server that it came from."""

import sys

import pytest

from tests import harness, servers
from tests.deploying.helpers import RELEASES, refusal, succeed, unpack

pytestmark = pytest.mark.long


def test_a_trial_restore_is_refused_and_a_recovery_takes_the_storage_over(tmp_path, tmp_path_factory):
    unpack(RELEASES[0], tmp_path)
    with servers.s3(tmp_path_factory.mktemp("s3")) as (bucket, variables):
        variables["TRIGA_ARTIFACTS_URL"] = "s3://bucket/triga"
        for file in (tmp_path / "data/artifacts").iterdir():  # Release 0.1.0 would have filled the bucket so.
            bucket.upload_file(str(file), "bucket", f"triga/{file.name}")

        def stored():
            return {entry["Key"]: entry["ETag"] for entry in bucket.list_objects_v2(Bucket="bucket")["Contents"]}

        def run_as(folder, statement):
            code = f"from triga.webapp.common import stored_files; stored_files.{statement}"
            command = [sys.executable, harness.ROOT / "manage.py", "shell", "-c", code]
            return harness.triga(command=command, TRIGA_DATA_DIR=str(tmp_path / folder), **variables)

        before = stored()
        restore = ["restore", tmp_path / "backup.tar", "--data-dir", tmp_path / "new"]
        assert "already holds a server's files" in refusal(*restore, **variables)
        assert stored() == before

        assert run_as("data", "require_storage()").returncode == 0  # The upgraded server does this when it starts.
        succeed("backup", tmp_path / "later.tar", "--data-dir", tmp_path / "data", **variables)
        restore[1] = tmp_path / "later.tar"
        assert "belongs to the server in" in refusal(*restore, **variables)

        succeed(*restore, "--take-over-storage", **variables)
        name = min(before).removeprefix("triga/")
        assert "is not deleted" in run_as("data", f"delete({name!r})").stderr
        assert stored().items() >= before.items()
        assert "TRIGA_ARTIFACTS_URL" in refusal("serve", "web", TRIGA_DATA_DIR=str(tmp_path / "data"), **variables)
        assert run_as("new", f"delete({name!r})").returncode == 0
        assert min(before) not in stored()
