// The buttons: what each asks before it acts, and how its answer is told.

import { post } from "./api.js";
import { confirmed, toast } from "./dialog.js";
import { h } from "./dom.js";
import { capital, shortId, words } from "./format.js";
import { refresh } from "./route.js";

const ACTIONS = {
  probe: { label: "Probe" },
  check: { label: "Check" },
  check_all: { label: "Check all now" },
  resume: { label: "Resume" },
  acknowledge: { label: "Acknowledge" },
  dismiss: { label: "Dismiss", asks: "It leaves the top of the page and keeps its record. It comes back if it fails again." },
  resume_supervision: { label: "Resume supervision" },
  suspend: { label: "Suspend", asks: "It is held at its next report, if it makes one, and keeps its slot until someone resumes it." },
  compact_and_resume: { label: "Compact", asks: "The agent is interrupted, its context is compacted, and it goes on." },
  requeue: {
    label: "Requeue",
    asks: "This attempt is stopped if it still runs, and the work is sent again, even if its budget is spent. Its side effects may happen twice.",
    grave: true,
  },
  fail: { label: "Fail", asks: "It is stopped for good, and its waiters receive DispatchFailed.", grave: true },
  stop: { label: "Stop", asks: "It is ended gracefully and not run again. Its waiters are told.", grave: true },
  cancel: { label: "Cancel", asks: "It is interrupted at once and not run again. Its waiters are told.", grave: true },
  unwatch: { label: "Unwatch", asks: "It goes on running, with nobody watching it.", grave: true },
  pause_supervision: {
    label: "Pause supervision",
    asks: "Tasks go on running, but nothing stuck or lost is recovered, fleet-wide, until someone resumes supervision.",
  },
};

const underWay = new Set();

/** The button is bound to the dispatch as it is on the screen, and is refused if that has changed meanwhile. */
export function button(name, target = {}, { primary = false } = {}) {
  const { label, grave } = ACTIONS[name];
  const { dispatch_id, attempt, seen, code, subject } = target;
  const key = `${name} ${dispatch_id} ${code} ${subject}`;
  const onclick = async () => {
    if (underWay.has(key) || (ACTIONS[name].asks && !(await agreed(name, target)))) return;
    underWay.add(key);
    const told = toast(dispatch_id ? `${label} ${shortId(dispatch_id)}` : label);
    const sent = post(`actions/${name}`, { dispatch_id, attempt, seen, code, subject });
    told.end(...(await sent.then((answer) => outcome(name, answer, target), (error) => ["bad", error.message])));
    underWay.delete(key);
    refresh();
  };
  return h(`button${primary ? ".primary" : grave ? ".grave" : ""}`, { key, onclick }, label);
}

export const explanation = (name) => ACTIONS[name].asks;

function agreed(name, { dispatch_id: id, attempt, task, warning }) {
  const { label, asks, grave } = ACTIONS[name];
  const content = [
    id && h("p.subject", task && h("strong", task), h("code", id)),
    h("p", asks),
    name === "requeue" && warning && h("p.warn.toned", `${capital(warning)}.`),
  ];
  return confirmed(id ? `${label} attempt ${attempt}?` : `${label}?`, content, { yes: id ? `${label} it` : label, grave });
}

function outcome(name, answer, { warning }) {
  if (answer.status) {
    const tone = ["progress", "running"].includes(answer.status) ? "good" : "warn";
    return [tone, `Its status is ${words([answer.status, answer.stall_reason].filter(Boolean).join(": "))}`];
  }
  if (answer.done === false) return ["warn", `Not done: ${answer.detail}`];
  const troubled = answer.verdicts?.length || (name === "requeue" && warning);
  return [troubled ? "warn" : "good", `Done: ${answer.detail}`];
}
