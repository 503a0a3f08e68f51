// The Import page. The browser keeps the chosen files, and sends them with each preview and with the import itself.

import { element } from "./dom.js";
import { fillMenus, layoutOf } from "./import_preview.js";
import { post, refuse } from "./import_requests.js";

const [form, preview] = ["baselines", "preview"].map((id) => document.getElementById(id));
const logFileName = new RegExp(form.dataset.logFileName);
const DETAILS = ["name", "env", "algorithm"];
let isBusy = false;

// Returns the picked files and the folder's log files, and the names of the folder's other files.
function chosen() {
  const inFolder = [...document.getElementById("folder").files].filter((file) => !file.name.startsWith("."));
  inFolder.sort((a, b) => a.webkitRelativePath.localeCompare(b.webkitRelativePath, "en", { numeric: true }));
  return {
    files: [...form.elements.files.files, ...inFolder.filter((file) => logFileName.test(file.name))],
    passedOver: inFolder.filter((file) => !logFileName.test(file.name)).map((file) => file.name),
  };
}

function problemWith(files) {
  const bytes = files.reduce((sum, file) => sum + file.size, 0);
  if (!files.length) return "Choose some files, or a folder with a TensorBoard event file, monitor.csv or progress.csv.";
  if (files.length <= form.dataset.maxFiles && bytes <= form.dataset.maxBytes) return "";
  const [size, limit] = [bytes, form.dataset.maxBytes].map((count) => Math.ceil(count / 2 ** 20));
  return `These are ${files.length} files of ${size} MB. An import takes up to ${form.dataset.maxFiles} files and ${limit} MB.`;
}

// Returns the server's answer, or null once the reason for a failure is shown.
async function send(fields) {
  const { files } = chosen();
  const problem = problemWith(files);
  if (problem) refuse(problem);
  if (problem || isBusy) return null;
  const body = new FormData();
  body.append("csrfmiddlewaretoken", form.elements.csrfmiddlewaretoken.value);
  for (const [name, value] of Object.entries(fields)) body.append(name, value);
  for (const file of files) {
    body.append("files", file, file.name);
    body.append("paths", file.webkitRelativePath || file.name);
  }
  setBusy(true);
  const answer = await post(form.action, body);
  setBusy(false);
  return answer;
}

function setBusy(busy) {
  isBusy = busy;
  for (const each of [form, preview]) {
    each.inert = busy;
    each.ariaBusy = busy ? "true" : null;
  }
}

async function showPreview(fields) {
  const answer = await send({ ...fields, preview: "" });
  if (!answer) return false;
  preview.innerHTML = answer.text;
  fillMenus(preview);
  const { passedOver } = chosen();
  if (passedOver.length) {
    const names = [...new Set(passedOver)].sort((a, b) => b.endsWith(".csv") - a.endsWith(".csv"));
    const listed = names.slice(0, 5).join(", ") + (names.length > 5 ? " and others" : "");
    const note = `Files that are not named like logs were not read (${passedOver.length} in all): ${listed}.`;
    document.getElementById("import-notes").append(element("li", {}, note));
  }
  return true;
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (await showPreview(Object.fromEntries(DETAILS.map((name) => [name, form.elements[name].value])))) {
    preview.focus();
  }
});

// A preview holds only for the files that it was made from.
form.addEventListener("change", ({ target }) => {
  if (target.type === "file") preview.replaceChildren();
});

// What is typed above a preview also goes into it, where that is unambiguous.
form.addEventListener("input", ({ target }) => {
  if (!DETAILS.includes(target.name)) return;
  const fields = preview.querySelectorAll(`[name=${target.name}]`);
  if (fields.length === 1) fields[0].value = target.value;
});

preview.addEventListener("change", async ({ target: menu }) => {
  if (!menu.matches("[data-file], [data-move-run]") || !menu.value) return;
  const file = menu.dataset.file ?? menu.closest("[data-run]").querySelector("[data-file]").dataset.file;
  await showPreview({ layout: JSON.stringify(layoutOf(preview, menu)) });
  menu.value = "";
  preview.querySelector(`[data-file="${file}"]`).focus();
});

preview.addEventListener("submit", async (event) => {
  event.preventDefault();
  const answer = await send({ layout: JSON.stringify(layoutOf(preview)) });
  if (!answer) return;
  preview.replaceChildren();
  location.assign(answer.url);
});

// Another project's tab changes only where the forms are sent, so what was typed and chosen stays.
document.querySelector("nav.switch")?.addEventListener("click", (event) => {
  const tab = event.target.closest("a");
  if (!tab || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.replaceState(null, "", tab.href);
  for (const each of document.querySelectorAll(".columns form")) each.action = tab.href;
  for (const each of tab.parentElement.children) each.ariaCurrent = each === tab ? "true" : null;
  document.getElementById("destination").textContent = tab.textContent;
});
