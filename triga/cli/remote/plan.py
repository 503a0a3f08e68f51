"""`triga plan`: ranks a spec's placements, in the pool at TRIGA_URL if TRIGA_TOKEN is set, or else on this host."""

import json
import os
import time
from pathlib import Path
from typing import Any

from rich.columns import Columns
from rich.panel import Panel
from rich.text import Text

from triga.cli.terminal import console, stderr
from triga.client import Client
from triga.core import spec_review, spec_sources
from triga.core.documents import write_yaml
from triga.core.units import format_duration
from triga.local_training import host_pool
from triga.local_training.placement import enable_emulator_for
from triga.webapp.scheduling.placement import diagram
from triga.webapp.scheduling.placement.types import Placement
from triga.workers.daemon.devices import discovery, merging
from triga.workers.plugins.algorithms import parse_local_spec

_POLL_SECONDS = 1.0


def run(path: Path, overrides: list[str], modules: list[str], project: str, measures: bool, as_json: bool) -> None:
    document = spec_sources.read_file(path, overrides)
    if os.environ.get("TRIGA_TOKEN") and not modules:
        answer = _plan_in_pool(document, project, measures)
    else:
        answer = _plan_on_this_host(document, modules, measures)
    for note in answer["notes"]:
        stderr.print(note, style="yellow")
    if as_json:
        print(json.dumps(answer))
        return
    best = Placement.model_validate(answer["placements"][0])
    _print_diagram(best)
    _print_alternatives("Runners-up", answer["placements"][1:])
    _print_alternatives("Passed over, as they gain too little", answer["passed_over"])
    console.print(f"\nTo ask for the first: placement: {write_yaml(best.pins, one_line=True)}", style="dim")


def _plan_in_pool(document: Any, project: str, measures: bool) -> Any:
    client = Client()
    answer = client.plan(document, project, measures)
    if measures and answer["is_measuring"]:
        stderr.print("Measuring the pool's devices for these shapes. --estimate does not wait.", style="dim")
    while measures and answer["is_measuring"]:
        time.sleep(_POLL_SECONDS)
        answer = client.plan(document, project)
    return answer


def _plan_on_this_host(document: Any, modules: list[str], measures: bool) -> Any:
    spec = parse_local_spec(document)
    enable_emulator_for(spec)
    spec_review.refuse_ineffective_settings(spec)
    devices = discovery.find_devices(threads=merging.usable_cores())
    probed = host_pool.probe(spec, modules, is_launch=True)
    composition, profiles = host_pool.rank_placements(spec, probed, devices), {}
    if measures:
        stderr.print("Measuring this host's devices for these shapes. --estimate does not wait.", style="dim")
        profiles = {device.key: host_pool.measure(spec, device, modules) for device in devices}
        composition = host_pool.rank_placements(spec, probed, devices, profiles)
    notes = [*spec_review.warnings(spec), *probed.workload.warnings]
    notes += [f"{key} could not be measured. {profile.problem}" for key, profile in profiles.items() if profile.problem]
    lists = {name: [placement.model_dump() for placement in group] for name, group in composition._asdict().items()}
    return {**lists, "is_measuring": False, "notes": notes}


def _print_diagram(placement: Placement) -> None:
    layout = diagram.build_diagram(placement)
    columns: list[Text | Panel] = []
    for box in layout.boxes:
        lines = []
        for group in box.groups:
            line = Text.assemble((group.label, "bold"))
            if not placement.is_fused:
                line.append(f", waits {group.predicted_waiting:.0%}")
            if group.is_bottleneck:
                line.append(", the bottleneck", "yellow")
            lines.append(line)
        if box.link:
            columns.append(Text(f"\n<- {box.link} ->"))
        columns.append(Panel(Text("\n").join(lines), title=Text(box.device), title_align="left", expand=False))
    console.print(Columns(columns), soft_wrap=False)
    console.print(f"{_format_prediction(placement)}\n{layout.advice}")


def _print_alternatives(title: str, placements: list[dict[str, Any]]) -> None:
    if placements:
        console.print(f"\n{title}", style="bold")
    for placement in map(Placement.model_validate, placements):
        console.print(f"  {_format_prediction(placement)}\n    {diagram.summarize(placement)}")


def _format_prediction(placement: Placement) -> str:
    basis = "predicted from measurements" if placement.is_measured else "estimated"
    if placement.is_emulated:
        basis += ", with the FPGA emulator"
    cores = "1 core" if placement.cores == 1 else f"{placement.cores:g} cores"
    line = f"{placement.steps_per_second:,.0f} steps/s and {format_duration(placement.seconds)}, {basis}; {cores}"
    if placement.experiences_per_joule:
        power = "measured" if placement.is_power_measured else "estimated"
        line += f"; {placement.experiences_per_joule:,.0f} experiences per joule at {placement.watts:,.0f} W, {power}"
    return line
