// Sends the Import page's forms without leaving it, so that the chosen files stay chosen after a refusal.

import { element } from "./dom.js";

const refusal = document.getElementById("refusal");

export function refuse(notice) {
  refusal.replaceChildren(notice instanceof Node ? notice : element("p", { className: "notice error", role: "alert" }, notice));
  refusal.scrollIntoView({ block: "nearest" });
}

// Returns the server's answer, or null once the reason for a failure is shown.
export async function post(url, body) {
  try {
    const response = await fetch(url, { method: "POST", body });
    const text = await response.text();
    if (new URL(response.url).pathname.startsWith("/sign-in/")) {
      refuse("You are signed out. Sign in again in another tab, then reload this page.");
    } else if (response.ok) {
      refusal.replaceChildren();
      return { text, url: response.url };
    } else {
      const page = new DOMParser().parseFromString(text, "text/html");
      refuse(page.querySelector("#refusal > *") ?? (page.querySelector("main") ?? page.body).textContent);
    }
  } catch {
    refuse("The files could not be sent. Check the connection. If a file has changed since, choose it again.");
  }
  return null;
}
