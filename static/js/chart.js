// One metric's chart. Drag to zoom, and double-click to see the whole run again.

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 });
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const token = (name) => () => getComputedStyle(document.documentElement).getPropertyValue(name);

function format(value) {
  const size = Math.abs(value);
  if (!Number.isFinite(value)) return String(value);
  return size >= 1e15 || (size > 0 && size < 1e-3) ? value.toExponential(2).replace(/\.?0+e/, "e") : compact.format(value);
}

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children); // strings become text, never markup
  return made;
}

export class Chart {
  steps = [];
  values = [];
  #zoomed = false;
  #plot;
  #area = element("div", "plot");
  #reading = element("span", "muted");

  constructor(name, totalSteps, lead) {
    this.totalSteps = totalSteps;
    const caption = element("figcaption", "", element("b", "", name), this.#reading);
    this.figure = element("figure", `card chart${lead ? " lead" : ""}`, caption, this.#area);
    this.figure.dataset.metric = name;
  }

  add({ steps, values }) {
    for (const step of steps) this.steps.push(step);
    for (const value of values) this.values.push(Number(value)); // NaN and the infinities come as strings
  }

  clear() {
    this.steps = [];
    this.values = [];
  }

  draw() {
    this.#plot ??= this.#makePlot();
    const drawable = this.values.map((value) => (Number.isFinite(value) ? value : null));
    this.#plot.setData([this.steps.slice(), drawable], !this.#zoomed);
    if (this.#zoomed) this.#plot.redraw();
    this.figure.dataset.points = this.steps.length;
    this.#read(this.#plot.cursor.idx);
  }

  // The axis doubles as the run goes on, so that a young curve is readable and yet holds still.
  #reach(step) {
    if (step > this.totalSteps) return step; // the last round may run a little past the end
    return this.totalSteps / 2 ** Math.max(0, Math.floor(Math.log2(this.totalSteps / (step || this.totalSteps))));
  }

  #read(index) {
    index ??= this.steps.length - 1;
    const shown = index >= 0 && index < this.steps.length;
    this.#reading.textContent = shown ? `${format(this.values[index])} at step ${whole.format(this.steps[index])}` : "";
  }

  #makePlot() {
    const size = () => ({ width: this.#area.clientWidth, height: this.#area.clientHeight });
    const axis = {
      stroke: token("--muted"),
      font: "11px Inter, system-ui, sans-serif",
      grid: { stroke: token("--line"), width: 1 },
      ticks: { show: false },
      values: (_, ticks) => ticks.map(format),
    };
    const plot = new uPlot(
      {
        ...size(),
        legend: { show: false },
        padding: [12, 16, 0, 0],
        cursor: { y: false },
        scales: { x: { time: false, range: (_, low, high) => (this.#zoomed ? [low, high] : [0, this.#reach(high)]) } },
        axes: [{ ...axis, size: 26, space: 70 }, { ...axis, size: 54 }],
        series: [{}, { stroke: token("--accent"), width: 1.5, points: { size: 5, fill: token("--accent") } }],
        hooks: { setCursor: [(chart) => this.#read(chart.cursor.idx)], setSelect: [() => (this.#zoomed = true)] },
      },
      [[], []],
      this.#area,
    );
    this.#area.addEventListener("dblclick", () => (this.#zoomed = false), { capture: true });
    new ResizeObserver(() => plot.setSize(size())).observe(this.#area);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => plot.redraw(false, true));
    return plot;
  }
}
