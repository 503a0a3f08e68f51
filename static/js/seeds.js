// An experiment's page and a comparison's: the curves and the summary follow their runs by asking what has changed.

import { Board } from "./charts/board.js";
import { dataOf } from "./dom.js";

const [BUSY_MS, IDLE_MS, SUMMARY_MS] = [700, 3000, 2000];
const board = new Board();
const summary = document.getElementById("summary");
let { version } = dataOf("board");
let summaryAt = 0;

async function look() {
  const began = performance.now();
  const asking = document.hidden ? null : fetch(`/api/v1/curves/contents?${board.query}`).catch(() => null);
  const response = await asking;
  if (response?.status === 401 || response?.status === 404) return location.reload();
  const contents = response?.ok ? await response.json().catch(() => null) : null;
  const hasChanged = contents && contents.version !== version;
  if (asking) document.getElementById("connection").hidden = Boolean(contents);
  if (hasChanged) {
    version = contents.version;
    board.know(contents);
    board.reload();
  }
  if (contents && summary.querySelector("[data-version]").dataset.version !== version && began - summaryAt > SUMMARY_MS) {
    summaryAt = began;
    summary.dispatchEvent(new Event("refresh"));
  }
  setTimeout(look, Math.max(hasChanged || summary.querySelector("[data-active]") ? BUSY_MS : IDLE_MS, 5 * (performance.now() - began)));
}

setTimeout(look, BUSY_MS);
