"""`triga health`: whether one service works, for a container's health check."""

import time

import httpx
import redis

from triga.cli.terminal import stderr
from triga.core.protocol import LEASE_SECONDS, LIVENESS_FILE
from triga.webapp.common.installation import Installation


def run(service: str) -> int:
    try:
        problem = _problem(service, Installation.from_environment())
    except (OSError, httpx.HTTPError, redis.RedisError) as error:
        problem = str(error)
    if problem:
        stderr.print(f"{service}: {problem}")
    return 1 if problem else 0


def _problem(service: str, installation: Installation) -> str:
    if service == "web":
        answer = httpx.get(f"{installation.url}/healthz", timeout=15, trust_env=False)
        return "" if answer.is_success else f"It answered {answer.status_code}: {answer.text[:200]}"
    if service == "worker":
        return _silence((installation.data_dir / "worker" / LIVENESS_FILE).stat().st_mtime)
    from triga.webapp.common.broker import LAST_CONTROLLER_PASS

    with redis.Redis.from_url(installation.redis_url, socket_timeout=5) as client:
        passed = client.get(LAST_CONTROLLER_PASS)
    return "" if service == "redis" else _silence(float(passed or 0))


def _silence(since: float) -> str:
    return "" if time.time() - since < LEASE_SECONDS else f"It has done nothing for over {LEASE_SECONDS:.0f} s."
