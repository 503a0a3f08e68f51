"""`triga sweep` and `triga pipeline`, with a stand-in for the server's client."""

from unittest.mock import Mock

import pytest
from typer.testing import CliRunner

from triga.cli.main import app
from triga.cli.remote import studies


@pytest.mark.parametrize("kind", ["sweep", "pipeline"])
def test_each_command_launches_its_own_kind_of_study(kind, monkeypatch, tmp_path):
    client = Mock()
    client.launch_study.return_value = {"name": "study", "url": "/", "reason": "", "status": "running"}
    monkeypatch.setattr(studies, "Client", lambda: client)
    (tmp_path / "study.yaml").write_text("name: study")
    result = CliRunner().invoke(app, [kind, str(tmp_path / "study.yaml"), "--project", "lab", "--priority", "3"])
    assert result.exit_code == 0, result.output
    client.launch_study.assert_called_once_with(kind, {"name": "study"}, "lab", 3, None, [])
