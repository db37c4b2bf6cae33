// What stands around every page: the top bar, and warnings that the page cannot be trusted.

import { button } from "./actions.js";
import { token } from "./api.js";
import { h } from "./dom.js";
import { capital, clock, stamp } from "./format.js";
import { outside, withCode } from "./parts.js";
import { link, refresh } from "./route.js";

const TABS = [["", "Fleet"], ["report", "Report"], ["nodes", "Nodes"], ["health", "Health"]];

export function topBar(frame, name, trouble) {
  const here = TABS.some(([tab]) => tab === name) ? name : "";
  const tabs = TABS.map(([tab, label]) => h("a", { href: link(tab), "aria-current": tab === here && "page" }, label));
  return [
    h("a.brand", { href: "#/" }, h("img", { src: "static/icon.svg", alt: "" }), "Roundsman"),
    frame && frame.namespace !== "roundsman" && h("span.badge", { key: "namespace" }, frame.namespace),
    frame && h("nav", { "aria-label": "Pages" }, tabs, frame.flower && outside(frame.flower, "Flower")),
    frame && pulse(frame, trouble),
    frame && h("div.controls", !frame.paused && button("pause_supervision"), token.get() && signOut()),
  ];
}

export function banners(frame, trouble) {
  if (trouble) {
    const since = frame && ` This is the fleet as it was at ${stamp(frame.now)}.`;
    return h("p.banner.bad", h("span", h("strong", "Not live. "), withCode(capital(trouble)), ".", since));
  }
  const noNode = frame?.no_node && h("p.banner.warn", { key: "no-node" }, h("span", frame.no_node));
  if (!frame?.warning) return noNode || null;
  const action = frame.paused && button("resume_supervision");
  return [h(`p.banner.${frame.paused ? "warn" : "bad"}`, h("span", withCode(frame.warning)), action), noNode];
}

function pulse(frame, trouble) {
  const [tone, label] = trouble
    ? ["bad", "Not live"]
    : frame.paused
      ? ["warn", "Paused"]
      : frame.warning
        ? ["bad", "Not supervising"]
        : ["good", "Supervising"];
  return h(`span.pulse.${tone}`, label, h("time", `${clock(frame.now)} UTC`));
}

function signOut() {
  const onclick = () => {
    token.forget();
    refresh();
  };
  return h("button", { key: "sign-out", onclick }, "Sign out");
}
