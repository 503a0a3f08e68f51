// Asks before a button with data-confirm acts, and keeps a second click from sending a form twice.

document.addEventListener("submit", (event) => {
  if (event.defaultPrevented) return;
  const question = event.submitter?.dataset.confirm;
  if (event.target.hasAttribute("aria-busy") || (question && !confirm(question))) event.preventDefault();
  else event.target.setAttribute("aria-busy", "true");
});

// The Back button brings a page back as it was left.
addEventListener("pageshow", () => {
  for (const form of document.querySelectorAll("form[aria-busy]")) form.removeAttribute("aria-busy");
});
