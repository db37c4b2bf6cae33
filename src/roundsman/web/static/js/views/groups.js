// Dispatches of one task that failed, wait or were recovered for one reason.

import { h } from "../dom.js";
import { number, words } from "../format.js";
import { allButton } from "../many.js";
import { badge, dispatchLink, since } from "../parts.js";
import { link } from "../route.js";

export function groupRow({ task, state, reason, count, latest_at: at, dispatch_ids: ids, name }, detail, now) {
  const filters = { task, state, reason };
  const all = state === "failed" && count > 1 && h("a.all", { href: link("", filters) }, `See all ${number(count)}`);
  const actions = { failed: ["requeue", "dismiss"] }[state] ?? [];
  const label = (action) => `${action === "requeue" ? "Requeue" : "Dismiss"} ${count > 1 ? "all" : "it"}`;
  return h(
    "li",
    { key: `${task} ${state} ${reason}` },
    h("span", h("strong", `${number(count)} × `), dispatchLink(ids[0], name ?? task), " ", all),
    h("span", reason && [badge(state, words(reason)), " "], detail !== reason && detail),
    h("span", since(at, now)),
    h("span.buttons", actions.map((action) => allButton(action, filters, label(action)))),
  );
}
