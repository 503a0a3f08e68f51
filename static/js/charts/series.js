// One metric's curves as the server last gave them, with the points that a run's socket has brought since.

const MOST_ADDED = 1000; // then the server thins it afresh, so that a page left open does not grow

export class Series {
  groups = [];
  isStale = true;
  isLoading = false;
  #waiting = [];
  #added = 0;

  // What the next answer will hold anyway need not be kept.
  forget() {
    this.isStale = true;
    this.#waiting = [];
  }

  replace(groups) {
    for (const path of groups.flatMap(({ lines, band }) => [band, ...lines, ...lines.map((line) => line.smoothed)])) {
      for (const key of ["y", "low", "high"]) if (path?.[key]) path[key] = path[key].map(Number); // NaN comes as a string
    }
    this.groups = groups;
    this.#added = 0;
  }

  hear(points) {
    if (!this.isStale) this.#waiting.push(points);
  }

  // Points that came while an answer was on its way may be in it already.
  catchUp(view) {
    if (this.isLoading || !this.#waiting.length) return;
    const line = this.groups[0]?.lines[0];
    if (!line) return this.forget();
    for (const { steps, values, updates, times } of this.#waiting.splice(0)) {
      for (const [at, step] of steps.entries()) {
        if (step <= line.last_step || line.x.at(-1) > (view.end ?? Infinity)) continue;
        line.x.push(Math.max(line.x.at(-1), { steps: step, updates: updates[at], wall_time: times[at] - line.began }[view.x]));
        line.y.push(Number(values[at]));
        line.last_step = step;
        line.count++;
        this.#added++;
      }
    }
    if (this.#added > MOST_ADDED) this.forget();
  }

  get count() {
    return this.groups.flatMap((group) => group.lines).reduce((sum, line) => sum + line.count, 0);
  }

  get reach() {
    return Math.max(0, ...this.groups.flatMap(({ lines, band }) => (band ? [band] : lines)).map((path) => path.x.at(-1)));
  }
}
