// The agent's episodes. They are asked for once they are in view, and a worker then records them.

import { element } from "./dom.js";
import { short, whole } from "./numbers.js";

const POLL_MS = 1500;
const section = document.getElementById("videos");
const tiles = new Map(); // by policy: { state, figure }
let isSeen = false;
let timer;

async function look() {
  clearTimeout(timer);
  if (!isSeen) return;
  const videos = await fetch(`${section.dataset.route}?record=${!document.hidden}`).then((it) => (it.ok ? it.json() : null)).catch(() => null);
  if (videos) show(videos);
  const isBusy = document.querySelector("#summary [data-active]") || videos?.some(({ status }) => status === "queued" || status === "recording");
  clearTimeout(timer);
  timer = setTimeout(look, isBusy ? POLL_MS : 4 * POLL_MS);
}

function show(videos) {
  const list = section.querySelector(".videos");
  const states = new Map(videos.map((video) => [video.policy, JSON.stringify(video)]));
  for (const [policy, { state, figure }] of tiles) {
    if (states.get(policy) === state) continue;
    URL.revokeObjectURL(figure.querySelector("video")?.src);
    figure.remove();
    tiles.delete(policy);
  }
  for (const [at, video] of videos.entries()) {
    if (tiles.has(video.policy)) continue;
    tiles.set(video.policy, { state: states.get(video.policy), figure: tile(video) });
    list.insertBefore(tiles.get(video.policy).figure, list.children[at] ?? null);
  }
  section.querySelector("#no-videos").hidden = videos.length > 0;
}

function tile(video) {
  const { title, step, status, url, score, length, frames } = video;
  const name = `${title} at step ${whole(step)}`;
  const cut = frames <= length ? `, of which ${whole(frames - 1)} are shown` : "";
  const facts = url ? [element("small", {}, `Return ${short(score)} in ${whole(length)} steps${cut} · `, element("a", { href: url, download: "" }, "Download"))] : [];
  const screen = url ? player(url, name) : element("p", { className: `screen ${status}` }, statusText(video));
  return element("figure", {}, screen, element("figcaption", {}, name, ...facts));
}

function statusText({ status, problem, place, reason, host }) {
  if (status === "queued") return `Queued: number ${whole(place)} in line. ${reason}`;
  if (status === "recording") return `Recording on ${host}…`;
  return problem || "It is recorded once this page is in view.";
}

// From a blob, so that it can be sought in.
function player(url, name) {
  const video = element("video", { className: "screen", controls: true, muted: true, loop: true, playsInline: true, ariaLabel: name });
  fetch(url).then((it) => it.blob()).then((blob) => (video.src = URL.createObjectURL(blob)), () => (video.src = url));
  return video;
}

new IntersectionObserver((entries) => look((isSeen = entries.at(-1).isIntersecting)), { rootMargin: "-60px 0px" }).observe(section);
