"""`triga check`."""

from triga.cli.terminal import console
from triga.core.documents import read_yaml
from triga.core.errors import BadInput, shorten
from triga.workers.envs import check
from triga.workers.envs.user_code import imports


def run(env: str, modules: list[str], env_kwargs: str) -> int:
    kwargs = read_yaml(env_kwargs, "--env-kwargs")
    if not isinstance(kwargs, dict):
        raise BadInput.at("--env-kwargs", f"Must be a mapping such as '{{size: 8}}'. It is {shorten(kwargs)}.")
    imports.import_modules(modules)
    findings = check.check_env(env, kwargs)

    def show(label: str, text: str, style: str | None = None) -> None:
        console.print(f"{label:<14}{text}", style=style)

    show("observations", findings.spaces.observations)
    show("actions", findings.spaces.actions)
    if findings.spaces.masks:
        show("action masks", findings.spaces.masks)
    if findings.has_compiled_env:
        show("native_env", "the kernel has this environment")
    if findings.steps_per_second:
        played = f"{findings.steps:,} random steps and {findings.episodes:,} episodes"
        show("speed", f"{findings.steps_per_second:,.0f} steps/s, over {played}")
    if findings.metrics:
        show("charts", ", ".join(findings.metrics))
    for algorithm, obstacle in findings.incompatibilities.items():
        show(algorithm, f"does not fit. {obstacle}" if obstacle else "fits", "yellow" if obstacle else "green")
    for note in findings.notes:
        show("note", note)
    for warning in findings.warnings:
        show("warning", warning, "yellow")
    for fault in findings.faults:
        show("fault", fault, "red")
    if findings.steps and not findings.faults:
        show("faults", "none found", "green")
    return 2 if findings.faults or not findings.steps else 0
