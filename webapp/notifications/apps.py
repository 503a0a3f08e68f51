from django.apps import AppConfig


class NotificationsConfig(AppConfig):
    name = "triga.webapp.notifications"
    label = "notices"  # Stored databases and backups name the app's tables and migrations by this label.
