// Small pieces that several pages use.

import { h } from "./dom.js";
import { ago, capital, number, shortId, stamp, words } from "./format.js";
import { link, refine } from "./route.js";

const TONES = {
  bad: ["failed", "blocked", "pending", "stuck", "silent"],
  warn: ["awaiting_input", "suspended", "waiting", "held", "stale_offline", "awaiting_review", "frozen", "draining", "retried"],
  good: ["completed", "recovered", "up"],
  idle: ["queued", "stopped", "cancelled", "unknown", "done", "gone", "declined", "dropped", "superseded"],
};

export const toneOf = (name) => Object.keys(TONES).find((tone) => TONES[tone].includes(name)) ?? "busy";
export const badge = (name, label = words(name)) => h(`span.badge.${toneOf(name)}`, label);
export const laneName = (lane) => ({ stale_offline: "Stale", done: "Ended" })[lane] ?? capital(words(lane));
export const since = (time, now) => h("time", { datetime: time, title: stamp(time) }, ago(time, now));
export const evidence = (text) => text && h("pre.evidence", text.replaceAll("\r\n", "\n").replace(/^\n+/, "").trimEnd());
export const outside = (href, label) => h("a.outside", { href, target: "_blank", rel: "noreferrer" }, label);
export const section = (title, ...content) => h("section", { key: title }, h("h2", title), content);

/** For the server's own messages, which put commands in backticks. */
export const withCode = (text) => text.split("`").map((part, index) => (index % 2 ? h("code", part) : part));

export function dispatchLink(id, task) {
  return h("a.subject", { href: link("dispatch", { id }), title: id }, task && h("strong", task), h("code", shortId(id)));
}

export function sessionLink(id) {
  return h("a.subject", { href: link("session", { id }), title: id }, h("strong", "session"), h("code", shortId(id)));
}

export function pager({ page, pages }, back, on) {
  if (pages < 2) return null;
  const turn = (label, to) => h("button", { disabled: to < 1 || to > pages, onclick: () => refine({ page: to }) }, label);
  return h("div.pager", turn(back, page - 1), `Page ${number(page)} of ${number(pages)}`, turn(on, page + 1));
}

/** Each column is `[heading, cell(row), classes]`. On a phone, `.wide` ones are left out. */
export function table(columns, rows, keyOf) {
  return h("div.panel.scrolls", h("table", tableHead(columns), h("tbody", tableRows(columns, rows, keyOf))));
}

export function tableHead(columns) {
  return h("thead", h("tr", columns.map(([heading, , classes = ""]) => h(`th${classes}`, { scope: "col" }, heading))));
}

export function tableRows(columns, rows, keyOf) {
  const cells = (row) => columns.map(([, cell, classes = ""]) => h(`td${classes}`, cell(row) ?? "–"));
  return rows.map((row) => h("tr", { key: keyOf(row) }, cells(row)));
}
