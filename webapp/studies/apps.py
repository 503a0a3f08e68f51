from django.apps import AppConfig


class StudiesConfig(AppConfig):
    name = "triga.webapp.studies"

    def ready(self) -> None:
        from triga.webapp.studies import receivers  # noqa: F401  # Models can be imported only now.
