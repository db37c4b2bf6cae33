// The report of a night, as `roundsman report` prints it.

import { h } from "../dom.js";
import { capital, counted, number, stamp } from "../format.js";
import { section, table } from "../parts.js";
import { link, refine } from "../route.js";
import { alarmCard } from "./concerns.js";
import { groupRow } from "./groups.js";

const SPANS = ["1h", "12h", "24h", "3d", "7d"];
const MOST_GROUPS = 50;
const COLUMNS = [
  ["Task", ({ task }) => h("a", { href: link("", { task }) }, task)],
  ...["completed", "failed", "stopped", "cancelled", "live"].map((name) => [capital(name), (each) => number(each[name]), ".figure"]),
  ["Cost", ({ cost_usd: cost }) => (cost == null ? null : `$${cost.toFixed(2)}`), ".figure"],
];

export const source = "report";
export const restMs = 5000;

export const title = () => "Report";

export function render({ report, details, summary, now }, query) {
  const chip = (each) =>
    h("button.chip", { "aria-pressed": String(each === (query.since ?? "12h")), onclick: () => refine({ since: each }) }, each);
  const groups = (heading, name, rest) => {
    const all = report[name];
    const rows = all.slice(0, MOST_GROUPS).map((group, index) => groupRow(group, name !== "recovered" && details[name][index], now));
    const more = all.length > MOST_GROUPS && h("p.quiet", `and ${counted(all.length - MOST_GROUPS, "more group")}`);
    return (all.length > 0 || rest) && section(heading, rest, all.length > 0 && h("ul.panel.handled", rows), more);
  };
  const alarms = report.alarms.length > 0 && h("div.panel.concerns", report.alarms.map((each) => alarmCard(each, now)));
  return [
    h(
      "div.headline",
      h("div", h("h1", capital(summary)), h("p.quiet", `Since ${stamp(report.since)}`)),
      h("div.chips", { role: "group", "aria-label": "Since" }, SPANS.map(chip)),
    ),
    groups("Needs a person", "needs_person", alarms),
    groups("Failed", "failed", report.dismissed > 0 && h("p.quiet", `Besides ${number(report.dismissed)} dismissed.`)),
    groups("Recovered", "recovered"),
    report.tasks.length > 0 && section("By task", table(COLUMNS, report.tasks, (each) => each.task)),
    report.notes.map((note) => h("p.quiet", note)),
  ];
}
