// Plots of one task's series. They are drawn in percentages, and so fit any width.

import { h } from "../dom.js";
import { counted, duration, number, stamp } from "../format.js";

const GAP = 0.2;
const DAY = 86400;

const percent = (share) => `${100 * share}%`;

function figure(caption, most, marks, axis) {
  const rules = [0, 1].map((y) => h("line.grid", { x1: 0, x2: "100%", y1: percent(y), y2: percent(y) }));
  const chart = h("svg", { role: "img", "aria-label": `${caption}, up to ${most}` }, rules, marks);
  return h("figure", h("figcaption", h("span", caption), h("span", `up to ${most}`)), chart, axis);
}

export function runsPlot({ series }, { buckets, bucket_seconds }) {
  const most = Math.max(1, ...series.runs);
  const across = (index) => ({ x: percent((index + GAP / 2) / buckets.length), width: percent((1 - GAP) / buckets.length) });
  const stack = (at, index) => {
    const [runs, succeeded, failed] = [series.runs[index], series.succeeded[index], series.failed[index]];
    const slice = (name, below, count) =>
      count > 0 && h(`rect.${name}`, { ...across(index), y: percent(1 - (below + count) / most), height: percent(count / most) });
    return h(
      "g",
      h("title", `${stamp(at)}: ${counted(runs, "run")}, ${number(succeeded)} succeeded, ${number(failed)} failed`),
      slice("failed", 0, failed),
      slice("succeeded", failed, succeeded),
      slice("other", failed + succeeded, runs - failed - succeeded),
    );
  };
  return figure(`Runs per ${duration(bucket_seconds)}`, number(most), buckets.map(stack));
}

export function durationPlot({ series }, { buckets, since, now, window_seconds }) {
  const { median_duration_seconds: medians, max_duration_seconds: longest } = series;
  const most = Math.max(0, ...longest);
  const height = (length) => percent(1 - length / (most || 1));
  const range = (at, index) => {
    const x = percent((index + 0.5) / buckets.length);
    return (
      medians[index] != null &&
      h(
        "g",
        h("title", `${stamp(at)}: median ${duration(medians[index])}, longest ${duration(longest[index])}`),
        h("line.longest", { x1: x, x2: x, y1: height(medians[index]), y2: height(longest[index]) }),
        h("circle.median", { cx: x, cy: height(medians[index]), r: 2.5 }),
      )
    );
  };
  const label = (time) => h("span", time.slice(window_seconds < DAY ? 11 : 5, 16).replace("T", " "));
  const axis = h("div.axis", [since, buckets[Math.floor(buckets.length / 2)], now].map(label));
  if (longest.every((length) => length == null)) return axis;
  return figure("Duration", duration(most), buckets.map(range), axis);
}
