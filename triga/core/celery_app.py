"""The Celery app, set up alike for sender and worker. It carries commands only, as JSON."""

from celery import Celery


def create_celery_app(redis_url: str) -> Celery:
    app = Celery("triga", broker=redis_url, fixups=[], set_as_current=False)
    app.conf.update(
        accept_content=["json"],
        task_ignore_result=True,
        # Acknowledged on receipt: with late acknowledgement a long task is delivered again. The database
        # knows what is outstanding, and the controller repeats it.
        broker_transport_options={"ack_emulation": False},
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_channel_error_retry=True,
        task_publish_retry_policy={"max_retries": 1, "interval_start": 0},
        worker_enable_remote_control=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
    )
    return app
