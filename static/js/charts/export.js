// Exports a chart as an SVG or PNG figure for a paper: black on white, with its axes named and its legend inside.

import { element, cssVariable } from "../dom.js";
import { labels } from "../numbers.js";
import { pathsOf } from "./scene.js";

const WIDTH = 480;
const PLOT_HEIGHT = 240;
const LINE_HEIGHT = 16;
const CHARACTER_WIDTH = 6.6; // This is an average.
const PNG_SCALE = 4;
const LABEL_COLUMNS = 64;
const NOTE_COLUMNS = 88;

export const svgFile = (figure) => new Blob([new XMLSerializer().serializeToString(svgOf(figure))], { type: "image/svg+xml" });

export async function pngFile(figure) {
  const image = element("img", { src: URL.createObjectURL(svgFile(figure)) });
  await image.decode();
  const canvas = new OffscreenCanvas(PNG_SCALE * image.width, PNG_SCALE * image.height);
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  URL.revokeObjectURL(image.src);
  return canvas.convertToBlob();
}

function svgOf({ scene, x, y, xName, yName, notes }) {
  const [xTicks, yTicks] = [x.ticks(6), y.ticks(6)];
  const yLabels = labels(yTicks);
  const left = 34 + CHARACTER_WIDTH * Math.max(2, ...yLabels.map((label) => label.length));
  const box = { left, top: 10, width: WIDTH - left - 22, height: PLOT_HEIGHT };
  const bottom = box.top + box.height;
  const pixelX = (value) => left + (box.width * (value - x.low)) / (x.high - x.low);
  const pixelY = (value) => box.top + (box.height * (y.high - y.place(value))) / (y.high - y.low);

  const grid = yTicks.map((tick) => `M${left} ${pixelY(tick)}h${box.width}`).join("");
  const axes = `M${left} ${box.top}V${bottom}h${box.width}${xTicks.map((tick) => `M${pixelX(tick)} ${bottom}v4`).join("")}`;
  const paths = pathsOf(scene, x, y, box, { restart: "#555", gap: "#b5350f" });
  const { legend, lastBaseline } = legendOf(scene, bottom + 58);
  const noteLines = notes.flatMap((note) => wrapped(note, NOTE_COLUMNS));
  const height = Math.ceil(lastBaseline + LINE_HEIGHT * noteLines.length + 8);
  return svg(
    "svg",
    { width: WIDTH, height, viewBox: `0 0 ${WIDTH} ${height}`, "font-family": "Helvetica, Arial, sans-serif", "font-size": 12 },
    svg("title", {}, yName),
    svg("rect", { width: WIDTH, height, fill: "#fff" }),
    svg("clipPath", { id: "plot" }, svg("rect", { x: left, y: box.top, width: box.width + 3, height: box.height })),
    path({ d: grid, colour: "#e3e3e3", width: 0.8 }),
    svg("g", { "clip-path": "url(#plot)" }, ...paths.map(path)),
    path({ d: axes, colour: "#000", width: 0.8 }),
    ...labels(xTicks).map((label, index) => text(label, pixelX(xTicks[index]), bottom + 17, "middle")),
    ...yLabels.map((label, index) => text(label, left - 6, pixelY(yTicks[index]) + 4, "end")),
    text(xName, left + box.width / 2, bottom + 35, "middle"),
    svg("g", { transform: `translate(15 ${box.top + box.height / 2}) rotate(-90)` }, text(yName, 0, 0, "middle")),
    ...legend,
    svg("g", { fill: "#555", "font-size": 10 }, ...noteLines.map((line, index) => text(line, 10, lastBaseline + LINE_HEIGHT * (index + 1)))),
  );
}

function legendOf({ curves }, top) {
  let [x, y] = [10, top];
  const entries = curves.filter((curve) => !curve.faint).flatMap(({ label, colour }) => {
    const lines = wrapped(label, LABEL_COLUMNS); // Truncating could make two labels the same.
    const width = 36 + CHARACTER_WIDTH * label.length;
    if (x > 10 && x + width > WIDTH) [x, y] = [10, y + LINE_HEIGHT];
    const entry = [path({ d: `M${x} ${y - 4}h16`, colour: cssVariable(`--curve-${colour}`), width: 2.5 }), ...lines.map((line, index) => text(line, x + 22, y + LINE_HEIGHT * index))];
    [x, y] = [x + width, y + LINE_HEIGHT * Math.max(0, lines.length - 1)];
    return entry;
  });
  return { legend: entries, lastBaseline: y };
}

// Breaks text into lines of at most `letters` characters, after a space where there is one.
const wrapped = (words, letters) => words.match(new RegExp(`.{1,${letters}}$|.{1,${letters - 1}} |.{1,${letters}}`, "gsu")) ?? [];

function path({ d, colour, opacity = 1, width, dash = "none" }) {
  const stroke = { fill: "none", stroke: colour, "stroke-width": width, "stroke-dasharray": dash };
  return svg("path", { d, opacity, ...(width ? { ...stroke, "stroke-linecap": "round", "stroke-linejoin": "round" } : { fill: colour }) });
}

const text = (words, x, y, anchor = "start") => svg("text", { x, y, "text-anchor": anchor }, words);

function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.map((child) => (typeof child === "string" ? child.replace(/\p{Cc}/gu, " ") : child))); // XML allows no control characters.
  return node;
}
