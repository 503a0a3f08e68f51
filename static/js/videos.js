// Videos of the agent's episodes. They are requested once they are in view, and a worker then records them.

import { element } from "./dom.js";
import { short, whole } from "./numbers.js";

const POLL_MS = 1500;
const section = document.getElementById("videos");
const tiles = new Map(); // It maps each policy to { state, figure }.
let isVisible = false;
let timer;

async function poll() {
  clearTimeout(timer);
  if (!isVisible) return;
  const videos = await fetch(`${section.dataset.route}?record=${!document.hidden}`).then((response) => (response.ok ? response.json() : null)).catch(() => null);
  if (videos) show(videos);
  const isBusy = document.querySelector("#summary [data-active]") || videos?.some(({ status }) => status === "queued" || status === "recording");
  clearTimeout(timer);
  timer = setTimeout(poll, isBusy ? POLL_MS : 4 * POLL_MS);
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
  for (const [index, video] of videos.entries()) {
    if (tiles.has(video.policy)) continue;
    tiles.set(video.policy, { state: states.get(video.policy), figure: tile(video) });
    list.insertBefore(tiles.get(video.policy).figure, list.children[index] ?? null);
  }
  section.querySelector("#no-videos").hidden = videos.length > 0;
}

function tile(video) {
  const { title, step, status, url, score, length, frames } = video;
  const name = `${title} at step ${whole(step)}`;
  const cut = frames <= length ? `, of which ${whole(frames - 1)} are shown` : "";
  const details = url ? [element("small", {}, `Return ${short(score)} in ${whole(length)} steps${cut} · `, element("a", { href: url, download: "" }, "Download"))] : [];
  const screen = url ? player(url, name) : element("p", { className: `screen ${status}` }, statusText(video));
  return element("figure", {}, screen, element("figcaption", {}, name, ...details));
}

function statusText({ status, problem, place, reason, host }) {
  if (status === "queued") return `Queued: number ${whole(place)} in line. ${reason}`;
  if (status === "recording") return `Recording on ${host}…`;
  return problem || "It is recorded once this page is in view.";
}

// The video plays from a blob, so that seeking works.
function player(url, name) {
  const video = element("video", { className: "screen", controls: true, muted: true, loop: true, playsInline: true, ariaLabel: name });
  fetch(url).then((response) => response.blob()).then((blob) => (video.src = URL.createObjectURL(blob)), () => (video.src = url));
  return video;
}

function onVisibilityChange(entries) {
  isVisible = entries.at(-1).isIntersecting;
  poll();
}

new IntersectionObserver(onVisibilityChange, { rootMargin: "-60px 0px" }).observe(section);
