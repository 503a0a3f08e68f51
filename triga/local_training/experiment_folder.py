"""The folder of `triga train`. It belongs to one experiment, and to one process at a time."""

import contextlib
import hashlib
import itertools
import re
import shutil
import threading
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout

from triga.core import checkpoints, documents, files, module_store
from triga.core.errors import BadInput, Problem
from triga.core.protocol import ModuleSnapshot
from triga.core.spec import Spec
from triga.interop import policy_files
from triga.local_training import run_inputs
from triga.local_training.run_inputs import SeedInputs
from triga.local_training.seed_folder import SeedFolder, seed_folders_in
from triga.workers.plugins.algorithms import parse_local_spec

DEFAULT_PARENT = Path("runs")
_SPEC, _CODE, _WEIGHTS, _LOCK = "spec.yaml", "code.zip", "starting-weights", ".lock"


@contextlib.contextmanager
def claim(given: SeedInputs, seeds: list[int], out: Path | None, parent: Path, resume: bool) -> Iterator[Path]:
    """Locks `out`, or a folder under `parent`. A folder that this created, and that stayed empty, is removed again."""
    folder = _find_folder_to_resume(given, seeds, parent) if resume and not out else out
    nearest = folder or parent
    created = list(itertools.takewhile(lambda path: not path.exists(), (nearest, *nearest.parents)))
    try:
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
        else:
            folder = _make_new(given.spec["name"], parent)
            created.insert(0, folder)
        lock = FileLock(folder / _LOCK, timeout=0)
        lock.acquire()
    except Timeout:
        raise BadInput.at("--out", f"Another triga train is writing in {folder}. Wait, or name another.") from None
    except OSError as error:
        raise BadInput.at("--out", f"Cannot write in {folder or parent}: {error.strerror}.") from None
    try:
        yield folder
    finally:
        is_unused = bool(created) and not any(path.name != _LOCK for path in folder.glob("*"))
        if is_unused:
            (folder / _LOCK).unlink(missing_ok=True)
        lock.release()
        if is_unused:
            with contextlib.suppress(OSError):  # Another command may have put its own folder beside this one.
                for path in created:
                    path.rmdir()


def _folder_name(name: str) -> str:
    return re.sub(r"[^\w-]+", "-", name).strip("-")[:50] or "run"


def _make_new(name: str, parent: Path) -> Path:
    """Tries NAME, NAME-2 and so on. If two commands try a name at once, mkdir succeeds for only one."""
    parent.mkdir(parents=True, exist_ok=True)
    number = 1
    while True:
        folder = parent / (_folder_name(name) if number == 1 else f"{_folder_name(name)}-{number}")
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            return folder
        number += 1


def _find_folder_to_resume(given: SeedInputs, seeds: list[int], parent: Path) -> Path | None:
    """Picks among the folders of this name that hold any of the seeds: the most like the command, then the last."""
    stem, likeness = _folder_name(given.spec["name"]), {}
    for folder in parent.glob(f"{stem}*"):
        match = re.fullmatch(rf"{re.escape(stem)}(?:-([0-9]+))?", folder.name)
        if not (match and folder.is_dir()):
            continue
        seed_folders = seed_folders_in(folder)
        common = [seed for seed in seeds if seed in seed_folders]
        if not common:
            continue
        recorded = run_inputs.read(seed_folders[common[0]], "--resume")
        if recorded and _folder_name(recorded.spec["name"]) != stem:  # The experiment itself may be named NAME-2.
            continue
        differing = run_inputs.differences(recorded, given) if recorded else {}
        has_same_steps = recorded is not None and recorded.steps == given.steps
        likeness[folder] = (-len(differing), len(common), has_same_steps, int(match[1] or 1))
    return max(likeness, key=lambda folder: likeness[folder], default=None)


class ExperimentFolder:
    """It writes nothing before the first point, so a command that is refused leaves the folder as it was."""

    def __init__(
        self, path: Path, spec: Spec, snapshot: ModuleSnapshot | None, scratch: Path, is_code_recorded: bool = True
    ) -> None:
        """`triga.train` records no code, which it finds already imported."""
        self.path = path
        self._spec = spec
        self._snapshot = snapshot
        self._scratch = scratch
        self._given = SeedInputs.from_spec(spec, snapshot.digest if snapshot else None, is_code_recorded)
        self._seed_folders = seed_folders_in(path)
        recorded = {seed: run_inputs.read(folder, "--out") for seed, folder in self._seed_folders.items()}
        self._recorded = {seed: inputs for seed, inputs in recorded.items() if inputs}
        self._weights: dict[Path, Path] = {}  # This maps a path in the folder to its scratch copy.
        self._digest_of = cache(_file_digest)  # Thousands of seeds may start from one file.
        self._storing = threading.Lock()
        self._is_stored = False

    def require_same_experiment(self, resume: bool, allow_changes: bool) -> None:
        """Raises BadInput unless all that the folder holds is this experiment's, and none of it is overwritten."""
        if not resume and self._seed_folders.keys() & set(self._spec.seeds):
            message = f"{self.path} already holds this run. Add --resume to go on, or name another folder."
            raise BadInput.at("--out", message)
        if not self._recorded and (self.path / _SPEC).exists():
            self._require_same_spec_file()
        for seed, inputs in self._recorded.items():
            is_resumed = seed in self._spec.seeds
            differing = run_inputs.differences(inputs, self._given)
            if (is_resumed and self._spec.steps < inputs.steps) or (not resume and self._spec.steps != inputs.steps):
                differing["steps"] = f"It was {inputs.steps:,}, and is now {self._spec.steps:,}."
            if not differing or (allow_changes and is_resumed):
                continue
            if is_resumed:
                folder = self._seed_folders[seed]
                advice = f"These differ from {folder}. Undo them, or add --allow-changes to go on with them."
                if "--env-module" in differing and (self.path / _CODE).exists():
                    advice += f" The code that it was trained with is in {self.path / _CODE}."
            else:
                advice = f"{self.path} holds another experiment, as seed {seed}. Name another folder."
            problems = [Problem(name, sentence) for name, sentence in differing.items()]
            raise BadInput(*problems, Problem("--resume" if is_resumed else "--out", advice))

    def _require_same_spec_file(self) -> None:
        stored = self._stored_spec()
        if not stored or run_inputs.differences(SeedInputs.from_spec(stored, self._given.module_digest), self._given):
            raise BadInput.at("--out", f"{self.path / _SPEC} is another spec, and would be lost. Name another folder.")

    def _stored_spec(self) -> Spec | None:
        try:
            return parse_local_spec(documents.read_yaml((self.path / _SPEC).read_bytes()))
        except (OSError, BadInput):
            return None

    def starting_weights(self, seed: int, source: Path | None) -> Path | None:
        """Returns a copy of the weights that `init_from` gives this seed, since their run may continue training.

        The folder's copy comes first, so that seeds which start later start from the same weights.
        """
        if source is None or checkpoints.checkpoints_in(self.path / f"seed-{seed}"):
            return None
        for_all, for_seed = (self.path / _WEIGHTS / f"{name}.safetensors" for name in ("all", f"seed-{seed}"))
        is_same_source = all(inputs.spec["init_from"] == self._spec.init_from for inputs in self._recorded.values())
        for kept in (for_seed, for_all):
            if kept.is_file() and is_same_source:
                return kept
        destination = for_seed if len(seed_folders_in(source)) > 1 else for_all
        if destination not in self._weights and policy_files.find_model(source):
            self._weights[destination] = self._scratch / destination.name
            checkpoints.save(self._weights[destination], policy_files.load(source, "init_from"))
        elif destination not in self._weights:
            found = checkpoints.find_weights(source, "init_from", seed)
            self._weights[destination] = Path(shutil.copyfile(found, self._scratch / destination.name))
        return self._weights[destination]

    def seed_folder(self, seed: int, starting_weights: Path | None) -> SeedFolder:
        digest = self._digest_of(starting_weights) if starting_weights else None
        inputs = self._given.model_copy(update={"starting_weights_digest": digest})
        return SeedFolder(self.path / f"seed-{seed}", inputs, self._recorded.get(seed), self._store)

    def _store(self) -> None:
        with self._storing:
            if self._is_stored:
                return
            self._is_stored = True
            seeds = list(dict.fromkeys([*self._seed_folders, *self._spec.seeds]))
            spec = self._spec.model_copy(update={"seeds": seeds if self._seed_folders else self._spec.seeds})
            stored = self._stored_spec()
            if not stored or stored.model_dump() != spec.model_dump():
                files.write_text(self.path / _SPEC, documents.write_yaml(spec.model_dump()))
            for destination, copy in self._weights.items():
                _copy(copy, destination)
            if self._snapshot and self._snapshot.folder:
                self._store_code(self._snapshot.folder / module_store.ZIP)

    def _store_code(self, archive: Path) -> None:
        """After --allow-changes, the code of the earlier stages stays under its digest."""
        destination = self.path / _CODE
        if destination.exists():
            earlier = _file_digest(destination)
            if earlier != self._given.module_digest:
                destination.rename(destination.with_stem(f"code-{earlier[:12]}"))
        _copy(archive, destination)


def _file_digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _copy(source: Path, destination: Path) -> None:
    destination.parent.mkdir(exist_ok=True)
    with files.atomic_write(destination) as temporary:
        shutil.copyfile(source, temporary)
