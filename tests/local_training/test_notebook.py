"""`triga.train` in a real Jupyter kernel."""

import asyncio

import nbformat
import pytest
from nbclient import NotebookClient

from tests import harness
from tests.local_training.conftest import SPEC


def execute(notebook, client_class=NotebookClient):
    """Returns the outputs of all cells."""
    client_class(notebook, timeout=280).execute(env=harness.clean_environment())
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]


def printed(outputs, stream="stdout"):
    return "".join(output.text for output in outputs if output.get("name") == stream)


@pytest.mark.processes
def test_the_example_learns_and_draws_its_curve():
    notebook = nbformat.read(harness.ROOT / "examples/notebook.ipynb", as_version=4)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
    outputs = execute(notebook)
    assert all(text in printed(outputs) for text in ("finished at step", "greedy: [0 0 1 1]", "loaded: 1"))
    assert not printed(outputs, "stderr")
    bar, chart = (output.data for output in outputs if "data" in output)
    assert bar["text/html"].startswith("<progress")
    assert "steps/s, return" in bar["text/plain"]
    assert "image/png" in chart


@pytest.mark.long
def test_the_kernels_interrupt_returns_what_was_trained():
    class Interrupting(NotebookClient):
        def process_message(self, message, cell, cell_index):
            if message["msg_type"] == "update_display_data" and not cell.metadata.get("is_interrupted"):
                cell.metadata["is_interrupted"] = True
                self.interruption = asyncio.ensure_future(self.km.interrupt_kernel())
            return super().process_message(message, cell, cell_index)

    source = f"""
import gymnasium, triga
class Mine(gymnasium.Wrapper):
    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))
training = triga.train({SPEC} | {{"steps": 10**9, "env_processes": 1}}, Mine())
print(training.interrupted, training.result["status"], training.policy.predict([[0] * 4]).shape)
"""
    outputs = execute(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)]), Interrupting)
    assert "True stopped (1,)" in printed(outputs)
    assert "Training was interrupted" in printed(outputs, "stderr")
