// Numbers, times and names as the page writes them.

const UNITS = [["d", 86400], ["h", 3600], ["m", 60], ["s", 1]];

export const seconds = (time) => Date.parse(time) / 1000;
export const number = (count) => count.toLocaleString("en");
export const counted = (count, noun, ending = "s") => `${number(count)} ${noun}${count === 1 ? "" : ending}`;
export const words = (name) => name.replaceAll("_", " ");
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const clock = (time) => time.slice(11, 19);
export const stamp = (time) => `${time.slice(0, 10)} ${clock(time)} UTC`;

/** The two largest units. */
export function duration(length) {
  if (length == null) return "–";
  if (length < 1) return length < 0.05 ? "0s" : `${length.toFixed(1)}s`;
  const whole = Math.round(length);
  const first = UNITS.findIndex(([, size]) => whole >= size);
  const [[large, largeSize], [small, smallSize] = []] = UNITS.slice(first);
  const rest = small ? Math.floor((whole % largeSize) / smallSize) : 0;
  return `${Math.floor(whole / largeSize)}${large}${rest ? rest + small : ""}`;
}

/** `now` is the server's, since this browser's clock may be wrong. */
export function ago(time, now) {
  const age = Math.max(0, Math.round(seconds(now) - seconds(time)));
  return `${duration(age < 60 ? age : age - (age % 60))} ago`;
}

/** A UUID is told from others by its first part. */
export const shortId = (id) => (/^[0-9a-f]{8}-[0-9a-f-]{27}$/.test(id) ? id.slice(0, 8) : id);
