// A page's charts. Only those in view are loaded and drawn, and they share one view and one cursor.

import { dataOf } from "../dom.js";
import { Chart } from "./chart.js";
import { AXES, OWN_RETURN, caption, caveats, xName } from "./notes.js";
import { sceneOf } from "./scene.js";
import { Series } from "./series.js";
import { View } from "./view.js";

const { env: ENV, return: RETURN } = document.getElementById("leads").dataset;
const LEADS = [RETURN, "eval/mean_reward"];
const ORDER = [...LEADS, "rollout/success_rate", "eval/success_rate", "info/", "train/loss", "train/", "rollout/", "eval/", "roles/"];
const [REDRAW_MS, RELOAD_MS] = [200, 500];
const [POINTS_IN_A_CHART, MOST_POINTS, FEWEST_POINTS, CHARTS_AT_ONCE] = [10_000, 1500, 100, 12];

export class Board {
  #facts = { ...dataOf("board"), env: ENV }; // query, groups, runs, names and steps
  #view = new View(document.getElementById("view"), () => this.#viewChanged());
  #asked = this.#view.query;
  #tiles = new Map(); // by name: { name, chart, series, isSeen, isDrawn }, and `drawn`: the groups and the view that it shows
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
    const charted = RETURN === OWN_RETURN && names.length ? [...new Set([OWN_RETURN, ...names])] : names;
    const fresh = charted.filter((name) => !this.#tiles.has(name));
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
      const needsServer = this.#view.smoothing || this.#view.x === "time"; // which smooths, and knows the training time
      if (tile.isSeen && !document.hidden && !needsServer) tile.series.hear(points);
      else tile.series.forget();
      tile.isDrawn = false;
    }
    this.#timers.draw ??= setTimeout(() => this.#draw(), REDRAW_MS);
  }

  #tile(name) {
    // While an answer is awaited or has failed, the toolbar is ahead of the chart. Readings and exports follow the chart.
    const drawn = () => this.#tiles.get(name).drawn;
    const chart = new Chart(name === OWN_RETURN ? "Return in training" : name, {
      at: (x) => AXES[drawn().x].at(x),
      xName: () => xName(drawn()),
      notes: () => caption(name, drawn(), this.#facts),
      tables: () => this.#tables(name, drawn().query),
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
    const found = await fetch(this.#address("", tiles.map((tile) => tile.name), asked))
      .then((response) => (response.ok ? response.json() : null))
      .catch(() => null);
    for (const tile of tiles) {
      Object.assign(tile.series, { isLoading: false, hasFailed: !found });
      if (found && asked === this.#asked) {
        tile.series.replace(found[tile.name]);
        tile.query = asked;
      } else tile.series.forget();
      tile.isDrawn = false;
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
      const { x, smoothing, centre } = this.#view;
      tile.drawn = { groups: tile.series.groups, query: tile.query, x, smoothing, centre };
      tile.chart.draw(sceneOf(tile.series.groups, this.#facts.groups), range, this.#view.isLog);
      tile.chart.explain(caveats(tile.name, tile.drawn, this.#facts));
      tile.chart.figure.dataset.points = tile.series.count;
      Object.assign(tile, { isDrawn: true, range: String(range) });
    }
    for (const { chart, series, drawn } of this.#tiles.values()) chart.figure.classList.toggle("outdated", Boolean(series.hasFailed) && drawn?.query !== this.#asked);
    this.#load();
  }

  // The axis of steps doubles as a run goes on, so that a young curve is readable and yet holds still.
  #range(reach) {
    const [{ x, start, end }, total] = [this.#view, this.#facts.steps];
    const halvings = Math.max(0, Math.floor(Math.log2(total / (reach || total))));
    return [start ?? 0, end ?? (x === "steps" && reach <= total ? total / 2 ** halvings : reach)];
  }

  #address(route, names, view, more = {}) {
    const lines = view.includes("seeds=") ? this.#facts.runs : Object.keys(this.#facts.groups).length;
    const points = Math.round(Math.max(FEWEST_POINTS, Math.min(MOST_POINTS, POINTS_IN_A_CHART / lines, (5 * POINTS_IN_A_CHART) / this.#facts.runs)));
    const query = new URLSearchParams([...names.map((name) => ["name", name]), ["points", points], ...Object.entries(more)]);
    return `/api/v1/curves${route}?${this.#facts.query}&${view}&${query}`;
  }

  #tables(name, view) {
    const table = (title, rows) => ({ title, href: this.#address("/export", [name], view, { rows }) });
    return [table("CSV of every point", "points"), table("CSV of the curves as drawn", "bands")];
  }
}
