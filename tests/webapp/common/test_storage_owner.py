"""Artifact storage records which server owns it. A folder stands for the bucket; tests/deploying has a real one."""

from dataclasses import replace

import pytest
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage

from triga.core.errors import BadInput
from triga.webapp.backups import services as backups
from triga.webapp.common import storage_owner, stored_files

FILE = "0123abcd-run-1-policy.safetensors"


@pytest.fixture
def switch_installation(settings, tmp_path):
    """Makes this process the installation of that name. All of them share one store."""
    settings.MEDIA_ROOT = tmp_path / "bucket"
    settings.MEDIA_ROOT.mkdir()

    def switch_installation(name):
        settings.INSTALLATION = replace(settings.INSTALLATION, data_dir=tmp_path / name, artifacts_url="s3://bucket")

    return switch_installation


def test_a_server_adopts_a_store_that_release_0_1_0_filled_but_a_restore_does_not(switch_installation):
    switch_installation("trial")
    default_storage.save("unrelated.txt", ContentFile(b"x"))
    storage_owner.require_free_for_restore()
    default_storage.save(FILE, ContentFile(b"x"))
    with pytest.raises(BadInput, match=r"already holds a server's files.*--take-over-storage"):
        storage_owner.require_free_for_restore()
    switch_installation("real")
    for _ in range(2):
        stored_files.require_storage()
    storage_owner.require_free_for_restore()  # A server may restore a backup in its own folder.
    stored_files.delete(FILE)
    assert not default_storage.exists(FILE)


def test_only_the_owner_starts_restores_or_deletes_until_another_takes_over(switch_installation):
    def assert_refused(owner):
        for check in (stored_files.require_storage, storage_owner.require_free_for_restore):
            with pytest.raises(BadInput, match=f"belongs to the server in .*{owner}"):
                check()
        stored_files.delete(FILE)
        assert default_storage.exists(FILE)

    switch_installation("real")
    stored_files.require_storage()
    default_storage.save(FILE, ContentFile(b"x"))
    switch_installation("copy")
    assert_refused("real")
    backups.take_over_storage()
    stored_files.require_storage()
    switch_installation("real")
    assert_refused("copy")


def test_a_store_whose_owner_cannot_be_read_is_not_adopted(switch_installation):
    switch_installation("real")
    default_storage.save(storage_owner.FILE, ContentFile(b'{"format": 2}'))
    with pytest.raises(BadInput, match="cannot read"):
        stored_files.require_storage()
