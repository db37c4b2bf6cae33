// Attempts as bars on one axis of time, with a mark for each verdict and compaction.

import { h } from "../dom.js";
import { clock, duration, seconds, words } from "../format.js";
import { badge, toneOf } from "../parts.js";

const TICKS = [0, 0.25, 0.5, 0.75, 1];
const THINNEST = 0.4;

export function attempts(dispatch, endings, now) {
  const times = dispatch.attempts.flatMap((each) => [each.queued_at, each.started_at, each.ended_at]).filter(Boolean);
  const end = seconds(dispatch.ended_at ?? now);
  const start = Math.min(end - 1, ...times.map(seconds));
  const place = (time) => Math.min(100, Math.max(0, (100 * (seconds(time) - start)) / (end - start)));

  const bar = (classes, from, to, label) => {
    const width = Math.max(THINNEST, place(to) - place(from));
    const x = Math.min(place(from), 100 - width);
    return h(`rect.${classes}`, { x: `${x}%`, width: `${width}%`, y: 6, height: 14, rx: 3 }, h("title", label));
  };
  const mark = (classes, at, label) => h(`circle.${classes}`, { cx: `${place(at)}%`, cy: 13, r: 6 }, h("title", label));

  const row = ({ attempt, queued_at, started_at, ended_at, legs, restarted_at, duration_seconds }, index) => {
    const state = endings[index];
    const own = (each) => each.attempt === attempt;
    const until = ended_at ?? now;
    const ran = started_at && duration(ended_at ? duration_seconds : dispatch.elapsed_seconds);
    const last = legs.length ? restarted_at : started_at;
    const waitAfter = (leg, number) => bar("queue", leg.ended_at, legs[number + 1]?.started_at ?? last ?? until, "waited");
    const compacted = dispatch.recoveries.filter((each) => own(each) && each.done && each.action === "compact_and_resume");
    const chart = h(
      "svg",
      { role: "img", "aria-label": ran ? `ran for ${ran}` : "not started" },
      TICKS.map((share) => h("line.grid", { x1: `${100 * share}%`, x2: `${100 * share}%`, y1: 0, y2: "100%" })),
      queued_at && bar("queue", queued_at, started_at ?? until, "queued"),
      legs.map(waitAfter),
      legs.map((leg) => bar("ran.warn", leg.started_at, leg.ended_at, leg.cause ?? "went back to its queue")),
      last && bar(`ran.${toneOf(state)}`, last, until, `ran for ${ran}`),
      dispatch.verdicts.filter(own).map((each) => mark("verdict", each.at, `${words(each.reason)}: ${each.summary}`)),
      compacted.map((each) => mark("compaction", each.at, each.detail)),
    );
    return h("div.attempt", h("strong", `#${attempt}`), chart, h("p", badge(state), h("span.quiet", ran)));
  };

  const tick = (share) => h("span", clock(new Date(1000 * (start + share * (end - start))).toISOString()));
  return h(
    "div.panel.attempts",
    dispatch.attempts.map(row),
    h("div.attempt", h("span"), h("div.axis", TICKS.map(tick))),
    h("p.legend", ["queue", "verdict", "compaction"].map((name) => h(`span.${name}`, name === "queue" ? "wait" : name))),
  );
}
