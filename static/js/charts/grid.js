// The grid of a page's charts. Only the charts in view are loaded and drawn, and they share one toolbar and one cursor.

import { dataOf } from "../dom.js";
import { AXES, TRAINING_RETURN, caption, caveats, xName } from "./captions.js";
import { Chart } from "./chart.js";
import { sceneOf } from "./scene.js";
import { Series } from "./series.js";
import { View } from "./view.js";

const { env: ENV, return: RETURN_METRIC } = document.getElementById("main-charts").dataset;
const MAIN_METRICS = [RETURN_METRIC, "eval/mean_reward"];
const PREFIX_ORDER = [...MAIN_METRICS, "rollout/success_rate", "eval/success_rate", "curriculum/level", "curriculum/", "info/", "train/loss", "train/", "rollout/", "eval/", "roles/"];
const REDRAW_MS = 200;
const RELOAD_MS = 500;
const POINTS_PER_CHART = 10_000;
const MAX_POINTS_PER_LINE = 1500;
const MIN_POINTS_PER_LINE = 100;
const CHARTS_PER_REQUEST = 12;

function sortOrder(name) {
  const index = PREFIX_ORDER.findIndex((prefix) => name.startsWith(prefix));
  return index < 0 ? PREFIX_ORDER.length : index;
}

export class ChartGrid {
  #page = { ...dataOf("chart-data"), env: ENV }; // The server gives query, groups, runs, names and steps.
  #view = new View(document.getElementById("view"), () => this.#onViewChange());
  #viewQuery = this.#view.query;
  // A tile is { name, chart, series, isVisible, isDrawn, drawn }, where `drawn` has the groups and the view that it shows.
  #tiles = new Map();
  #observer = new IntersectionObserver((entries) => this.#onVisibilityChange(entries));
  #isLoading = false;
  #nextLoadAt = 0;
  #timers = {};

  constructor() {
    this.addCharts(this.#page);
    // The observer reports only once the page is laid out. The main charts are at its top, so they are requested at once.
    for (const tile of this.#tiles.values()) tile.isVisible = MAIN_METRICS.includes(tile.name) && !tile.chart.figure.hidden;
    this.#load();
    document.addEventListener("visibilitychange", () => this.#load());
  }

  get query() {
    return this.#page.query;
  }

  // Adds a chart for each of the metrics that has none yet.
  addCharts({ names, steps = this.#page.steps }) {
    this.#page.steps = steps;
    const charted = RETURN_METRIC === TRAINING_RETURN && names.length ? [...new Set([TRAINING_RETURN, ...names])] : names;
    const added = charted.filter((name) => !this.#tiles.has(name));
    if (!added.length) return;
    for (const name of added) this.#tiles.set(name, this.#makeTile(name));
    const sorted = [...this.#tiles.keys()].sort((a, b) => sortOrder(a) - sortOrder(b) || a.localeCompare(b));
    for (const name of added) {
      const container = document.getElementById(MAIN_METRICS.includes(name) ? "main-charts" : "charts");
      const laterFigures = sorted.slice(sorted.indexOf(name) + 1).map((later) => this.#tiles.get(later).chart.figure);
      const next = laterFigures.find((figure) => figure.parentNode === container);
      container.insertBefore(this.#tiles.get(name).chart.figure, next ?? null);
    }
    document.getElementById("no-charts").hidden = true;
    this.#applySearch();
  }

  // Requests the curves again, because the server's differ from those that are drawn.
  reload() {
    for (const { series } of this.#tiles.values()) series.invalidate();
    this.#load();
  }

  // Adds new points of the page's single run. They are keyed by the metric's name.
  addPoints(pointsByName) {
    this.addCharts({ names: Object.keys(pointsByName) });
    // Only the server smooths, and only it knows the training time.
    const needsServer = this.#view.smoothing || this.#view.x === "time";
    for (const [name, points] of Object.entries(pointsByName)) {
      const tile = this.#tiles.get(name);
      if (tile.isVisible && !document.hidden && !needsServer) tile.series.enqueue(points);
      else tile.series.invalidate();
      tile.isDrawn = false;
    }
    this.#timers.draw ??= setTimeout(() => this.#draw(), REDRAW_MS);
  }

  #makeTile(name) {
    // While a request is pending or has failed, the toolbar is ahead of the chart. Readings and exports follow the chart.
    const drawn = () => this.#tiles.get(name).drawn;
    const chart = new Chart(name === TRAINING_RETURN ? "Return in training" : name, {
      at: (x) => AXES[drawn().x].at(x),
      xName: () => xName(drawn()),
      notes: () => caption(name, drawn(), this.#page),
      tables: () => this.#exportLinks(name, drawn().query),
      onZoom: (range) => this.#view.zoom(range),
      onCursor: (cursor) => this.#shareCursor(cursor),
    });
    chart.figure.dataset.metric = name;
    this.#observer.observe(chart.figure);
    return { name, chart, series: new Series(), isVisible: false, isDrawn: false };
  }

  #shareCursor(cursor) {
    for (const tile of this.#tiles.values()) {
      if (tile.isVisible || !cursor) tile.chart.setCursor(cursor);
    }
  }

  #onVisibilityChange(entries) {
    for (const { target, isIntersecting } of entries) this.#tiles.get(target.dataset.metric).isVisible = isIntersecting;
    this.#nextLoadAt = 0;
    this.#draw();
  }

  #onViewChange() {
    for (const tile of this.#tiles.values()) tile.isDrawn = false;
    this.#applySearch();
    this.#nextLoadAt = 0;
    if (this.#viewQuery === this.#view.query) return this.#draw();
    this.#viewQuery = this.#view.query;
    this.reload();
  }

  #applySearch() {
    const tiles = [...this.#tiles.values()];
    for (const { name, chart } of tiles) chart.figure.hidden = !name.toLowerCase().includes(this.#view.find);
    document.getElementById("no-match").hidden = !tiles.length || tiles.some(({ chart }) => !chart.figure.hidden);
  }

  // One request is made at a time. The pause after it grows with the time that it took.
  async #load() {
    const tiles = [...this.#tiles.values()].filter((tile) => tile.isVisible && tile.series.isStale).slice(0, CHARTS_PER_REQUEST);
    if (this.#isLoading || document.hidden || !tiles.length) return;
    clearTimeout(this.#timers.load);
    const began = performance.now();
    const viewQuery = this.#viewQuery;
    if (began < this.#nextLoadAt && tiles.every(({ series }) => series.groups.length || series.hasFailed)) {
      this.#timers.load = setTimeout(() => this.#load(), this.#nextLoadAt - began);
      return;
    }
    this.#isLoading = true;
    this.#nextLoadAt = Infinity; // A scroll or a change of view during the request sets it to 0, which skips the pause.
    for (const { series } of tiles) Object.assign(series, { isStale: false, isLoading: true });
    const curves = await fetch(this.#url("", tiles.map((tile) => tile.name), viewQuery))
      .then((response) => (response.ok ? response.json() : null))
      .catch(() => null);
    for (const tile of tiles) {
      Object.assign(tile.series, { isLoading: false, hasFailed: !curves });
      if (curves && viewQuery === this.#viewQuery) {
        tile.series.replace(curves[tile.name]);
        tile.query = viewQuery;
      } else {
        tile.series.invalidate();
      }
      tile.isDrawn = false;
    }
    document.getElementById("not-loaded").hidden = Boolean(curves);
    this.#isLoading = false;
    if (this.#nextLoadAt) {
      const pause = Math.max(curves ? RELOAD_MS : 4 * RELOAD_MS, 3 * (performance.now() - began));
      this.#nextLoadAt = performance.now() + pause;
    }
    this.#draw();
  }

  #draw() {
    clearTimeout(this.#timers.draw);
    this.#timers.draw = null;
    const current = [...this.#tiles.values()].filter((tile) => tile.isVisible && tile.query === this.#viewQuery);
    for (const { series } of current) series.appendQueued(this.#view);
    const range = this.#xRange(Math.max(0, ...current.map(({ series }) => series.lastX)));
    for (const tile of current) {
      if (tile.isDrawn && tile.range === String(range)) continue;
      const { x, smoothing, centre } = this.#view;
      tile.drawn = { groups: tile.series.groups, query: tile.query, x, smoothing, centre };
      tile.chart.draw(sceneOf(tile.series.groups, this.#page.groups), range, this.#view.isLog);
      tile.chart.showCaveats(caveats(tile.name, tile.drawn, this.#page));
      tile.chart.figure.dataset.points = tile.series.count;
      Object.assign(tile, { isDrawn: true, range: String(range) });
    }
    for (const { chart, series, drawn } of this.#tiles.values()) {
      chart.figure.classList.toggle("outdated", Boolean(series.hasFailed) && drawn?.query !== this.#viewQuery);
    }
    this.#load();
  }

  // The axis of steps doubles as a run goes on, so that the start of a curve is readable and the axis rarely moves.
  #xRange(lastX) {
    const { x, start, end } = this.#view;
    const totalSteps = this.#page.steps;
    const halvings = Math.max(0, Math.floor(Math.log2(totalSteps / (lastX || totalSteps))));
    const defaultEnd = x === "steps" && lastX <= totalSteps ? totalSteps / 2 ** halvings : lastX;
    return [start ?? 0, end ?? defaultEnd];
  }

  #url(route, names, viewQuery, extra = {}) {
    const lines = viewQuery.includes("seeds=") ? this.#page.runs : Object.keys(this.#page.groups).length;
    const affordable = Math.min(MAX_POINTS_PER_LINE, POINTS_PER_CHART / lines, (5 * POINTS_PER_CHART) / this.#page.runs);
    const points = Math.round(Math.max(MIN_POINTS_PER_LINE, affordable));
    const query = new URLSearchParams([...names.map((name) => ["name", name]), ["points", points], ...Object.entries(extra)]);
    return `/api/v1/curves${route}?${this.#page.query}&${viewQuery}&${query}`;
  }

  #exportLinks(name, viewQuery) {
    const link = (title, rows) => ({ title, href: this.#url("/export", [name], viewQuery, { rows }) });
    return [link("CSV of every point", "points"), link("CSV of the curves as drawn", "bands")];
  }
}
