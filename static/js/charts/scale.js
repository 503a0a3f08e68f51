// An axis: where a value lies along it, from `low` to `high`, and its ticks.

export function linear(low, high) {
  return { low, high, place: (value) => value, ticks: (most) => evenTicks(low, high, most) };
}

// Around these values. A log scale turns linear near zero if any is not positive, so that none is dropped.
export function around(lowest, highest, isLog, smallest) {
  if (!(lowest <= highest)) return linear(0, 1);
  const knee = Math.max(10 ** Math.floor(Math.log10(smallest)), Math.max(-lowest, highest) * 1e-4);
  const isPlain = !isLog || !Number.isFinite(knee);
  const place = isPlain ? (value) => value : lowest > 0 ? Math.log10 : (value) => Math.asinh(value / knee);
  const [from, to] = [lowest, highest].map((value) => Math.max(-1e300, Math.min(1e300, place(value))));
  const margin = to - from > 1e-12 * Math.abs(to) ? 0.06 * (to - from) : 0.1 * Math.abs(to) || 1;
  const [low, high] = [from - margin, to + margin];
  if (isPlain) return linear(low, high);
  const value = lowest > 0 ? (at) => 10 ** at : (at) => knee * Math.sinh(at);

  function ticks(most) {
    const [first, last] = [lowest > 0 ? value(low) : knee, Math.max(-value(low), value(high))].map(Math.log10);
    const decades = steps(Math.floor(first), Math.min(308, Math.ceil(last)), 1);
    const within = (multiples) => {
      const sizes = decades.flatMap((power) => multiples.map((each) => Number(`${each}e${power}`)));
      const values = lowest > 0 ? sizes : [...sizes.map((size) => -size).reverse(), 0, ...sizes];
      return values.filter((each) => low <= place(each) && place(each) <= high);
    };
    const found = within([1]).length < 3 ? within([1, 2, 5]) : within([1]);
    const every = Math.ceil(found.length / most);
    const origin = Math.max(0, found.indexOf(0));
    return found.length < 2 ? evenTicks(value(low), value(high), most) : found.filter((_, at) => (at - origin) % every === 0);
  }
  return { low, high, place, ticks };
}

function steps(first, last, step) {
  return Array.from({ length: Math.max(0, Math.min(700, last - first + 1)) }, (_, at) => (first + at) * step);
}

function evenTicks(low, high, most) {
  const least = (high - low) / Math.max(2, most);
  const step = [1, 2, 2.5, 5, 10].map((each) => each * 10 ** Math.floor(Math.log10(least))).find((each) => each >= least);
  return step ? steps(Math.ceil(low / step), Math.floor(high / step), step) : [];
}
