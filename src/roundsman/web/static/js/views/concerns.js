// One trouble on one row: what, why, what was done, and what is left.

import { button } from "../actions.js";
import { h } from "../dom.js";
import { words } from "../format.js";
import { allButton } from "../many.js";
import { badge, dispatchLink, evidence, since, toneOf, withCode } from "../parts.js";

const EXCERPT_LINES = 3;

export const concernBadge = (concern) => badge(concern.kind, concern.title);

const part = (name, ...content) => h("div", h("h3", name), content);

/** The first lines that say anything. A stack's frames lose their folders, which would push the rest out of sight. */
function excerpt(text) {
  const lines = (text ?? "").split(/\r?\n/).filter((line) => /[\p{L}\p{N}]/u.test(line));
  const shortened = lines.slice(0, EXCERPT_LINES).map((line) => line.replace(/^(\s*File ")[^"]*\//, "$1"));
  return evidence(shortened.join("\n"));
}

export function concernCard(card, now, more) {
  const { dispatch_id, task, name, attempt, node, concern, state } = card;
  const alike = { concern: concern.kind, task, state, reason: state === "failed" && concern.reason };
  const forAll = card.more > 0 && state === "failed" ? card.offers.map((each) => allButton(each, alike)) : [];
  const offers = forAll.length ? forAll : card.offers.map((each) => button(each, card));
  return h(
    `article.concern.${toneOf(concern.kind)}`,
    { key: `dispatch ${dispatch_id}` },
    h(
      "div.what",
      h("p", concernBadge(concern), since(concern.at, now)),
      dispatchLink(dispatch_id, name ?? task),
      h("p.quiet", `attempt ${attempt}`, node && ` on ${node}`),
      more,
    ),
    part("Why", h("p", concern.why), excerpt(concern.evidence)),
    part("What was done", h("p", concern.done)),
    part("Left for you", h("p.left", withCode(concern.left)), offers.length > 0 && h("div.buttons", offers)),
  );
}

/** For the dispatch's own page, which has the name and the buttons already. */
export function concernSummary(concern, now) {
  return h(
    `article.panel.concern.alone.${toneOf(concern.kind)}`,
    part(["Why · ", since(concern.at, now)], h("p", concern.why), concern.left && excerpt(concern.evidence)),
    part("What was done", h("p", concern.done)),
    part("Left for you", h("p.left", withCode(concern.left ?? "Nothing."))),
  );
}

export function alarmCard({ code, subject, message, at, dispatch_id }, now) {
  const said = message.replace(`${dispatch_id}: `, "");
  return h(
    "article.concern.alarm.bad",
    { key: `alarm ${code} ${subject}` },
    h(
      "div.what",
      h("p", h("span.badge.bad", "Alarm"), since(at, now)),
      dispatch_id ? dispatchLink(dispatch_id, words(code)) : h("p.subject", h("strong", words(code)), h("code", subject)),
    ),
    h("p", withCode(said)),
    h("div.buttons", button("acknowledge", { code, subject })),
  );
}
