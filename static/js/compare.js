// The comparison page: its performance profiles, and its options, whose change keeps the charts' view.

import { Chart } from "./charts/chart.js";
import { dataOf } from "./dom.js";
import { short } from "./numbers.js";

const FORMULA_START = /(^|[;\t\r\n])(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])/g; // This matches webapp/metrics/exports.py.
const container = document.getElementById("profiles");
let curves = [];
let zoom = null;

const chart = new Chart("Share of runs above a score", {
  at: (x) => `above ${short(x)}`,
  xName: () => dataOf("profile-curves").score,
  notes,
  tables: () => [{ title: "CSV", href: `data:text/csv;charset=utf-8,${encodeURIComponent(table())}`, download: "profiles.csv" }],
  onCursor: (cursor) => chart.setCursor(cursor),
  onZoom: (range) => {
    zoom = range;
    draw();
  },
});

function notes() {
  const envs = dataOf("profile-curves").envs.filter(Boolean);
  const sentences = envs.length ? [`On ${envs.join(", ")}.`] : [];
  if (envs.length > 1) sentences.push("On each, scores go from the lowest run's (0) to the highest's (1).");
  if (curves.some((curve) => curve.low)) sentences.push("Bands are 95% stratified bootstrap intervals.");
  return sentences;
}

function table() {
  const { score: measure, envs } = dataOf("profile-curves");
  const text = (label) => `"${label.replace(FORMULA_START, "$&'").replaceAll('"', '""')}"`;
  const rows = curves.flatMap(({ label, x, y, low, high }) => x.map((score, at) => [text(label), score, y[at], low?.[at], high?.[at], measure, text(envs.join(" "))]));
  return [["contender", "score", "share", "low", "high", "measure", "envs"], ...rows].join("\r\n");
}

function draw() {
  const { x, curves: given } = dataOf("profile-curves");
  curves = given.map((curve) => ({ ...curve, x, stairs: true }));
  container.hidden = !curves.length;
  if (curves.length) chart.draw({ curves, marks: [] }, zoom ?? [x[0], x.at(-1)], false);
}

container.append(chart.figure);
new MutationObserver(draw).observe(document.getElementById("summary"), { subtree: true, attributeFilter: ["data-version"] });
draw();

const choices = document.getElementById("choices");
choices.addEventListener("submit", (event) => event.preventDefault());
choices.addEventListener("change", ({ target: { name, value } }) => {
  const address = new URL(location);
  for (const outdated of [name, ...({ by: ["baseline"], env: ["target"] }[name] ?? [])]) address.searchParams.delete(outdated);
  if (value) address.searchParams.set(name, value);
  location.assign(address);
});
