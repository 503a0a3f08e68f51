from django.core.management import call_command

from triga.webapp.backups import archives, databases, services


def test_the_number_of_a_deleted_run_is_not_used_again_after_an_upgrade(launch, monkeypatch):
    monkeypatch.setattr(archives, "write", lambda path, with_artifacts: None)
    launch()
    deleted = launch()
    deleted.experiment.delete()
    call_command("migrate", "experiments", "0016", verbosity=0)
    # Going back has copied the table too, so its counter is put back to what an earlier release would have left.
    databases.set_last_key(databases.LIVE, "experiments_run", deleted.pk)
    services.upgrade()
    assert launch().pk > deleted.pk
