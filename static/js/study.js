// Keeps a study's page fresh while it can still change.

const summary = document.getElementById("summary");

setInterval(() => {
  if (!document.hidden && summary.querySelector("#state.running, #state.waiting")) summary.dispatchEvent(new Event("refresh"));
}, 2000);
