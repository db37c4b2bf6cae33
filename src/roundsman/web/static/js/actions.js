// The buttons: what each asks before it acts, and how its answer is told.

import { post } from "./api.js";
import { h } from "./dom.js";
import { capital, shortId, words } from "./format.js";
import { refresh } from "./route.js";

const TOAST_MS = 8000;

const ACTIONS = {
  probe: { label: "Probe" },
  check: { label: "Check" },
  check_all: { label: "Check all now" },
  resume: { label: "Resume" },
  resume_supervision: { label: "Resume supervision" },
  suspend: { label: "Suspend", asks: "It is held at its next report, and keeps its slot, until someone resumes it." },
  compact_and_resume: { label: "Compact", asks: "The agent is interrupted, its context is compacted, and it goes on." },
  requeue: {
    label: "Requeue",
    asks: "This attempt is stopped if it still runs, and the work is sent again. Its side effects may happen twice.",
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

/** The button is bound to the attempt on the screen, so a later one that begins meanwhile is never touched. */
export function button(name, { dispatch_id, attempt, task } = {}, { primary = false } = {}) {
  const { label, asks, grave } = ACTIONS[name];
  const key = `${name} ${dispatch_id}`;
  const onclick = async () => {
    if (underWay.has(key) || (asks && !(await confirmed(ACTIONS[name], dispatch_id, attempt, task)))) return;
    underWay.add(key);
    await send(name, { dispatch_id, attempt });
    underWay.delete(key);
    refresh();
  };
  return h(`button${primary ? ".primary" : grave ? ".grave" : ""}`, { key, onclick }, label);
}

function confirmed({ label, asks, grave }, id, attempt, task) {
  const dialog = h(
    "dialog",
    { "aria-labelledby": "question" },
    h("h2", { id: "question" }, id ? `${label} attempt ${attempt}?` : `${label}?`),
    id && h("p.subject", task && h("strong", task), h("code", id)),
    h("p", asks),
    h(
      "div.buttons",
      h("button", { autofocus: true, onclick: () => dialog.close() }, "Leave it"),
      h(`button.primary${grave ? ".grave" : ""}`, { onclick: () => dialog.close("yes") }, id ? `${label} it` : label),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}

async function send(name, target) {
  const text = h("p", "Waiting for the supervisor…");
  const heading = h("strong", ACTIONS[name].label, target.dispatch_id && ` ${shortId(target.dispatch_id)}`);
  const close = h("button", { "aria-label": "Dismiss", onclick: () => toast.remove() }, "×");
  const toast = h("div.toast", h("div", heading, text), close);
  document.getElementById("toasts").append(toast);
  const [tone, said] = await post(`actions/${name}`, target).then(told, (error) => ["bad", error.message]);
  toast.classList.add(tone);
  text.replaceWith(h("p", capital(said)));
  // What did not go as asked stays until it is dismissed.
  if (tone === "good") setTimeout(() => toast.remove(), TOAST_MS);
}

function told(answer) {
  if (answer.status) {
    const tone = ["progress", "running"].includes(answer.status) ? "good" : "warn";
    return [tone, `its status is ${words([answer.status, answer.stall_reason].filter(Boolean).join(": "))}`];
  }
  if (answer.done === false) return ["warn", `not done: ${answer.detail}`];
  return ["good", answer.detail ?? "done"];
}
