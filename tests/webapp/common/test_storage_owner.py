"""A store knows its owner. Here a folder stands in for the bucket; tests/deploying has a real one."""

from dataclasses import replace

import pytest
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage

from triga.core.errors import BadInput
from triga.webapp.backups import services as backups
from triga.webapp.common import storage_owner, stored_files

FILE = "0123abcd-run-1-policy.safetensors"


@pytest.fixture
def become(settings, tmp_path):
    """Makes this process the installation of that name. All of them share one store."""
    settings.MEDIA_ROOT = tmp_path / "bucket"
    settings.MEDIA_ROOT.mkdir()

    def become(name):
        settings.INSTALLATION = replace(settings.INSTALLATION, data_dir=tmp_path / name, artifacts_url="s3://lab")

    return become


def test_a_server_adopts_a_store_that_release_0_1_0_filled_but_a_restore_does_not(become):
    become("trial")
    default_storage.save("unrelated.txt", ContentFile(b"x"))
    storage_owner.require_free_for_restore()
    default_storage.save(FILE, ContentFile(b"x"))
    with pytest.raises(BadInput, match=r"already holds a server's files.*--take-over-storage"):
        storage_owner.require_free_for_restore()
    become("real")
    for _ in range(2):
        stored_files.require_storage()
    storage_owner.require_free_for_restore()  # going back to a backup in the same folder
    stored_files.delete(FILE)
    assert not default_storage.exists(FILE)


def test_only_the_owner_starts_restores_or_deletes_until_another_takes_over(become):
    def require_shut_out(owner):
        for check in (stored_files.require_storage, storage_owner.require_free_for_restore):
            with pytest.raises(BadInput, match=f"belongs to the server in .*{owner}"):
                check()
        stored_files.delete(FILE)
        assert default_storage.exists(FILE)

    become("real")
    stored_files.require_storage()
    default_storage.save(FILE, ContentFile(b"x"))
    become("copy")
    require_shut_out("real")
    backups.take_over_storage()
    stored_files.require_storage()
    become("real")
    require_shut_out("copy")


def test_a_store_whose_owner_cannot_be_read_is_not_adopted(become):
    become("real")
    default_storage.save(storage_owner.FILE, ContentFile(b'{"format": 2}'))
    with pytest.raises(BadInput, match="cannot read"):
        stored_files.require_storage()
