// Shows the bulk actions while any run in the list is ticked.

const form = document.getElementById("runs");

function show() {
  const count = form.querySelectorAll("[name=run]:checked").length;
  document.getElementById("bulk").hidden = !count;
  document.getElementById("ticked").textContent = `${count} ticked`;
}

form.addEventListener("change", ({ target }) => {
  if (target.id === "tick-all") for (const box of form.querySelectorAll("[name=run]")) box.checked = target.checked;
  show();
});
addEventListener("pageshow", show);
