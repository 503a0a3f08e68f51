// The scale of an axis. `place` maps a value to a position between `low` and `high`, and `ticks` chooses the ticks.

export function linear(low, high) {
  return { low, high, place: (value) => value, ticks: (maxTicks) => evenTicks(low, high, maxTicks) };
}

// Returns a scale that covers the values with a margin. If any is not positive, a log scale is linear near zero, so that none is dropped.
export function scaleAround(lowest, highest, isLog, smallest) {
  if (!(lowest <= highest)) return linear(0, 1);
  const linearRange = Math.max(10 ** Math.floor(Math.log10(smallest)), Math.max(-lowest, highest) * 1e-4);
  const isLinear = !isLog || !Number.isFinite(linearRange);
  const place = isLinear ? (value) => value : lowest > 0 ? Math.log10 : (value) => Math.asinh(value / linearRange);
  const [from, to] = [lowest, highest].map((value) => Math.max(-1e300, Math.min(1e300, place(value))));
  const margin = to - from > 1e-12 * Math.abs(to) ? 0.06 * (to - from) : 0.1 * Math.abs(to) || 1;
  const [low, high] = [from - margin, to + margin];
  if (isLinear) return linear(low, high);
  const value = lowest > 0 ? (at) => 10 ** at : (at) => linearRange * Math.sinh(at);

  function ticks(maxTicks) {
    const [first, last] = [lowest > 0 ? value(low) : linearRange, Math.max(-value(low), value(high))].map(Math.log10);
    const decades = steps(Math.floor(first), Math.min(308, Math.ceil(last)), 1);
    const within = (multiples) => {
      const sizes = decades.flatMap((power) => multiples.map((candidate) => Number(`${candidate}e${power}`)));
      const values = lowest > 0 ? sizes : [...sizes.map((size) => -size).reverse(), 0, ...sizes];
      return values.filter((candidate) => low <= place(candidate) && place(candidate) <= high);
    };
    const found = within([1]).length < 3 ? within([1, 2, 5]) : within([1]);
    const every = Math.ceil(found.length / maxTicks);
    const origin = Math.max(0, found.indexOf(0));
    return found.length < 2 ? evenTicks(value(low), value(high), maxTicks) : found.filter((_, at) => (at - origin) % every === 0);
  }
  return { low, high, place, ticks };
}

function steps(first, last, step) {
  return Array.from({ length: Math.max(0, Math.min(700, last - first + 1)) }, (_, at) => (first + at) * step);
}

function evenTicks(low, high, maxTicks) {
  const minStep = (high - low) / Math.max(2, maxTicks);
  const step = [1, 2, 2.5, 5, 10].map((candidate) => candidate * 10 ** Math.floor(Math.log10(minStep))).find((candidate) => candidate >= minStep);
  return step ? steps(Math.ceil(low / step), Math.floor(high / step), step) : [];
}
