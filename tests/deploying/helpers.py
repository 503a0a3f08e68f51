"""Unpacks a release's test data, and runs commands that must succeed or be refused."""

import json
import tarfile

from tests import harness

RELEASES = sorted((harness.ROOT / "tests/releases").glob("*.tar.xz"))


def unpack(release, folder):
    """Returns what is known of the release's data: a token, two runs, and its API's answers."""
    with tarfile.open(release) as archive:
        archive.extractall(folder, filter="data")
    return json.loads((folder / "known.json").read_text())


def succeed(*arguments, **variables):
    result = harness.triga(*arguments, **variables)
    assert result.returncode == 0, result.stderr
    return result.stdout


def refusal(*arguments, **variables):
    """Returns the message of a command that must be refused as bad input."""
    result = harness.triga(*arguments, **variables)
    assert result.returncode == 2, result.stderr
    assert "Traceback" not in result.stderr
    return result.stderr
