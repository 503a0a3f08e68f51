from django.apps import AppConfig


class NotificationsConfig(AppConfig):
    name = "triga.webapp.notifications"
    label = "notices"  # Stored databases and backups name the app's tables and migrations by this label.

    def ready(self) -> None:
        from triga.webapp.notifications import endings  # noqa: F401  # It connects to the signal run_ended.
