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

// A link with data-carries takes that form along as it is typed, to be shown again at the link's address.
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-carries]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const button = Object.assign(document.createElement("button"), { name: "show", value: "unchanged", hidden: true });
  button.formAction = link.href;
  document.getElementById(link.dataset.carries).append(button);
  button.click();
  button.remove();
});
