// One dispatch: its trouble, its attempts, all that was decided about it, its agents and its kin.

import { button } from "../actions.js";
import { h } from "../dom.js";
import { capital, clock, counted, duration, shortId, stamp } from "../format.js";
import { badge, dispatchLink, evidence, outside, section, sessionLink, toneOf, withCode } from "../parts.js";
import { attempts } from "./attempts.js";
import { concernBadge, concernSummary } from "./concerns.js";
import { whyPending } from "./pending.js";
import { agents } from "./session.js";

// These have parts of the page to themselves, with links.
const TOLD_ELSEWHERE = ["Task", "Parent", "Children", "Sessions"];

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
        h("h1", dispatch.task ?? "Dispatch", concern?.left ? concernBadge(concern) : badge(dispatch.state)),
        h("p.quiet", h("code", dispatch.dispatch_id), ` · attempt ${dispatch.attempt}`, flower(data.in_flower), why(dispatch)),
      ),
      h("div.buttons", data.triggers.map((name) => button(name, dispatch, { primary: name === primary }))),
    ),
    data.alarms.map((message) => h("p.banner.bad", h("span", h("strong", "Alarm. "), withCode(message)))),
    concern && concernSummary(concern, now),
    section("Attempts", attempts(dispatch, now)),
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

function lineage({ dispatch, ancestors, children }) {
  const session = !ancestors.length && dispatch.parent?.session_id;
  if (!ancestors.length && !dispatch.children.length && !session) return null;
  const unlisted = dispatch.children.length - children.length;
  const below = h(
    "ul",
    children.map((child) => h("li", { key: child.dispatch_id }, relative(child))),
    unlisted > 0 && h("li.quiet", `and ${counted(unlisted, "more child", "ren")}`),
  );
  const self = h("ul", h("li", h("p", h("strong", "This dispatch")), below));
  const above = session ? [h("p", sessionLink(session))] : ancestors.map(relative);
  return section("Lineage", h("div.panel.lineage", above.reduceRight((inner, row) => h("ul", h("li", row, inner)), self)));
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
