import shutil
from pathlib import Path

ENTRY_POINTS = """
[triga.algorithms]
deterministic = documented_algorithms:DeterministicSettings
policy_gradient = documented_algorithms:PolicyGradientSettings
tqc = documented_algorithms:DeterministicSettings
awkward = awkward_algorithms:AwkwardSettings
"""


def install_test_plugins(folder):
    """A process finds the algorithms of this folder's modules once `folder` is on its path."""
    for module in ("documented_algorithms.py", "awkward_algorithms.py"):
        shutil.copy(Path(__file__).with_name(module), folder)
    info = folder / "documented-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: documented\nVersion: 1\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    return folder
