// Asks for the token.

import { token } from "../api.js";
import { h } from "../dom.js";
import { refresh } from "../route.js";

let refusals = 0;

export function signIn() {
  refusals += token.get() !== null;
  token.forget();
  const onsubmit = (event) => {
    event.preventDefault();
    token.set(event.target.elements.token.value.trim());
    refresh();
  };
  const field = { id: "token", type: "password", autocomplete: "current-password", pattern: " *[!-~]+ *" };
  return h(
    "form.panel.sign-in",
    { onsubmit, key: `refused ${refusals}` },
    h("h1", "Sign in"),
    h("label", { for: "token" }, "The dashboard's token"),
    h("input", { ...field, required: true, autofocus: true }),
    refusals > 0 && h("p.bad.toned", { role: "alert" }, refusals > 1 ? `That token was refused too (try ${refusals}).` : "That token was refused."),
    h("button.primary", "Sign in"),
  );
}
