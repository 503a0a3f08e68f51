// The run page: charts and log from the websocket, and the summary kept in step with them.

import { ChartGrid } from "./charts/grid.js";
import { element } from "./dom.js";
import { connect } from "./socket.js";

const MAX_LOG_LINES = 2500;

const [summary, log, connection] = ["summary", "log", "connection"].map((id) => document.getElementById(id));
const grid = new ChartGrid();
let state = summary.dataset.state;

function appendLog(lines) {
  if (!lines.length) return;
  const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 20;
  log.append(...lines.map(({ text, warning }) => element("span", { className: warning ? "warning" : "" }, `${text}\n`)));
  while (log.childElementCount > MAX_LOG_LINES) log.firstChild.remove();
  if (atEnd) log.scrollTop = log.scrollHeight;
}

function onMessage(message) {
  if (message.kind === "snapshot") {
    grid.addCharts({ names: Object.keys(message.last_steps) });
    grid.reload();
    log.replaceChildren();
  }
  if (message.kind === "update") grid.addPoints(message.series);
  appendLog(message.log ?? []);

  if (message.state !== state || (message.kind !== "update" && summary.querySelector("[data-active]"))) {
    state = message.state;
    summary.dispatchEvent(new Event("refresh"));
  }
  if (["failed", "lost", "stopped"].includes(state)) {
    document.getElementById("no-charts").textContent = "The run ended before its first point.";
  }
}

connect(summary.dataset.socket, { onMessage, onConnected: (connected) => (connection.hidden = connected) });
