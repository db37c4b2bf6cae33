// The fleet by lane, with its search and filters.

import { h } from "../dom.js";
import { capital, counted, duration, number, stamp, words } from "../format.js";
import { allButton, manyButton, ticked } from "../many.js";
import { badge, dispatchLink, laneName, pager, sessionLink, tableHead, tableRows, toneOf } from "../parts.js";
import { refine, refresh } from "../route.js";
import { whyPending } from "./pending.js";

const TYPING_MS = 120;
export const NO_FILTERS = { q: "", lane: "", task: "", state: "", concern: "", node: "", reason: "" };
const ON_MANY = ["requeue", "cancel", "dismiss"];
const CONCERNS = [
  ["person", "needs a person"],
  ["pending", "answer pending"],
  ["waiting", "waits for you"],
  ["stuck", "stuck"],
  ["held", "held"],
  ["failed", "failed for good"],
  ["handled", "handled for you"],
];
const COLUMNS = [
  ["", (row) => (row.chosen ? tick(row) : ""), ".tick"],
  ["Dispatch", (row) => (row.subject === "session" ? sessionLink(row.id) : dispatchLink(row.id, row.name ?? row.task)), ".name"],
  ["State", (row) => row.state && badge(row.state, words(row.label)), ".state"],
  ["Since (UTC)", (row) => h("time", { datetime: row.since, title: stamp(row.since) }, row.since.slice(5, 16).replace("T", " ")), ".when.wide"],
  ["Attempt", (row) => row.attempt, ".figure.wide"],
  ["Ran", (row) => duration(row.elapsed_seconds), ".figure.wide"],
  ["Quiet", (row) => duration(row.quiet_seconds), ".figure"],
  ["Node", (row) => row.node, ".node.wide"],
  ["Latest", latest, ".wide"],
];

let typing;

export const isFiltered = (query) => Object.keys(NO_FILTERS).some((name) => query[name]);

export function fleet(data, query) {
  const filtered = isFiltered(query);
  return h(
    "section",
    { key: "fleet", id: "fleet", tabindex: -1 },
    h("div.heading", h("h2", "Fleet"), filters(data, query, filtered)),
    laneChips(data.fleet.counts, query),
    onMany(query, filtered && data.fleet.lanes.length > 0),
    data.fleet.lanes.length ? lanes(data.fleet) : nothing(filtered, query.q?.trim()),
    pager(data.fleet, "Newer", "Older"),
    data.unlisted > 0 &&
      h("p.quiet", `${counted(data.unlisted, "older dispatch", "es")} not listed; `, h("code", "roundsman show ID")),
  );
}

function filters(data, query, filtered) {
  const oninput = ({ target }) => {
    clearTimeout(typing);
    typing = setTimeout(() => target.isConnected && refine({ q: target.value }), TYPING_MS);
  };
  const placeholder = "Search id, task, node, issue…";
  const states = Object.keys(data.states).map((state) => [state, words(state)]);
  const tasks = [...new Set([...data.fleet.tasks, query.task])].filter(Boolean).map((task) => [task, task]);
  return h(
    "div.filters",
    { role: "search" },
    filtered && h("button", { onclick: () => refine(NO_FILTERS) }, "Clear filters"),
    h("input", { id: "search", type: "search", "aria-label": "Search", placeholder, value: query.q ?? "", oninput }),
    choice("task", "Any task", tasks, query),
    choice("state", "Any state", states, query),
    choice("concern", "Any concern", CONCERNS, query),
  );
}

function choice(name, any, options, query) {
  return h(
    "select",
    { key: name, "aria-label": `Filter by ${name}`, onchange: ({ target }) => refine({ [name]: target.value }) },
    [["", any], ...options].map(([value, text]) => h("option", { key: value, value, selected: value === query[name] }, text)),
  );
}

function tick({ id, chosen }) {
  const onchange = ({ target }) => {
    if (target.checked) ticked.set(id, chosen);
    else ticked.delete(id);
    refresh();
  };
  return h("input", { type: "checkbox", "aria-label": `Choose ${id}`, checked: ticked.has(id), onchange });
}

function onMany(query, filtered) {
  const untick = () => {
    ticked.clear();
    refresh();
  };
  const forTicked = (name) => manyButton(name, `${capital(name)} chosen`, async () => [...ticked.values()]);
  if (ticked.size) {
    return h("div.buttons.many", { key: "ticked" }, h("strong", `${number(ticked.size)} chosen`), ON_MANY.map(forTicked), h("button", { onclick: untick }, "Choose none"));
  }
  return filtered && h("div.buttons.many", { key: "filtered" }, ON_MANY.map((name) => allButton(name, query, `${capital(name)} all listed`)));
}

/** Every filter that is on has a chip or a field, even when it finds nothing. */
function laneChips(counts, query) {
  const chosen = query.lane;
  const filterChip = (name) =>
    query[name] && h("button.chip", { key: name, "aria-pressed": "true", onclick: () => refine({ [name]: "" }) }, `${capital(name)} ${query[name]} ×`);
  const chip = ([lane, count]) =>
    h(
      `button.chip.${toneOf(lane)}`,
      { key: lane, "aria-pressed": String(lane === chosen), onclick: () => refine({ lane: lane === chosen ? "" : lane }) },
      `${laneName(lane)} `,
      h("strong", number(count)),
    );
  return h("div.chips", { key: "chips", role: "group", "aria-label": "Lanes" }, Object.entries({ ...(chosen && { [chosen]: 0 }), ...counts }).map(chip), ["node", "reason"].map(filterChip));
}

function lanes({ lanes: listed, counts, pages }) {
  const body = ({ lane, rows }) => {
    const all = pages === 1 && counts[lane] > rows.length;
    const heading = h(
      `th.${toneOf(lane)}`,
      { colspan: COLUMNS.length, scope: "rowgroup" },
      `${laneName(lane)} `,
      h("span.quiet", number(counts[lane])),
      all && h("button.more", { onclick: () => refine({ lane }) }, "Show all"),
    );
    const keyOf = (row) => `${row.subject} ${row.id}`;
    return h("tbody", { key: lane }, h("tr.lane", heading), tableRows(COLUMNS, rows, keyOf));
  };
  return h("div.panel", { key: "lanes" }, h("table.lanes", tableHead(COLUMNS), listed.map(body)));
}

function latest(row) {
  return [
    row.concern?.reason && badge(row.concern.kind, words(row.concern.reason)),
    row.issue_ref && h("span.badge", row.issue_ref),
    row.subagents > 0 && h("span.badge", counted(row.subagents, "subagent")),
    h("span.quiet", { title: row.latest }, row.latest),
  ];
}

function nothing(filtered, sought) {
  if (sought && !/\s/.test(sought)) {
    return h("p.empty", "Nothing matches. If that is a task id, no worker has received it. ", whyPending(sought));
  }
  return h("p.empty", filtered ? "Nothing matches." : "No dispatches. A task shows here once a worker has received it.");
}
