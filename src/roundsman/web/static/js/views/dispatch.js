// One dispatch: its trouble, its attempts, all that was decided about it, its agents and its kin.

import { button } from "../actions.js";
import { h } from "../dom.js";
import { capital, clock, counted, duration, shortId, stamp, words } from "../format.js";
import { badge, dispatchLink, evidence, outside, pager, section, sessionLink, toneOf, withCode } from "../parts.js";
import { attempts } from "./attempts.js";
import { concernBadge, concernSummary } from "./concerns.js";
import { whyPending } from "./pending.js";
import { agents } from "./session.js";

// These have parts of the page to themselves, with links.
const TOLD_ELSEWHERE = ["Task", "Parent", "Children", "Sessions", "Chord's members", "Chord's body", "Name"];

export const source = "dispatch";

export const title = ({ dispatch }) => `${dispatch.task ?? "Dispatch"} ${shortId(dispatch.dispatch_id)}`;

export function render(data) {
  const { dispatch, concern, now } = data;
  const primary = concern?.offers[0];
  return [
    h(
      "div.headline",
      h(
        "div",
        h("h1", dispatch.name ?? dispatch.task ?? "Dispatch", concern?.left ? concernBadge(concern) : badge(dispatch.state, words(data.label))),
        h("p.quiet", h("code", dispatch.dispatch_id), ` · attempt ${dispatch.attempt}`, flower(data.in_flower), why(dispatch)),
      ),
      h("div.buttons", data.triggers.map((name) => button(name, { ...dispatch, warning: data.caution }, { primary: name === primary }))),
    ),
    data.alarms.map((message) => h("p.banner.bad", h("span", h("strong", "Alarm. "), withCode(message)))),
    concern && concernSummary(concern, now),
    section("Attempts", attempts(dispatch, data.endings, now)),
    h(
      "div.columns",
      section("Timeline (UTC)", h("ol.panel.timeline", data.timeline.map((each) => moment(each, now)))),
      h("div", section("Facts", facts(data)), lineage(data)),
    ),
    data.sessions.map((session) =>
      h(
        "section",
        { key: session.session_id },
        h("div.heading", h("h2", "Agents"), sessionLink(session.session_id)),
        agents(session, now),
      ),
    ),
  ];
}

const why = ({ state, runtime, dispatch_id: id }) => state === "queued" && runtime === "celery" && [" · ", whyPending(id)];

const flower = (href) => href && [" · ", outside(href, "Open in Flower")];

function moment({ at, attempt, kind, heading, text, budget, figures, evidence: shown, decision }, now) {
  const day = at.slice(0, 10) !== now.slice(0, 10) && `${at.slice(5, 10)} `;
  return h(
    `li.${kind === "verdict" ? "warn" : toneOf(kind)}`,
    h("time", { datetime: at, title: stamp(at) }, day, clock(at)),
    h("span.number", { title: `attempt ${attempt}` }, `#${attempt}`),
    h(
      "div",
      h("p", h("strong", capital(heading)), ` ${text} `, h("span.quiet", budget)),
      figures && h("p.quiet", capital(figures)),
      evidence(shown),
      decision && h("p", `${capital(decision)}.`),
    ),
  );
}

function facts({ facts: all, dispatch }) {
  const listed = all.filter(([name]) => !TOLD_ELSEWHERE.includes(name));
  return h(
    "div.panel.facts",
    h("dl", listed.map(([name, value]) => [h("dt", name), h("dd", value)])),
    !dispatch.ended_at && evidence(dispatch.probe?.evidence),
  );
}

function lineage({ dispatch, ancestors, earlier_ancestor: earlier, children, members, member_count: memberCount, relatives }) {
  const session = !ancestors.length && dispatch.parent?.session_id;
  if (!ancestors.length && !dispatch.children.length && !session && !memberCount && !dispatch.chord_body) return null;
  const list = (rows) => h("ul", rows.map((row) => h("li", { key: row.dispatch_id }, relative(row))));
  const self = h("ul", h("li", h("p", h("strong", "This dispatch")), list(children)));
  const above = session ? [h("p", sessionLink(session))] : ancestors.map(relative);
  return section(
    "Lineage",
    h(
      "div.panel.lineage",
      earlier && h("p.quiet", "Earlier steps, up to ", dispatchLink(earlier.dispatch_id, earlier.task)),
      above.reduceRight((inner, row) => h("ul", h("li", row, inner)), self),
      dispatch.chord_body && h("p.quiet", "In the chord whose body is ", dispatchLink(dispatch.chord_body)),
      memberCount > 0 && [h("p", h("strong", `The body of a chord of ${counted(memberCount, "task")}`)), list(members)],
      pager(relatives, "Previous", "Next"),
    ),
  );
}

function relative({ dispatch_id, task, state, join }) {
  const waited = join && `waited ${duration(join.wait_seconds)}, collected after ${duration(join.collection_lag_seconds)}`;
  return h(
    "p",
    dispatchLink(dispatch_id, task),
    state ? badge(state) : h("span.quiet", "not on record"),
    waited && h("span.quiet", waited),
  );
}
