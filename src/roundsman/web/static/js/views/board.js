// The front page: the state of things in one line, what needs a person, what is being handled, then the fleet.

import { button } from "../actions.js";
import { h } from "../dom.js";
import { counted, number } from "../format.js";
import { dispatchLink, since } from "../parts.js";
import { link, refine } from "../route.js";
import { alarmCard, concernBadge, concernCard } from "./concerns.js";
import { fleet, isFiltered, NO_FILTERS } from "./fleet.js";
import { groupRow } from "./groups.js";

const LIVE = ["queued", "running", "progressed", "awaiting_input", "suspended"];

export const source = "board";

const needing = (data) => data.attention.for_a_person + data.attention.open_alarms;

export const title = (data) => (needing(data) ? `(${number(needing(data))}) Fleet` : "Fleet");

/** With a filter on, what it finds comes first. The headline still tells of any trouble. */
export function render(data, query) {
  const trouble = [forAPerson(data), failures(data), handled(data)];
  return [headline(data), isFiltered(query) ? [fleet(data, query), trouble] : [trouble, fleet(data, query)]];
}

function verdictOf({ warning, no_node: noNode, attention }, count) {
  if (count) return ["bad", `${counted(count, "thing")} ${count === 1 ? "needs" : "need"} you`];
  if (warning) return ["warn", "Nothing is being supervised"];
  if (noNode) return ["warn", "No node is running"];
  if (attention.failures) return ["warn", `${counted(attention.failures, "task")} failed`];
  if (attention.acknowledged.length) return ["warn", "Nothing new needs you"];
  return ["good", "Nothing needs you"];
}

function headline(data) {
  const count = needing(data);
  const [tone, text] = verdictOf(data, count);
  const { recovering = 0, recovered = 0 } = data.attention.counts;
  const figures = [
    [LIVE.reduce((sum, state) => sum + data.states[state], 0), "live"],
    [recovering, "recovering"],
    [recovered, "recovered"],
    [data.states.completed, "completed"],
    [data.states.failed, "failed"],
  ];
  return h(
    "div.headline",
    h(`h1.${tone}`, text),
    h("p.figures", figures.map(([figure, label]) => h("span", h("strong", number(figure)), ` ${label}`))),
    button("check_all"),
  );
}

/** A link that narrows the list of the fleet, which then comes first. */
function narrowing(label, filters) {
  const onclick = (event) => {
    event.preventDefault();
    scrollTo(0, 0);
    refine({ ...NO_FILTERS, ...filters });
    document.getElementById("fleet").focus({ preventScroll: true });
  };
  return h("a.more", { href: link("", filters), onclick }, label);
}

function forAPerson(data) {
  const { concerns, for_a_person: total } = data.attention;
  if (!needing(data)) return null;
  const told = concerns.reduce((sum, card) => sum + 1 + card.more, 0);
  const untold = data.attention.open_alarms - data.attention.alarms.length;
  const alike = ({ more, task, concern, state }) =>
    more > 0 && narrowing(`and ${number(more)} more like it`, { concern: concern.kind, task, reason: state === "failed" && concern.reason });
  return h(
    "section.panel.concerns",
    { key: "concerns", "aria-label": "Needs a person" },
    data.attention.alarms.map((alarm) => alarmCard(alarm, data.now)),
    untold > 0 && h("p.rest", `${counted(untold, "older alarm")}: `, h("code", "roundsman status --limit 1000")),
    concerns.map((card) => concernCard(card, data.now, alike(card))),
    total > told && h("p.rest", narrowing(`See all ${number(total)}`, { concern: "person" })),
  );
}

function failures({ attention: { failures: total, failure_groups: groups, acknowledged }, now }) {
  const told = groups.reduce((sum, group) => sum + group.count, 0);
  return [
    total > 0 &&
      h(
        "section",
        { key: "failures" },
        h("div.heading", h("h2", "Failed by their own errors"), total > told && h("a.more", { href: link("report", { since: "24h" }) }, `See all ${number(total)}`)),
        h("ul.panel.handled", groups.map((group) => groupRow(group, group.detail?.replace(`${group.reason}: `, ""), now))),
      ),
    acknowledged.length > 0 && h("p.quiet", { key: "acknowledged" }, `Acknowledged, and still open: ${acknowledged.join(", ")}`),
  ];
}

function handled({ attention, now }) {
  const { recovering = 0, recovered = 0 } = attention.counts;
  if (!attention.handled.length) return null;
  const all = recovering + recovered;
  const line = ({ dispatch_id, task, concern }) =>
    h(
      "li",
      { key: dispatch_id },
      dispatchLink(dispatch_id, task),
      h("span", `${concern.why} `, since(concern.at, now)),
      h("span", concern.done),
      h("span", concernBadge(concern)),
    );
  return h(
    "section",
    { key: "handled" },
    h(
      "div.heading",
      h("h2", "Handled for you"),
      all > attention.handled.length && narrowing(`See all ${number(all)}`, { concern: "handled" }),
    ),
    h("ul.panel.handled", attention.handled.map(line)),
  );
}
