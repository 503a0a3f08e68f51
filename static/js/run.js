// The run page: charts and log from the websocket, and the summary kept in step with them.

import { Board } from "./charts/board.js";
import { element } from "./dom.js";
import { follow } from "./socket.js";

const MOST_LOG_LINES = 2500;

const [summary, log, connection] = ["summary", "log", "connection"].map((id) => document.getElementById(id));
const board = new Board();
let state = summary.dataset.state;

function appendLog(lines) {
  if (!lines.length) return;
  const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 20;
  log.append(...lines.map(({ text, warning }) => element("span", { className: warning ? "warning" : "" }, `${text}\n`)));
  while (log.childElementCount > MOST_LOG_LINES) log.firstChild.remove();
  if (atEnd) log.scrollTop = log.scrollHeight;
}

function onMessage(message) {
  if (message.kind === "snapshot") {
    board.know({ names: Object.keys(message.last_steps) });
    board.reload();
    log.replaceChildren();
  }
  if (message.kind === "news") board.add(message.series);
  appendLog(message.log ?? []);

  if (message.state !== state || (message.kind !== "news" && summary.querySelector("[data-active]"))) {
    state = message.state;
    summary.dispatchEvent(new Event("refresh"));
  }
  if (["failed", "lost", "stopped"].includes(state)) {
    document.getElementById("no-charts").textContent = "The run ended before its first point.";
  }
}

follow(summary.dataset.socket, { onMessage, onConnected: (connected) => (connection.hidden = connected) });
