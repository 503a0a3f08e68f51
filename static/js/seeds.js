// The pages of an experiment and of a comparison. They poll for changes, and then reload the curves and the summary.

import { ChartGrid } from "./charts/grid.js";
import { dataOf } from "./dom.js";

const BUSY_MS = 700;
const IDLE_MS = 3000;
const SUMMARY_MS = 2000;
const grid = new ChartGrid();
const summary = document.getElementById("summary");
let { version } = dataOf("chart-data");
let summaryAt = 0;

async function poll() {
  const began = performance.now();
  const request = document.hidden ? null : fetch(`/api/v1/curves/contents?${grid.query}`).catch(() => null);
  const response = await request;
  if (response?.status === 401 || response?.status === 404) return location.reload();
  const contents = response?.ok ? await response.json().catch(() => null) : null;
  const hasChanged = contents && contents.version !== version;
  if (request) document.getElementById("connection").hidden = Boolean(contents);
  if (hasChanged) {
    version = contents.version;
    grid.addCharts(contents);
    grid.reload();
  }
  if (contents && summary.querySelector("[data-version]").dataset.version !== version && began - summaryAt > SUMMARY_MS) {
    summaryAt = began;
    summary.dispatchEvent(new Event("refresh"));
  }
  setTimeout(poll, Math.max(hasChanged || summary.querySelector("[data-active]") ? BUSY_MS : IDLE_MS, 5 * (performance.now() - began)));
}

setTimeout(poll, BUSY_MS);
