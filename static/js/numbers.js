// Numbers as the pages show them.

const formats = [];
const grouped = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });

export const whole = (value) => grouped.format(value);

export function short(value, digits = 4) {
  const size = Math.abs(value);
  if (!Number.isFinite(value)) return String(value);
  if (size >= 1e15 || (size > 0 && size < 1e-3)) return value.toExponential(digits - 1).replace(/\.?0*e/, "e");
  formats[digits] ??= new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: digits });
  return formats[digits].format(value || 0);
}

// Formats ticks with as many digits as it takes to tell them apart.
export function labels(values) {
  for (let digits = 4; ; digits++) {
    const texts = values.map((value) => short(value, digits));
    if (digits === 15 || new Set(texts).size === texts.length) return texts;
  }
}
