// What a chart's axes are called, and the sentences that say how its curves were made.

import { short, whole } from "../numbers.js";

export const TRAINING_RETURN = "@return"; // This matches webapp/metrics/returns.py.
export const AXES = {
  steps: { name: "Environment steps", unit: "steps", at: (x) => `at step ${whole(Math.round(x))}` },
  time: { name: "Training time (s)", unit: "s", at: (x) => `at ${short(x)} s` },
  wall_time: { name: "Wall time (s)", unit: "s", at: (x) => `at ${short(x)} s` },
  updates: { name: "Updates", unit: "updates", at: (x) => `at update ${whole(Math.round(x))}` },
};

export function xName({ groups, x }) {
  const hasOnlyWallTime = groups.length && groups.every((group) => group.lacks_training_time);
  return AXES[hasOnlyWallTime ? "wall_time" : x].name;
}

// Returns what a reader must know about the curves. `drawn` has the server's groups, and the view for which it gave them.
export function caveats(name, { groups, x, smoothing }, { groups: styles, runs }) {
  const labelOf = (group) => styles[group.experiment].label;
  const notes = [];
  const present = groups.reduce((sum, group) => sum + group.seeds, 0);
  if (present < runs) notes.push(`Drawn from ${present} of ${runs} runs: the others have not logged it.`);
  if (groups.some(({ band, seeds }) => band?.seeds.some((count) => count < seeds))) notes.push("Dashed where some seeds have no value.");
  if (groups[0]?.half_life) notes.push(`Smoothing ${smoothing}: weights halve every ${short(groups[0].half_life, 3)} ${AXES[x].unit}.`);
  const untimed = groups.filter((group) => group.lacks_training_time);
  if (untimed.length) notes.push(`Only wall time is known for ${untimed.map(labelOf).join(", ")}.`);
  if (name === TRAINING_RETURN) {
    const labelsOf = (metric) => groups.filter((group) => group.metric === metric).map(labelOf).join(", ");
    notes.push(...[...new Set(groups.map((group) => group.metric))].map((metric) => `${labelsOf(metric)}: ${metric}.`));
  }
  return notes;
}

// An exported figure has no toolbar, so its caption says what the toolbar would.
export function caption(name, drawn, page) {
  const notes = page.env ? [`On ${page.env}.`] : [];
  if (drawn.groups.some((group) => group.band)) {
    const counts = drawn.groups.map((group) => group.seeds);
    const seeds = [...new Set([Math.min(...counts), Math.max(...counts)])].join(" to ");
    notes.push(`${drawn.centre === "iqm" ? "Interquartile mean" : "Mean"} of ${seeds} seeds, with its 95% interval.`);
  }
  return [...notes, ...caveats(name, drawn, page)];
}
