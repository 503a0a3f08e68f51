import signal

import pytest

from triga.core.protocol import Log, ProbeRequest
from triga.core.spec import parse_spec
from triga.workers.daemon.runners import handle


def answers_after(source, folder):
    """Returns the answers of a runner that imports a module with this source."""
    module = folder / "mine.py"
    module.write_text(source, encoding="utf-8")
    spec = parse_spec({"env": "CartPole-v1", "algorithm": "dqn", "steps": 10})
    return list(handle.Runner("", [str(module)]).request(ProbeRequest(spec=spec)))


def test_a_long_line_is_cut_between_characters_and_stray_bytes_are_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr(handle, "_MAX_LINE_LENGTH", 5)
    printed = "éééééé\n".encode() + b"a\r\xff\n"
    answers = answers_after(f"import os; os.write(1, {printed!r})", tmp_path)
    assert [answer.line for answer in answers if isinstance(answer, Log)] == ["ééééé", "é", "a\r\ufffd"]


@pytest.mark.skipif(not hasattr(signal, "SIGRTMIN"), reason="there are no real-time signals")
def test_a_signal_without_a_name_is_reported_by_its_number(tmp_path):
    with pytest.raises(handle.RunnerDied, match=f"was killed by signal {signal.SIGRTMIN + 1}"):
        answers_after("import signal; signal.raise_signal(signal.SIGRTMIN + 1)", tmp_path)
