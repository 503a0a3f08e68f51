// A chart as a figure for a paper: black on white, with its axes named and its legend inside.

import { element, token } from "../dom.js";
import { labels } from "../numbers.js";
import { pathsOf } from "./scene.js";

const [WIDTH, PLOT_HEIGHT, LINE, LETTER] = [480, 240, 16, 6.6]; // LETTER is about a character's width
const PNG_SCALE = 4;
const [LABEL_LETTERS, NOTE_LETTERS] = [64, 88]; // in a line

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
  const left = 34 + LETTER * Math.max(2, ...yLabels.map((label) => label.length));
  const box = { left, top: 10, width: WIDTH - left - 22, height: PLOT_HEIGHT };
  const bottom = box.top + box.height;
  const across = (value) => left + (box.width * (value - x.low)) / (x.high - x.low);
  const down = (value) => box.top + (box.height * (y.high - y.place(value))) / (y.high - y.low);

  const grid = yTicks.map((tick) => `M${left} ${down(tick)}h${box.width}`).join("");
  const axes = `M${left} ${box.top}V${bottom}h${box.width}${xTicks.map((tick) => `M${across(tick)} ${bottom}v4`).join("")}`;
  const paths = pathsOf(scene, x, y, box, { restart: "#555", gap: "#b5350f" });
  const [legend, end] = legendOf(scene, bottom + 58);
  const noteLines = notes.flatMap((note) => wrapped(note, NOTE_LETTERS));
  const height = Math.ceil(end + LINE * noteLines.length + 8);
  return svg(
    "svg",
    { width: WIDTH, height, viewBox: `0 0 ${WIDTH} ${height}`, "font-family": "Helvetica, Arial, sans-serif", "font-size": 12 },
    svg("title", {}, yName),
    svg("rect", { width: WIDTH, height, fill: "#fff" }),
    svg("clipPath", { id: "plot" }, svg("rect", { x: left, y: box.top, width: box.width + 3, height: box.height })),
    path({ d: grid, colour: "#e3e3e3", width: 0.8 }),
    svg("g", { "clip-path": "url(#plot)" }, ...paths.map(path)),
    path({ d: axes, colour: "#000", width: 0.8 }),
    ...labels(xTicks).map((label, at) => text(label, across(xTicks[at]), bottom + 17, "middle")),
    ...yLabels.map((label, at) => text(label, left - 6, down(yTicks[at]) + 4, "end")),
    text(xName, left + box.width / 2, bottom + 35, "middle"),
    svg("g", { transform: `translate(15 ${box.top + box.height / 2}) rotate(-90)` }, text(yName, 0, 0, "middle")),
    ...legend,
    svg("g", { fill: "#555", "font-size": 10 }, ...noteLines.map((line, at) => text(line, 10, end + LINE * (at + 1)))),
  );
}

// Its elements, and the baseline of its last row.
function legendOf({ curves }, top) {
  let [x, y] = [10, top];
  const entries = curves.filter((curve) => !curve.faint).flatMap(({ label, colour }) => {
    const lines = wrapped(label, LABEL_LETTERS); // cutting it short could make two labels the same
    const width = 36 + LETTER * label.length;
    if (x > 10 && x + width > WIDTH) [x, y] = [10, y + LINE];
    const entry = [path({ d: `M${x} ${y - 4}h16`, colour: token(`--curve-${colour}`), width: 2.5 }), ...lines.map((line, at) => text(line, x + 22, y + LINE * at))];
    [x, y] = [x + width, y + LINE * Math.max(0, lines.length - 1)];
    return entry;
  });
  return [entries, y];
}

// Lines of at most so many letters, broken after a space where there is one.
const wrapped = (words, letters) => words.match(new RegExp(`.{1,${letters}}$|.{1,${letters - 1}} |.{1,${letters}}`, "gsu")) ?? [];

function path({ d, colour, opacity = 1, width, dash = "none" }) {
  const stroke = { fill: "none", stroke: colour, "stroke-width": width, "stroke-dasharray": dash };
  return svg("path", { d, opacity, ...(width ? { ...stroke, "stroke-linecap": "round", "stroke-linejoin": "round" } : { fill: colour }) });
}

const text = (words, x, y, anchor = "start") => svg("text", { x, y, "text-anchor": anchor }, words);

function svg(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children.map((child) => (typeof child === "string" ? child.replace(/\p{Cc}/gu, " ") : child))); // XML has none
  return made;
}
