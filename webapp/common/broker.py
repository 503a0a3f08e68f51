"""The server's use of Redis: sending commands to hosts, and managing each host's Redis user."""

import contextlib
import logging
from functools import cache, partial
from typing import Any

import redis
from django.conf import settings
from django.db import transaction
from kombu.exceptions import OperationalError

from triga.core import protocol
from triga.core.celery_app import create_celery_app

WAKE_STREAM = "wake"
LAST_CONTROLLER_PASS = "controller-passed"  # Its value is a Unix time.
log = logging.getLogger(__name__)


@cache
def client() -> redis.Redis:
    return redis.Redis.from_url(settings.INSTALLATION.redis_url, socket_timeout=5, socket_connect_timeout=2)


@cache
def _celery() -> Any:
    return create_celery_app(settings.INSTALLATION.redis_url)


def send(host: str, command: str, *arguments: Any) -> bool:
    """Returns False if Redis is unavailable. The controller resends whatever the database still has outstanding."""
    try:
        _celery().send_task(command, arguments, queue=protocol.command_queue(host))
    except (OperationalError, redis.RedisError) as error:
        log.warning("%s did not reach its host: %s", command, error)
        return False
    return True


def send_on_commit(host: str, command: str, *arguments: Any) -> None:
    """Sends the command once the current transaction has committed, and never if it is rolled back."""
    transaction.on_commit(partial(send, host, command, *arguments))


def wake_controller() -> None:
    """Only shortens the wait: the controller reads the queue twice a second anyway."""
    with contextlib.suppress(redis.RedisError):
        client().xadd(WAKE_STREAM, {"message": ""}, maxlen=1)


def revoke(host: str) -> None:
    """Deletes the host's user and closes its connections. If Redis is unavailable, the controller does it later."""
    queue = protocol.command_queue(host)
    with contextlib.suppress(redis.RedisError):
        client().acl_deluser(host)
        client().delete(protocol.event_stream(host), queue, *_binding_keys(queue))


def _binding_keys(queue: str) -> list[str]:
    """Returns the keys in which kombu stores a queue's bindings."""
    return [f"_kombu.binding.{queue}", f"_kombu.binding_permanent.{queue}"]


def grant(host: str, password_hash: str) -> None:
    """Creates a Redis user that can read its own queue and add to its own stream, and nothing else."""
    queue = protocol.command_queue(host)
    connecting = ["+ping", "+hello", "+client|setinfo", "+multi", "+exec", "+unwatch"]
    keys = [f"~{key}" for key in (f"cmd:{host}:*", *_binding_keys(queue))]
    consuming = ["+brpop", "+llen", "+lpush", "+rpush", "+sadd", "+smembers"]
    reporting = f"(~{protocol.event_stream(host)} +xadd)"
    client().execute_command(
        "ACL", "SETUSER", host, "reset", "on", f"#{password_hash}", *connecting, *keys, *consuming, reporting
    )
