// Numbers and names as people read them.

const orDash = (format) => (value) => (value === null || value === undefined ? "–" : format(value));

export const count = orDash((value) => value.toLocaleString("en"));
export const number = orDash((value) => value.toLocaleString("en", { maximumSignificantDigits: 3 }));
export const percent = orDash((share) => `${Math.round(100 * share)}%`);
export const time = orDash((text) =>
  new Date(text).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" }),
);

export const title = (fit) => fit.name ?? ("key" in fit ? `${fit.id} (member ${fit.key})` : fit.id);

export function bytes(value) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(value, 1)) / 3));
  return `${number(value / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export function duration(seconds) {
  if (seconds < 90) return `${Math.ceil(seconds)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${number(seconds / 3600)} h`;
}
