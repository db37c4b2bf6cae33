// The health report: what is worth a look, the table, and plots of each task.

import { h } from "../dom.js";
import { capital, counted, words } from "../format.js";
import { section, table } from "../parts.js";
import { link, refine } from "../route.js";
import { durationPlot, runsPlot } from "./plots.js";

const MOST_PLOTTED = 24;

export const source = "health";
export const restMs = 5000;

export const title = () => "Health";

export function render({ report, columns, window: chosen, windows }) {
  const { tasks, notes } = report;
  const runs = tasks.reduce((sum, task) => sum + task.runs, 0);
  const chip = (each) =>
    h("button.chip", { "aria-pressed": String(each === chosen), onclick: () => refine({ window: each }) }, each);
  const summary = tasks.length ? `${counted(runs, "run")} of ${counted(tasks.length, "task")}` : "No runs";
  return [
    h(
      "div.headline",
      h("h1", `${summary} in ${chosen}`),
      h("div.chips", { role: "group", "aria-label": "Window" }, windows.map(chip)),
    ),
    tasks.length > 0 && [worthALook(tasks), section("Tasks", figures(tasks, columns), key(columns)), plots(report)],
    notes.length > 0 && section("Notes", h("ul.panel.flags", notes.map((note) => h("li", h("span", note))))),
  ];
}

function worthALook(tasks) {
  const flagged = tasks.flatMap(({ name, flags }) =>
    flags.map(({ code, message }) => h("li", h("strong", name), h("span.badge.warn", words(code)), h("span", message))),
  );
  return section("Worth a look", flagged.length ? h("ul.panel.flags", flagged) : h("p.empty", "Nothing."));
}

function figures(tasks, columns) {
  const name = (index) => h("a", { href: link("", { task: tasks[index].name }) }, tasks[index].name);
  const measured = columns.map(({ title: heading, cells }) => [capital(heading), (index) => cells[index], ".figure"]);
  return table([["Task", name], ...measured], [...tasks.keys()], (index) => tasks[index].name);
}

function key(columns) {
  const meanings = columns.map(({ title: heading, meaning }) => [h("dt", capital(heading)), h("dd", meaning)]);
  return h("details", h("summary", "What the columns mean"), h("dl", meanings));
}

function plots(report) {
  const ran = report.tasks.filter((task) => task.runs);
  const shown = ran.toSorted((one, other) => other.failed - one.failed || other.runs - one.runs);
  const card = (task) =>
    h("article.panel", { key: task.name }, h("h3", task.name), runsPlot(task, report), durationPlot(task, report));
  const legend = ["succeeded", "failed", "other", "median", "longest"].map((name) => h(`span.${name}`, name));
  return (
    ran.length > 0 &&
    h(
      "section",
      { key: "plots" },
      h("div.heading", h("h2", "Over time (UTC)"), h("p.legend", legend)),
      h("div.plots", shown.slice(0, MOST_PLOTTED).map(card)),
      ran.length > MOST_PLOTTED && h("p.quiet", `The ${MOST_PLOTTED} with the most failures and runs are plotted.`),
    )
  );
}
