// Asks for the token.

import { token } from "../api.js";
import { h } from "../dom.js";
import { refresh } from "../route.js";

export function signIn() {
  const refused = token.get() !== null;
  token.forget();
  const onsubmit = (event) => {
    event.preventDefault();
    token.set(event.target.elements.token.value.trim());
    refresh();
  };
  const field = { id: "token", type: "password", autocomplete: "current-password", pattern: " *[!-~]+ *" };
  return h(
    "form.panel.sign-in",
    { onsubmit },
    h("h1", "Sign in"),
    h("label", { for: "token" }, "The dashboard's token"),
    h("input", { ...field, required: true, autofocus: true }),
    refused && h("p.bad.toned", { role: "alert" }, "That token was refused."),
    h("button.primary", "Sign in"),
  );
}
