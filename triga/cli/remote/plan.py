"""`triga plan`: for the pool at TRIGA_URL if there is a TRIGA_TOKEN, and else for this host."""

import json
import os
import time
from pathlib import Path
from typing import Any

from rich.columns import Columns
from rich.panel import Panel
from rich.text import Text

from triga.cli import terminal
from triga.cli.local import fpga, host_pool
from triga.cli.terminal import console, stderr
from triga.client import Client
from triga.core import spec_review
from triga.core.documents import write_yaml
from triga.core.units import format_duration
from triga.webapp.scheduling.placement import diagram
from triga.webapp.scheduling.placement.types import Placement
from triga.workers.daemon.devices import detections, discovery
from triga.workers.plugins.algorithms import parse_local_spec

_POLL_SECONDS = 1.0


def run(path: Path, overrides: list[str], modules: list[str], project: str, measures: bool, as_json: bool) -> None:
    document = terminal.read_spec(path, overrides)
    is_remote = bool(os.environ.get("TRIGA_TOKEN")) and not modules
    answer = _for_pool(document, project, measures) if is_remote else _for_this_host(document, modules, measures)
    for note in answer["notes"]:
        stderr.print(note, style="yellow")
    if as_json:
        print(json.dumps(answer))
        return
    best, *others = map(Placement.model_validate, answer["placements"])
    _draw(best)
    for title, placements in (
        ("Runners-up", others),
        ("Passed over, as they gain too little", map(Placement.model_validate, answer["passed_over"])),
    ):
        for number, placement in enumerate(placements):
            console.print(f"\n{title}" if not number else "", style="bold", end="\n" * (not number))
            console.print(f"  {_figures(placement)}\n    {diagram.summarize(placement)}")
    console.print(f"\nTo ask for the first: placement: {write_yaml(best.pins, one_line=True)}", style="dim")


def _for_pool(document: Any, project: str, measures: bool) -> Any:
    client = Client()
    answer = client.plan(document, project, measures)
    if measures and answer["is_measuring"]:
        stderr.print("Measuring the pool's devices for these shapes. --estimate does not wait.", style="dim")
    while measures and answer["is_measuring"]:
        time.sleep(_POLL_SECONDS)
        answer = client.plan(document, project)
    return answer


def _for_this_host(document: Any, modules: list[str], measures: bool) -> Any:
    fpga.enable_emulator_for(spec := parse_local_spec(document))
    spec_review.refuse_ineffective_settings(spec)
    devices = discovery.find_devices(threads=detections.usable_cores())
    probed = host_pool.probe(spec, modules, is_launch=True)
    composition, profiles = host_pool.rank_placements(spec, probed, devices), {}
    if measures:
        stderr.print("Measuring this host's devices for these shapes. --estimate does not wait.", style="dim")
        profiles = {device.key: host_pool.measure(spec, device, modules) for device in devices}
        composition = host_pool.rank_placements(spec, probed, devices, profiles)
    notes = spec_review.warnings(spec)
    notes += [f"{key} could not be measured. {it.problem}" for key, it in profiles.items() if it.problem]
    lists = {name: [each.model_dump() for each in placements] for name, placements in composition._asdict().items()}
    return {**lists, "is_measuring": False, "notes": notes}


def _draw(placement: Placement) -> None:
    drawn, parts = diagram.build_diagram(placement), list[Any]()
    for box in drawn.boxes:
        lines = [
            Text.assemble(
                (chip.label, "bold"),
                f", waits {chip.predicted_waiting:.0%}" * (not placement.is_fused),
                (", the bottleneck" * chip.is_bottleneck, "yellow"),
            )
            for chip in box.groups
        ]
        parts += [Text(f"\n<- {box.link} ->")] * bool(box.link)
        parts.append(Panel(Text("\n").join(lines), title=Text(box.device), title_align="left", expand=False))
    console.print(Columns(parts), soft_wrap=False)
    console.print(f"{_figures(placement)}\n{drawn.advice}")


def _figures(placement: Placement) -> str:
    basis = "predicted from measurements" if placement.is_measured else "estimated"
    basis += ", with the FPGA emulator" * placement.is_emulated
    line = f"{placement.steps_per_second:,.0f} steps/s and {format_duration(placement.seconds)}, {basis}"
    line += f"; {placement.cores:g} core{'s' * (placement.cores != 1)}"
    if placement.experiences_per_joule:
        power = "measured" if placement.is_power_measured else "estimated"
        line += f"; {placement.experiences_per_joule:,.0f} experiences per joule at {placement.watts:,.0f} W, {power}"
    return line
