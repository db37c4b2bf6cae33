// The front page: the state of things in one line, what needs a person, what is being handled, then the fleet.

import { button } from "../actions.js";
import { h } from "../dom.js";
import { counted, number } from "../format.js";
import { dispatchLink, since } from "../parts.js";
import { link, refine } from "../route.js";
import { alarmCard, concernBadge, concernCard } from "./concerns.js";
import { fleet } from "./fleet.js";

const LIVE = ["queued", "running", "progressed", "awaiting_input", "suspended"];

export const source = "board";

const needing = (data) => data.attention.for_a_person + data.attention.open_alarms;

export const title = (data) => (needing(data) ? `(${number(needing(data))}) Fleet` : "Fleet");

export const render = (data, query) => [headline(data), forAPerson(data), handled(data), fleet(data, query)];

function headline(data) {
  const count = needing(data);
  const [tone, text] = count
    ? ["bad", `${counted(count, "thing")} ${count === 1 ? "needs" : "need"} you`]
    : data.warning
      ? ["warn", "Nothing is being supervised"]
      : data.no_node
        ? ["warn", "No node is running"]
        : ["good", "Nothing needs you"];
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

/** A link that narrows the list of the fleet, and takes the reader down to it. */
function narrowing(label, filters) {
  const onclick = (event) => {
    event.preventDefault();
    refine({ q: "", lane: "", task: "", state: "", ...filters });
    document.getElementById("fleet").scrollIntoView();
    document.getElementById("fleet").focus({ preventScroll: true });
  };
  return h("a.more", { href: link("", filters), onclick }, label);
}

function forAPerson(data) {
  const { concerns, for_a_person: total } = data.attention;
  if (!needing(data)) return null;
  const told = concerns.reduce((sum, card) => sum + 1 + card.more, 0);
  const untold = data.attention.open_alarms - data.attention.alarms.length;
  const alike = ({ more, task, concern }) =>
    more > 0 && narrowing(`and ${number(more)} more like it`, { concern: concern.kind, task, q: concern.reason });
  return h(
    "section.panel.concerns",
    { key: "concerns", "aria-label": "Needs a person" },
    data.attention.alarms.map((alarm) => alarmCard(alarm, data.now)),
    untold > 0 && h("p.rest", `${counted(untold, "older alarm")}: `, h("code", "roundsman status --limit 1000")),
    concerns.map((card) => concernCard(card, data.now, alike(card))),
    total > told && h("p.rest", narrowing(`See all ${number(total)}`, { concern: "person" })),
  );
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
