"""`triga check`: steps an environment at random, and reports what it finds."""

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
    report = check.check_env(env, kwargs)

    def show(label: str, text: str, style: str | None = None) -> None:
        console.print(f"{label:<14}{text}", style=style)

    show("observations", report.spaces.observations)
    show("actions", report.spaces.actions)
    if report.spaces.masks:
        show("action masks", report.spaces.masks)
    if report.has_compiled_env:
        show("native_env", "the kernel has this environment")
    if report.steps_per_second:
        sample = f"{report.steps:,} random steps and {report.episodes:,} episodes"
        show("speed", f"{report.steps_per_second:,.0f} steps/s, over {sample}")
    if report.metrics:
        show("charts", ", ".join(report.metrics))
    for algorithm, reason in report.incompatibilities.items():
        if reason:
            show(algorithm, f"does not fit. {reason}", "yellow")
        else:
            show(algorithm, "fits", "green")
    for note in report.notes:
        show("note", note)
    for warning in report.warnings:
        show("warning", warning, "yellow")
    for fault in report.faults:
        show("fault", fault, "red")
    if report.steps and not report.faults:
        show("faults", "none found", "green")
    return 2 if report.faults or not report.steps else 0
