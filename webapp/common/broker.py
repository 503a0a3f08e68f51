"""The server's side of Redis: commands to hosts, and each host's own user."""

import contextlib
import logging
from functools import cache
from typing import Any

import redis
from django.conf import settings
from kombu.exceptions import OperationalError

from triga.core import protocol
from triga.core.celery_app import create_celery_app

WAKE_STREAM = "wake"
LAST_CONTROLLER_PASS = "controller-passed"  # when, by time.time()
log = logging.getLogger(__name__)


@cache
def client() -> redis.Redis:
    return redis.Redis.from_url(settings.INSTALLATION.redis_url, socket_timeout=5, socket_connect_timeout=2)


@cache
def _celery() -> Any:
    return create_celery_app(settings.INSTALLATION.redis_url)


def send(host: str, command: str, *arguments: Any) -> bool:
    """False if Redis is away. The controller repeats whatever is still outstanding in the database."""
    try:
        _celery().send_task(command, arguments, queue=protocol.command_queue(host))
    except (OperationalError, redis.RedisError) as error:
        log.warning("%s did not reach its host: %s", command, error)
        return False
    return True


def wake_controller() -> None:
    """Only a short cut: it looks at the queue twice a second anyway."""
    with contextlib.suppress(redis.RedisError):
        client().xadd(WAKE_STREAM, {"message": ""}, maxlen=1)


def revoke(host: str) -> None:
    """It closes the host's connections too. If Redis is away, the controller's upkeep does this later."""
    queue = protocol.command_queue(host)
    with contextlib.suppress(redis.RedisError):
        client().acl_deluser(host)
        client().delete(protocol.event_stream(host), queue, *_binding_keys(queue))


def _binding_keys(queue: str) -> list[str]:
    """These are kombu's own."""
    return [f"_kombu.binding.{queue}", f"_kombu.binding_permanent.{queue}"]


def grant(host: str, password_hash: str) -> None:
    """A user that can read its own queue and add to its own stream, and nothing else."""
    queue = protocol.command_queue(host)
    connecting = ["+ping", "+hello", "+client|setinfo", "+multi", "+exec", "+unwatch"]
    keys = [f"~{key}" for key in (f"cmd:{host}:*", *_binding_keys(queue))]
    consuming = ["+brpop", "+llen", "+lpush", "+rpush", "+sadd", "+smembers"]
    reporting = f"(~{protocol.event_stream(host)} +xadd)"
    client().execute_command(
        "ACL", "SETUSER", host, "reset", "on", f"#{password_hash}", *connecting, *keys, *consuming, reporting
    )
