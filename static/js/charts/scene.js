// What a chart shows, as paths that the page's canvas and an exported SVG both draw.
//
// A curve is { label, colour, x, y }. It may have a band (low, high), a count of `seeds` at each point out of `of`,
// and be `faint`, as raw values are behind smoothed ones, or go in `stairs`. A mark is { x, kind }: a "gap" or a "restart".

import { cssVariable } from "../dom.js";
import { scaleAround } from "./scale.js";

// The share of the curves' own span by which bands may widen the axis. The band of two seeds would flatten the curves.
const BAND_MARGIN = 0.5;
const MAX_DOTS = 30;

// Builds a scene from the server's answer for one metric.
export function sceneOf(groups, styles) {
  const curves = [];
  const marks = [];
  for (const { experiment, seeds, lines, band } of groups) {
    for (const line of lines) {
      curves.push({ ...styles[experiment], x: line.x, y: line.y, faint: Boolean(band || line.smoothed), hidden: band && line.smoothed });
      if (line.smoothed) curves.push({ ...styles[experiment], ...line.smoothed, isSmoothed: true, faint: Boolean(band) });
      marks.push(...line.restarts.map((x) => ({ x, kind: "restart" })));
    }
    if (band) curves.push({ ...styles[experiment], ...band, of: seeds });
    const gaps = band?.gaps ?? lines[0].x.filter((_, at) => !Number.isFinite(lines[0].y[at]));
    marks.push(...gaps.map((x) => ({ x, kind: "gap" })));
  }
  return { curves: curves.filter((curve) => !curve.hidden), marks };
}

export function scaleFor({ curves }, x, isLog) {
  function extent(...keys) {
    let [low, high, smallest] = [Infinity, -Infinity, Infinity];
    for (const curve of curves) {
      const [first, last] = [nearest(curve.x, x.low), nearest(curve.x, x.high)];
      for (const values of keys.map((key) => curve[key] ?? [])) {
        for (const value of values.slice(first, last + 1).filter(Number.isFinite)) {
          [low, high, smallest] = [Math.min(low, value), Math.max(high, value), Math.min(smallest, Math.abs(value) || Infinity)];
        }
      }
    }
    return [low, high, smallest];
  }
  const [low, high, smallest] = extent("y");
  const [lower, higher] = extent("y", "low", "high");
  const margin = BAND_MARGIN * (high - low);
  const floor = isLog && low > 0 ? low / 2 : low - margin;
  return scaleAround(Math.max(lower, floor), Math.min(higher, high + margin), isLog, smallest);
}

export function nearest(values, value) {
  let [low, high] = [0, values.length - 1];
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if (values[middle] < value) low = middle;
    else high = middle;
  }
  return value - values[low] < values[high] - value ? low : high;
}

// Returns paths as { d, colour, opacity }. A stroke also has a `width`, and may have a `dash`. `box` is the plot area in pixels.
export function pathsOf({ curves, marks }, x, y, box, colours) {
  const clamped = (value) => Math.round(10 * Math.max(-1e5, Math.min(1e5, value))) / 10;
  const pixelX = (value) => clamped(box.left + (box.width * (value - x.low)) / (x.high - x.low));
  const height = (place) => (Number.isNaN(place) ? -Infinity : place); // A band may go below zero on a log scale.
  const pixelY = (value) => clamped(box.top + (box.height * (y.high - height(y.place(value)))) / (y.high - y.low));
  const [bands, faint, strong, palette] = [[], [], [], []];

  for (const curve of curves) {
    const colour = (palette[curve.colour] ??= cssVariable(`--curve-${curve.colour}`));
    const point = (key) => (at) => {
      if (curve.stairs && at < curve.x.length - 1 && curve[key][at] === curve[key][at - 1]) return [];
      const own = `${pixelX(curve.x[at])} ${pixelY(curve[key][at])}`;
      return curve.stairs && at ? [`${pixelX(curve.x[at])} ${pixelY(curve[key][at - 1])}`, own] : own;
    };
    const has = (key) => (at) => Number.isFinite(curve[key]?.[at]);
    const hasAllSeeds = (at) => has("y")(at) && (!curve.seeds || curve.seeds[at] === curve.of);
    const line = (test) => consecutiveIndices(curve.x, test).map((indices) => `M${indices.flatMap(point("y")).join("L")}h0`).join("");
    const outline = (indices) => `M${[...indices.flatMap(point("low")), ...indices.flatMap(point("high")).reverse()].join("L")}Z`;
    const area = (test) => consecutiveIndices(curve.x, test).map(outline).join("");

    // The band has two layers, so that it is paler where some seeds are missing.
    bands.push({ d: area(has("low")), colour, opacity: 0.07 }, { d: area((at) => has("low")(at) && hasAllSeeds(at)), colour, opacity: 0.12 });
    if (curve.faint) {
      faint.push({ d: line(has("y")), colour, opacity: 0.35, width: 1 });
      continue;
    }
    if (curve.seeds?.some((count) => count < curve.of)) strong.push({ d: line(has("y")), colour, width: 1.2, dash: [3, 4] });
    strong.push({ d: line(hasAllSeeds), colour, width: 1.6 });
    const isIsolated = (at) => curve.x.length <= MAX_DOTS || !(has("y")(at - 1) || has("y")(at + 1));
    const dots = [...curve.x.keys()].filter((at) => !curve.stairs && has("y")(at) && isIsolated(at));
    // Chromium's canvas draws nothing for a path of no extent, as one dot of no length would be.
    strong.push({ d: dots.map((at) => `M${point("y")(at)}h.01`).join(""), colour, width: 4.5 });
  }

  const marked = (kind, shape) => [...new Set(marks.filter((mark) => mark.kind === kind).map((mark) => shape(pixelX(mark.x))))].join("");
  const restarts = { d: marked("restart", (at) => `M${at} ${box.top}v${box.height}`), colour: colours.restart, width: 1, dash: [2, 4] };
  const gaps = { d: marked("gap", (at) => `M${at - 3} ${box.top + box.height - 9}l6 6m0-6l-6 6`), colour: colours.gap, width: 1.5 };
  return [...bands, restarts, ...faint, ...strong, gaps].filter((path) => path.d);
}

// Groups the indices that pass the test into lists of consecutive ones.
function consecutiveIndices(values, test) {
  const found = [];
  for (const at of values.keys()) {
    if (!test(at)) continue;
    if (found.at(-1)?.at(-1) === at - 1) found.at(-1).push(at);
    else found.push([at]);
  }
  return found;
}
