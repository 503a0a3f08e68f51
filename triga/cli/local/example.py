"""`triga example`: lists the examples that are installed with the package, and writes them out."""

import json
from pathlib import Path

import triga
from triga.cli.terminal import console, stderr
from triga.core import code_snapshots
from triga.core.errors import BadInput, did_you_mean, shorten

_FOLDER = Path(triga.__file__).parent / "examples"


def run(names: list[str], out: Path, only_lists: bool) -> None:
    paths = _select(names)
    width = max(len(str(path)) for path in paths)
    for path in paths:
        console.print(f"{path!s:{width}}  {_describe(_FOLDER / path)}")
    if only_lists:
        return
    existing = [path for path in paths if not _write_new(_FOLDER / path, out / path)]
    for path in existing:
        stderr.print(f"{out / path} exists already, and is left as it is.", style="yellow")
    if len(existing) < len(paths):
        stderr.print(f"Saved in {out}")


def _select(names: list[str]) -> list[Path]:
    """A name is a file's path, or that path without its suffix, or a folder. With no name, all are selected."""
    paths = sorted(path.relative_to(_FOLDER) for path in code_snapshots.files_in(_FOLDER))
    names_of = {path: {str(path), str(path.with_suffix("")), path.parts[0]} for path in paths}
    known = set[str]().union(*names_of.values())
    for name in names:
        if name not in known:
            hint = did_you_mean(name, sorted(known)) or " `triga example --list` shows them."
            raise BadInput.at("NAME", f"There is no example {shorten(name)}.{hint}")
    return [path for path in paths if not names or names_of[path].intersection(names)]


def _describe(path: Path) -> str:
    """Each example begins with a comment, a docstring or a heading that says what it is."""
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".ipynb":
        text = "".join(json.loads(text)["cells"][0]["source"])
    return text.partition("\n")[0].strip('#" ')


def _write_new(source: Path, destination: Path) -> bool:
    """Returns False if the destination exists."""
    if destination.exists() or destination.is_symlink():
        return False
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        with destination.open("xb") as file:
            file.write(source.read_bytes())
    except OSError as error:
        raise BadInput.at("--out", f"Cannot write {destination}: {error.strerror}.") from None
    return True
