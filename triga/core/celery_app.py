"""The Celery app, with the same settings for the server and the workers. It carries only commands, as JSON."""

from celery import Celery


def create_celery_app(redis_url: str) -> Celery:
    app = Celery("triga", broker=redis_url, fixups=[], set_as_current=False)
    app.conf.update(
        accept_content=["json"],
        task_ignore_result=True,
        # A task is acknowledged when it is received, because late acknowledgement delivers a long task again. The
        # database knows which commands are outstanding, and the controller repeats them.
        broker_transport_options={"ack_emulation": False},
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_channel_error_retry=True,
        task_publish_retry_policy={"max_retries": 1, "interval_start": 0},
        worker_enable_remote_control=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
    )
    return app
