// One metric's curves as the server last gave them, with the points that a run's socket has brought since.

// After this many points the server downsamples the curve again, so that a page left open does not grow.
const MAX_ADDED = 1000;

export class Series {
  groups = [];
  isStale = true;
  isLoading = false;
  #queued = [];
  #added = 0;

  // The queued points are dropped, since the server's next answer will hold them.
  invalidate() {
    this.isStale = true;
    this.#queued = [];
  }

  replace(groups) {
    for (const path of groups.flatMap(({ lines, band }) => [band, ...lines, ...lines.map((line) => line.smoothed)])) {
      for (const key of ["y", "low", "high"]) if (path?.[key]) path[key] = path[key].map(Number); // NaN arrives as a string.
    }
    this.groups = groups;
    this.#added = 0;
  }

  enqueue(points) {
    if (!this.isStale) this.#queued.push(points);
  }

  // Points that arrived during a request may be in its answer already, and are skipped.
  appendQueued(view) {
    if (this.isLoading || !this.#queued.length) return;
    const line = this.groups[0]?.lines[0];
    if (!line) return this.invalidate();
    for (const { steps, values, updates, times } of this.#queued.splice(0)) {
      for (const [index, step] of steps.entries()) {
        if (step <= line.last_step || line.x.at(-1) > (view.end ?? Infinity)) continue;
        line.x.push(Math.max(line.x.at(-1), { steps: step, updates: updates[index], wall_time: times[index] - line.began }[view.x]));
        line.y.push(Number(values[index]));
        line.last_step = step;
        line.count++;
        this.#added++;
      }
    }
    if (this.#added > MAX_ADDED) this.invalidate();
  }

  get count() {
    return this.groups.flatMap((group) => group.lines).reduce((sum, line) => sum + line.count, 0);
  }

  get lastX() {
    return Math.max(0, ...this.groups.flatMap(({ lines, band }) => (band ? [band] : lines)).map((path) => path.x.at(-1)));
  }
}
