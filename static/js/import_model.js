// The Import page's form for a Stable-Baselines3 model.

import { post, refuse } from "./import_requests.js";

const form = document.getElementById("model");

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const body = new FormData(form);
  const bytes = body.get("model").size + body.get("vec_normalize").size;
  if (bytes > form.dataset.maxBytes) {
    const [size, limit] = [bytes, form.dataset.maxBytes].map((count) => Math.ceil(count / 2 ** 20));
    return refuse(`These files have ${size} MB. An import takes up to ${limit} MB.`);
  }
  form.inert = true;
  form.ariaBusy = "true";
  const answer = await post(form.action, body);
  form.inert = false;
  form.ariaBusy = null;
  if (answer) location.assign(answer.url);
});
