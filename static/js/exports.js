// Downloads an exported policy, and shows why it cannot be exported, or what its user must know.

import { element } from "./dom.js";

const notices = document.getElementById("export-notices");

function show(kind, lines, ...more) {
  const notice = element("div", { className: `notice ${kind}` }, ...lines.map((line) => element("p", {}, line)), ...more);
  notices.replaceChildren(...(lines.length ? [notice] : []));
  notices.scrollIntoView({ block: "nearest" });
}

async function save(response) {
  const name = response.headers.get("Content-Disposition").match(/filename="(.*)"/)?.[1] ?? "";
  const href = URL.createObjectURL(await response.blob());
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

async function download(link) {
  const response = await fetch(link.href);
  if (response.status === 401) return show("error", ["You are signed out. Reload this page, and sign in again."]);
  if (!response.ok) return show("error", [`${link.ariaLabel} cannot be downloaded. ${(await response.json()).detail}`]);
  await save(response);
  const href = response.headers.get("Link")?.match(/<(.*)>/)[1];
  const second = href ? [element("p", {}, element("a", { href, download: "" }, "Download its VecNormalize file"))] : [];
  show("warning", JSON.parse(response.headers.get("Triga-Notes") ?? "[]"), ...second);
}

document.addEventListener("click", async (event) => {
  const link = event.target.closest("a[data-export]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (link.ariaBusy) return;
  link.ariaBusy = "true";
  await download(link).catch(() => show("error", [`${link.ariaLabel} could not be downloaded. Check the connection, and try again.`]));
  link.ariaBusy = null;
});
