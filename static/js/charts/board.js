// A page's charts. Only those in view are loaded and drawn, and they share one view and one cursor.

import { dataOf } from "../dom.js";
import { short, whole } from "../numbers.js";
import { Chart } from "./chart.js";
import { sceneOf } from "./scene.js";
import { Series } from "./series.js";
import { View } from "./view.js";

const LEADS = ["rollout/ep_rew_mean", "eval/mean_reward"];
const ORDER = [...LEADS, "rollout/success_rate", "eval/success_rate", "info/", "train/loss", "train/", "rollout/", "eval/", "roles/"];
const AXES = {
  steps: { name: "Environment steps", at: (x) => `at step ${whole(Math.round(x))}` },
  time: { name: "Wall time (s)", at: (x) => `at ${short(x)} s` },
  updates: { name: "Updates", at: (x) => `at update ${whole(Math.round(x))}` },
};
const [REDRAW_MS, RELOAD_MS] = [200, 500];
const [POINTS_IN_A_CHART, MOST_POINTS, FEWEST_POINTS, CHARTS_AT_ONCE] = [10_000, 1500, 100, 12];

export class Board {
  #facts = dataOf("board"); // query, groups, runs, names and steps
  #view = new View(document.getElementById("view"), () => this.#viewChanged());
  #asked = this.#view.query;
  #tiles = new Map(); // by name: { name, chart, series, isSeen, isDrawn }
  #watcher = new IntersectionObserver((entries) => this.#seen(entries));
  #isLoading = false;
  #restsUntil = 0;
  #timers = {};

  constructor() {
    this.know(this.#facts);
    // The watcher first speaks once the page is laid out. The leads are at its top, and the server can draw them meanwhile.
    for (const tile of this.#tiles.values()) tile.isSeen = LEADS.includes(tile.name) && !tile.chart.figure.hidden;
    this.#load();
    document.addEventListener("visibilitychange", () => this.#load());
  }

  get query() {
    return this.#facts.query;
  }

  know({ names, steps = this.#facts.steps }) {
    this.#facts.steps = steps;
    const fresh = names.filter((name) => !this.#tiles.has(name));
    for (const name of fresh) this.#tiles.set(name, this.#tile(name));
    if (!fresh.length) return;
    const rank = (name) => (ORDER.findIndex((start) => name.startsWith(start)) + 1 || Infinity);
    const sorted = [...this.#tiles.keys()].sort((a, b) => rank(a) - rank(b) || a.localeCompare(b));
    for (const name of fresh) {
      const isLead = LEADS.includes(name);
      const home = document.getElementById(isLead ? "leads" : "charts");
      const next = sorted.slice(sorted.indexOf(name) + 1).map((it) => this.#tiles.get(it).chart.figure).find((it) => it.parentNode === home);
      home.insertBefore(this.#tiles.get(name).chart.figure, next ?? null);
    }
    document.getElementById("no-charts").hidden = true;
    this.#filter();
  }

  // The server has something else than what is drawn.
  reload() {
    for (const { series } of this.#tiles.values()) series.forget();
    this.#load();
  }

  // Fresh points of the page's one run, by name.
  add(news) {
    this.know({ names: Object.keys(news) });
    for (const [name, points] of Object.entries(news)) {
      const tile = this.#tiles.get(name);
      if (tile.isSeen && !document.hidden && !this.#view.smoothing) tile.series.hear(points);
      else tile.series.forget();
      tile.isDrawn = false;
    }
    this.#timers.draw ??= setTimeout(() => this.#draw(), REDRAW_MS);
  }

  #tile(name) {
    const chart = new Chart(name, {
      at: (x) => AXES[this.#view.x].at(x),
      xName: () => AXES[this.#view.x].name,
      note: () => this.#note(name),
      tables: () => this.#tables(name),
      onZoom: (range) => this.#view.zoom(range),
      onCursor: (cursor) => this.#tiles.forEach((tile) => (tile.isSeen || !cursor) && tile.chart.point(cursor)),
    });
    chart.figure.dataset.metric = name;
    this.#watcher.observe(chart.figure);
    return { name, chart, series: new Series(), isSeen: false, isDrawn: false };
  }

  #seen(entries) {
    for (const { target, isIntersecting } of entries) this.#tiles.get(target.dataset.metric).isSeen = isIntersecting;
    this.#restsUntil = 0;
    this.#draw();
  }

  #viewChanged() {
    for (const tile of this.#tiles.values()) tile.isDrawn = false;
    this.#filter();
    this.#restsUntil = 0;
    if (this.#asked === this.#view.query) return this.#draw();
    this.#asked = this.#view.query;
    this.reload();
  }

  #filter() {
    for (const { name, chart } of this.#tiles.values()) chart.figure.hidden = !name.toLowerCase().includes(this.#view.find);
    document.getElementById("no-match").hidden = !this.#tiles.size || [...this.#tiles.values()].some(({ chart }) => !chart.figure.hidden);
  }

  // One request at a time, with a rest after it that grows with what it cost.
  async #load() {
    const tiles = [...this.#tiles.values()].filter((tile) => tile.isSeen && tile.series.isStale).slice(0, CHARTS_AT_ONCE);
    if (this.#isLoading || document.hidden || !tiles.length) return;
    clearTimeout(this.#timers.load);
    const [began, asked] = [performance.now(), this.#asked];
    if (began < this.#restsUntil && tiles.every(({ series }) => series.groups.length || series.hasFailed)) {
      this.#timers.load = setTimeout(() => this.#load(), this.#restsUntil - began);
      return;
    }
    this.#isLoading = true;
    this.#restsUntil = Infinity;
    for (const { series } of tiles) Object.assign(series, { isStale: false, isLoading: true });
    const found = await fetch(this.#address("", tiles.map((tile) => tile.name)))
      .then((response) => (response.ok ? response.json() : null))
      .catch(() => null);
    for (const tile of tiles) {
      Object.assign(tile.series, { isLoading: false, hasFailed: !found });
      if (found && asked === this.#asked) tile.series.replace(found[tile.name]);
      else tile.series.forget();
      Object.assign(tile, { isDrawn: false, query: found ? asked : tile.query });
    }
    document.getElementById("not-loaded").hidden = Boolean(found);
    this.#isLoading = false;
    if (this.#restsUntil) this.#restsUntil = performance.now() + Math.max(found ? RELOAD_MS : 4 * RELOAD_MS, 3 * (performance.now() - began));
    this.#draw();
  }

  #draw() {
    clearTimeout(this.#timers.draw);
    this.#timers.draw = null;
    const current = [...this.#tiles.values()].filter((tile) => tile.isSeen && tile.query === this.#asked);
    for (const { series } of current) series.catchUp(this.#view);
    const range = this.#range(Math.max(0, ...current.map(({ series }) => series.reach)));
    for (const tile of current.filter((each) => !each.isDrawn || each.range !== String(range))) {
      tile.chart.draw(sceneOf(tile.series.groups, this.#facts.groups), range, this.#view.isLog);
      tile.chart.figure.dataset.points = tile.series.count;
      Object.assign(tile, { isDrawn: true, range: String(range) });
    }
    this.#load();
  }

  // The axis of steps doubles as a run goes on, so that a young curve is readable and yet holds still.
  #range(reach) {
    const [{ x, start, end }, total] = [this.#view, this.#facts.steps];
    const halvings = Math.max(0, Math.floor(Math.log2(total / (reach || total))));
    return [start ?? 0, end ?? (x === "steps" && reach <= total ? total / 2 ** halvings : reach)];
  }

  #address(route, names, more = {}) {
    const lines = this.#asked.includes("seeds=") ? this.#facts.runs : Object.keys(this.#facts.groups).length;
    const points = Math.round(Math.max(FEWEST_POINTS, Math.min(MOST_POINTS, POINTS_IN_A_CHART / lines, (5 * POINTS_IN_A_CHART) / this.#facts.runs)));
    const query = new URLSearchParams([...names.map((name) => ["name", name]), ["points", points], ...Object.entries(more)]);
    return `/api/v1/curves${route}?${this.#facts.query}&${this.#asked}&${query}`;
  }

  #hasBands(name) {
    return this.#tiles.get(name).series.groups.some((group) => group.band);
  }

  #tables(name) {
    const table = (title, rows) => ({ title, href: this.#address("/export", [name], { rows }) });
    return [table("CSV of every point", "points"), ...(this.#hasBands(name) ? [table("CSV of the bands", "bands")] : [])];
  }

  #note(name) {
    const counts = this.#tiles.get(name).series.groups.map((group) => group.seeds);
    const seeds = [...new Set([Math.min(...counts), Math.max(...counts)])].join(" to ");
    const band = `${this.#view.centre === "iqm" ? "Interquartile mean" : "Mean"} of ${seeds} seeds, with its 95% interval.`;
    return [this.#hasBands(name) && band, this.#view.smoothing && `Smoothing ${this.#view.smoothing}.`].filter(Boolean).join(" ");
  }
}
