// Why a task id has no result yet, also one that no worker has received.

import { h } from "../dom.js";
import { shortId } from "../format.js";
import { withCode } from "../parts.js";
import { link } from "../route.js";

export const source = "pending";

export const restMs = 10_000;

export const title = ({ pending }) => `Pending ${shortId(pending.dispatch_id)}`;

export const whyPending = (id) => h("a", { href: link("pending", { id }) }, "Why is it pending?");

export function render({ pending, facts, on_record: onRecord }) {
  const id = pending.dispatch_id;
  const toDispatch = onRecord && [" · ", h("a", { href: link("dispatch", { id }) }, "Open its dispatch")];
  return [
    h("div.headline", h("div", h("h1", "Why is it pending?"), h("p.quiet", h("code", id), toDispatch))),
    h(
      "div.panel.facts",
      h("p", h("strong", withCode(pending.summary))),
      facts.length > 0 && h("dl", facts.map(([name, value]) => [h("dt", name), h("dd", withCode(value))])),
    ),
  ];
}
