// Asking before an action, and telling what came of it.

import { h, patch } from "./dom.js";
import { withCode } from "./parts.js";

const TOAST_MS = 8000;

/** Whether the person agreed. With no `yes`, there is nothing to agree to. Leaving the page is a no. */
export function confirmed(question, content, { yes, grave }) {
  const dialog = h(
    "dialog",
    { "aria-labelledby": "question" },
    h("h2", { id: "question" }, question),
    content,
    h(
      "div.buttons",
      h("button", { autofocus: true, onclick: () => dialog.close() }, "Leave it"),
      yes && h(`button.primary${grave ? ".grave" : ""}`, { onclick: () => dialog.close("yes") }, yes),
    ),
  );
  const closed = new AbortController();
  addEventListener("popstate", () => dialog.close(), { signal: closed.signal });
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      closed.abort();
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}

/** Its lines stay as the server worded them, since one may begin with the name of a task. */
export function toast(heading, onclose = () => {}) {
  const text = h("div", h("p", "Waiting for the supervisor…"));
  const close = () => {
    element.remove();
    onclose();
  };
  const element = h("div.toast", h("div", h("strong", heading), text), h("button", { "aria-label": "Close", onclick: close }, "×"));
  document.getElementById("toasts").append(element);
  const say = (...lines) => patch(text, lines.map((line) => h("p", withCode(line))));
  const end = (tone, ...lines) => {
    say(...lines);
    element.classList.add(tone);
    // What did not go as asked stays until it is closed.
    if (tone === "good") setTimeout(() => element.remove(), TOAST_MS);
  };
  return { say, end };
}
