// Shows a browser notification when one of your experiments ends, from whichever of Triga's pages is open.

const POLL_MS = 4000;
const button = document.getElementById("notify");
const KEY = `triga-endings-${button.dataset.user}`; // It holds the id of the last one shown, while notifications are on.

const isOn = () => Notification.permission === "granted" && localStorage.getItem(KEY) !== null;
const endings = (query) => fetch(`/api/v1/endings?mine=true${query}`).then((response) => (response.ok ? response.json() : null)).catch(() => null);

async function poll() {
  button.ariaPressed = isOn();
  if (!isOn()) return;
  const ended = await endings(`&after=${localStorage.getItem(KEY)}`);
  for (const { id, text, url } of ended ?? []) {
    if (!isOn() || id <= Number(localStorage.getItem(KEY))) continue; // Another tab has shown it.
    localStorage.setItem(KEY, id);
    new Notification("Triga", { body: text, tag: `triga-${id}` }).onclick = () => open(url);
  }
}

async function toggle() {
  if (isOn()) localStorage.removeItem(KEY);
  else if ((await Notification.requestPermission()) !== "granted") alert("The browser blocks notifications from this site. Allow them in its settings.");
  else await endings("").then((latest) => latest && localStorage.setItem(KEY, latest[0]?.id ?? 0));
  button.ariaPressed = isOn();
}

if (isSecureContext && "Notification" in window) {
  button.addEventListener("click", toggle);
  setInterval(poll, POLL_MS);
  poll();
} else {
  button.addEventListener("click", () => alert("Browsers give notifications only over HTTPS, or from localhost."));
}
