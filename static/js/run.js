// The run page: charts and log from the websocket, and the summary kept in step with them.

import { Chart } from "./chart.js";
import { follow } from "./socket.js";

const LEADS = ["rollout/ep_rew_mean", "eval/mean_reward"];
const ORDER = [...LEADS, "rollout/success_rate", "eval/success_rate", "info/", "train/loss", "train/", "rollout/", "eval/", "roles/"];
const REDRAW_MS = 200;

const [board, summary, log, connection] = ["charts", "summary", "log", "connection"].map((id) => document.getElementById(id));
const charts = new Map();
const stale = new Set();
let resting = false;
let state;

function rank(name) {
  const place = ORDER.findIndex((start) => name.startsWith(start));
  return place < 0 ? ORDER.length : place;
}

function chartFor(name) {
  if (!charts.has(name)) {
    charts.set(name, new Chart(name, Number(board.dataset.steps), LEADS.includes(name)));
    const names = [...charts.keys()].sort((a, b) => rank(a) - rank(b) || a.localeCompare(b));
    board.replaceChildren(...names.map((each) => charts.get(each).figure));
  }
  return charts.get(name);
}

// At once after a quiet spell, and then at most five times a second.
function redraw() {
  if (resting || !stale.size) return;
  for (const chart of stale) chart.draw();
  stale.clear();
  resting = true;
  setTimeout(() => {
    resting = false;
    redraw();
  }, REDRAW_MS);
}

function appendLog(lines) {
  if (!lines.length) return;
  const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 20;
  for (const { text, warning } of lines) {
    log.append(Object.assign(document.createElement("span"), { className: warning ? "warning" : "", textContent: `${text}\n` }));
  }
  if (atEnd) log.scrollTop = log.scrollHeight;
}

function onMessage(message) {
  if (message.kind === "snapshot") {
    for (const chart of charts.values()) {
      chart.clear();
      stale.add(chart);
    }
    log.replaceChildren();
  }
  for (const [name, points] of Object.entries(message.series ?? {})) {
    chartFor(name).add(points);
    stale.add(chartFor(name));
  }
  appendLog(message.log ?? []);
  redraw();

  if (message.state !== state || (message.kind === "tick" && summary.querySelector("[data-active]"))) {
    state = message.state;
    summary.dispatchEvent(new Event("refresh"));
    if (!charts.size && ["failed", "lost", "stopped"].includes(state)) {
      document.getElementById("no-charts").textContent = "The run ended before its first point.";
    }
  }
}

follow(board.dataset.socket, { onMessage, onConnected: (connected) => (connection.hidden = connected) });
