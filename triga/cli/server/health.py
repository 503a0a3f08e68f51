"""`triga health`: checks one service, for a container's health check."""

import time

import httpx
import redis

from triga.cli.terminal import stderr
from triga.core.protocol import LEASE_SECONDS, LIVENESS_FILE
from triga.webapp.common.installation import Installation


def run(service: str) -> int:
    try:
        problem = _find_problem(service, Installation.from_environment())
    except (OSError, httpx.HTTPError, redis.RedisError) as error:
        problem = str(error)
    if problem:
        stderr.print(f"{service}: {problem}")
    return 1 if problem else 0


def _find_problem(service: str, installation: Installation) -> str:
    if service == "web":
        response = httpx.get(f"{installation.url}/healthz", timeout=15, trust_env=False)
        return "" if response.is_success else f"It answered {response.status_code}: {response.text[:200]}"
    if service == "worker":
        return _problem_if_idle((installation.data_dir / "worker" / LIVENESS_FILE).stat().st_mtime)
    from triga.webapp.common.broker import LAST_CONTROLLER_PASS

    with redis.Redis.from_url(installation.redis_url, socket_timeout=5) as client:
        last_pass = client.get(LAST_CONTROLLER_PASS)
    return "" if service == "redis" else _problem_if_idle(float(last_pass or 0))


def _problem_if_idle(since: float) -> str:
    return "" if time.time() - since < LEASE_SECONDS else f"It has done nothing for over {LEASE_SECONDS:.0f} s."
