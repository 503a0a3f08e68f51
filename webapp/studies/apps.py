from django.apps import AppConfig


class StudiesConfig(AppConfig):
    name = "triga.webapp.studies"

    def ready(self) -> None:
        from triga.webapp.studies import protection  # noqa: F401  # Importing it connects its signal receivers.
