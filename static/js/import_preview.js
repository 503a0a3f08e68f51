// The grouping that the Import page previews: the menus that correct it, and the layout that is sent to the server.

const DETAILS = ["name", "env", "algorithm", "return_metric"];
const [NEW, LEAVE_OUT] = ["new", "out"];

const all = (parent, selector) => [...parent.querySelectorAll(selector)];

export function fillMenus(preview) {
  const experiments = all(preview, "[data-experiment]");
  const runs = experiments.flatMap((experiment, at) =>
    all(experiment, "[data-run]").map((run, seed) => {
      const label = `Seed ${seed + 1}${experiments.length > 1 ? ` of experiment ${at + 1}` : ""}`;
      return { run, label, value: `${at} ${seed}` };
    }),
  );
  for (const menu of all(preview, "[data-move-run]")) {
    const others = experiments.flatMap((it, at) => (it.contains(menu) ? [] : new Option(`Experiment ${at + 1}`, at)));
    menu.append(new Option("Move this run to…", ""), ...others, new Option("A new experiment", NEW));
    menu.append(new Option("Leave it out", LEAVE_OUT));
  }
  for (const menu of all(preview, "[data-file]")) {
    const others = runs.filter(({ run }) => !run.contains(menu)).map(({ label, value }) => new Option(label, value));
    menu.append(new Option("Move this file to…", ""), ...others, new Option("A new run", NEW));
    if (menu.closest("[data-run]")) menu.append(new Option("Leave it out", LEAVE_OUT));
  }
}

// The preview's experiments, with the details as typed, after the move that the menu asks for, if one is given.
export function layoutOf(preview, menu = null) {
  const sections = all(preview, "[data-experiment]");
  const experiments = sections.map((section) => ({
    ...Object.fromEntries(DETAILS.map((name) => [name, section.querySelector(`[name=${name}]`).value])),
    runs: all(section, "[data-run]").map((run) => all(run, "[data-file]").map((it) => Number(it.dataset.file))),
  }));
  if (menu) {
    const at = sections.indexOf(menu.closest("[data-experiment]"));
    const run = experiments[at]?.runs[all(sections[at], "[data-run]").indexOf(menu.closest("[data-run]"))];
    if ("file" in menu.dataset) moveFile(experiments, experiments[at], run, Number(menu.dataset.file), menu.value);
    else moveRun(experiments, run, menu.value);
  }
  for (const experiment of experiments) {
    experiment.runs = experiment.runs.filter((files) => files.length);
    // The server guesses a name that is blank. After a move, it also guesses a return that none has chosen.
    if (!experiment.name?.trim()) delete experiment.name;
    if (menu && !experiment.return_metric) delete experiment.return_metric;
  }
  return { experiments: experiments.filter(({ runs }) => runs.length) };
}

function moveFile(experiments, experiment, run, file, target) {
  run?.splice(run.indexOf(file), 1);
  if (target === NEW) {
    const home = experiment ?? experiments[0];
    if (home) home.runs.push([file]);
    else experiments.push({ runs: [[file]] });
  } else if (target !== LEAVE_OUT) {
    const [at, seed] = target.split(" ");
    experiments[at].runs[seed].push(file);
  }
}

function moveRun(experiments, run, target) {
  const files = run.splice(0);
  if (target === NEW) experiments.push({ runs: [files] });
  else if (target !== LEAVE_OUT) experiments[target].runs.push(files);
}
