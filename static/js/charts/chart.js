// One chart. uPlot lays out the axes and follows the pointer. The curves are drawn from a scene, since each has its own steps.

import { element, cssVariable } from "../dom.js";
import { labels, short } from "../numbers.js";
import { pngFile, svgFile } from "./export.js";
import { linear } from "./scale.js";
import { nearest, pathsOf, scaleFor } from "./scene.js";

const MAX_READINGS = 8;

export class Chart {
  #name;
  #host;
  #plot;
  #scene = { curves: [], marks: [] };
  #x = linear(0, 1);
  #y = linear(0, 1);
  #cursor = null;
  #area = element("div", { className: "plot" });
  #reading = element("span", { className: "reading" });
  #caveats = element("small", { className: "caveats" });
  #rule = element("div", { className: "rule", hidden: true });
  #list = element("ul", { className: "readings", hidden: true });

  // `host` provides at(x), xName(), notes() and tables(), and the callbacks onCursor(cursor, chart) and onZoom(range).
  constructor(name, host) {
    this.#name = name;
    this.#host = host;
    const caption = element("figcaption", {}, element("b", { title: name }, name), this.#reading, this.#menu());
    this.figure = element("figure", { className: "card chart" }, caption, this.#area, this.#caveats);
    this.#area.role = "img";
    this.#area.ariaLabel = name;
  }

  draw(scene, [low, high], isLog) {
    this.#scene = scene;
    this.#x = linear(low, high > low ? high : low + 1);
    this.#y = scaleFor(scene, this.#x, isLog);
    const bounds = [[this.#x.low, this.#x.high], [this.#y.low, this.#y.high]];
    if (this.#plot) this.#plot.setData(bounds);
    else this.#plot = this.#makePlot(bounds);
    this.figure.dataset.marks = [...new Set(scene.marks.map((mark) => mark.kind))].join(" ");
    this.setCursor(this.#cursor);
  }

  showCaveats(sentences) {
    this.#caveats.textContent = sentences.join(" ");
  }

  // A cursor is { x, label }, where the label is that of the curve nearest to the pointer. Without one, the latest point is read.
  setCursor(cursor) {
    this.#cursor = cursor;
    const readings = this.#readings(cursor?.x ?? this.#x.high);
    const shown = readings.find(({ label }) => label === cursor?.label) ?? (readings.length === 1 && readings[0]);
    const text = shown ? `${shown.text} ${this.#host.at(shown.x)}` : "";
    this.#reading.replaceChildren(...(shown && readings.length > 1 ? [swatch(shown), text] : [text]));
    this.#rule.hidden = !cursor;
    if (cursor) this.#rule.style.left = `${(100 * (cursor.x - this.#x.low)) / (this.#x.high - this.#x.low)}%`;
  }

  #readings(x) {
    return this.#scene.curves.filter((curve) => !curve.faint && curve.x.length).map((curve) => {
      const at = nearest(curve.x, x);
      const band = Number.isFinite(curve.low?.[at]) ? ` (${short(curve.low[at], 3)} to ${short(curve.high[at], 3)})` : "";
      const seeds = curve.seeds?.[at] < curve.of ? `, ${curve.seeds[at]} of ${curve.of} seeds` : "";
      return { label: curve.label, colour: curve.colour, x: curve.x[at], y: curve.y[at], text: short(curve.y[at]) + (curve.isSmoothed ? " smoothed," : "") + band + seeds };
    });
  }

  #onPointerMove({ left, top }) {
    const x = this.#plot.posToVal(left, "x");
    const distance = ({ y }) => Math.abs(this.#y.place(y) - this.#plot.posToVal(top, "y")) || 0;
    const near = left < 0 ? [] : this.#readings(x).sort((a, b) => distance(a) - distance(b)).slice(0, MAX_READINGS);
    if (left >= 0 || this.#area.dataset.pointed) this.#host.onCursor(left < 0 ? null : { x, label: near[0]?.label }, this);
    this.#area.dataset.pointed = left < 0 ? "" : "yes";
    this.#list.hidden = near.length < 2;
    this.#list.classList.toggle("right", left < this.#plot.over.clientWidth / 2);
    const row = (reading) => element("li", {}, swatch(reading), element("span", {}, reading.label), element("b", {}, reading.text));
    this.#list.replaceChildren(...near.sort((a, b) => b.y - a.y).map(row));
  }

  #paint() {
    const { ctx, bbox } = this.#plot;
    const box = Object.fromEntries(Object.entries(bbox).map(([side, pixels]) => [side, pixels / uPlot.pxRatio]));
    ctx.save();
    ctx.scale(uPlot.pxRatio, uPlot.pxRatio);
    ctx.clip(new Path2D(`M${box.left - 3} ${box.top}h${box.width + 6}v${box.height}h${-box.width - 6}Z`));
    [ctx.lineCap, ctx.lineJoin] = ["round", "bevel"]; // Round joins cost more, and look the same at this width.
    const colours = { restart: cssVariable("--muted"), gap: cssVariable("--bad") };
    for (const { d, colour, opacity = 1, width, dash = [] } of pathsOf(this.#scene, this.#x, this.#y, box, colours)) {
      Object.assign(ctx, { globalAlpha: opacity, strokeStyle: colour, fillStyle: colour, lineWidth: width ?? 1 });
      ctx.setLineDash(dash);
      ctx[width ? "stroke" : "fill"](new Path2D(d));
    }
    ctx.restore();
  }

  #makePlot(bounds) {
    const size = () => ({ width: this.#area.clientWidth, height: this.#area.clientHeight });
    const axis = (scale, maxTicks) => ({
      stroke: () => cssVariable("--muted"),
      font: "11px Inter, system-ui, sans-serif",
      grid: { stroke: () => cssVariable("--line"), width: 1 },
      ticks: { show: false },
      splits: () => scale().ticks(maxTicks()).map(scale().place),
      values: () => labels(scale().ticks(maxTicks())),
    });
    const zoom = ({ select: { left, width } }) => {
      if (width > 3) this.#host.onZoom([left, left + width].map((pixels) => plot.posToVal(pixels, "x")));
      plot.setSelect({ width: 0, height: 0 }, false);
    };
    const plot = new uPlot(
      {
        ...size(),
        legend: { show: false },
        padding: [10, 18, 0, 0],
        cursor: { x: false, y: false, points: { show: false }, drag: { setScale: false }, bind: { dblclick: () => () => this.#host.onZoom(null) } },
        scales: { x: { time: false, range: () => [this.#x.low, this.#x.high] }, y: { range: () => [this.#y.low, this.#y.high] } },
        axes: [
          { ...axis(() => this.#x, () => size().width / 75), size: 26, space: 1 },
          { ...axis(() => this.#y, () => size().height / 32), space: 1, size: (_, texts) => 16 + 6.5 * Math.max(5, ...(texts ?? []).map((text) => text.length)) },
        ],
        series: [{}, { paths: () => null, points: { show: false } }],
        hooks: { draw: [() => this.#paint()], setCursor: [({ cursor }) => this.#onPointerMove(cursor)], setSelect: [zoom] },
      },
      bounds,
      this.#area,
    );
    plot.over.append(this.#rule, this.#list);
    new ResizeObserver(() => {
      const { width } = size();
      if (width && width !== plot.width) plot.setSize(size());
    }).observe(this.#area);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => plot.redraw(false, true));
    return plot;
  }

  #menu() {
    const items = element("div");
    const menu = element("details", { className: "menu" }, element("summary", { ariaLabel: `Export ${this.#name}` }, "Export"), items);
    const save = (make, suffix) => async () => {
      const figure = { scene: this.#scene, x: this.#x, y: this.#y, xName: this.#host.xName(), yName: this.#name, notes: this.#host.notes() };
      const href = URL.createObjectURL(await make(figure));
      element("a", { href, download: `${this.#name.replace(/[^\p{L}\p{N}_]+/gu, "-")}.${suffix}` }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
    };
    menu.addEventListener("toggle", () => {
      if (!this.#plot) return items.replaceChildren(element("span", {}, "Nothing is drawn yet"));
      const images = [["SVG", svgFile], ["PNG", pngFile]].map(([kind, make]) => element("button", { type: "button", onclick: save(make, kind.toLowerCase()) }, kind));
      const tables = this.#host.tables(this.#name).map(({ title, ...link }) => element("a", { download: "", ...link }, title));
      items.replaceChildren(...(menu.open ? [...images, ...tables] : []));
    });
    items.addEventListener("click", () => (menu.open = false));
    menu.addEventListener("keydown", ({ key }) => {
      if (key === "Escape") menu.open = false;
    });
    menu.addEventListener("focusout", ({ relatedTarget }) => {
      if (!menu.contains(relatedTarget) && !menu.matches(":hover")) menu.open = false;
    });
    return menu;
  }
}

const swatch = ({ colour }) => element("i", { className: `swatch colour-${colour}` });
