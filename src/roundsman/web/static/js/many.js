// One action on many dispatches: it shows them first, and then acts on just those, a few at a time.

import { explanation } from "./actions.js";
import { get, post } from "./api.js";
import { confirmed, toast } from "./dialog.js";
import { h } from "./dom.js";
import { capital, counted, number, shortId, words } from "./format.js";
import { refresh } from "./route.js";

const AT_ONCE = 40;
const MOST_KINDS = 12;
const DONE = { requeue: "Requeued", cancel: "Cancelled", dismiss: "Dismissed" };

/** The rows that are ticked, by id, each as it was shown. */
export const ticked = new Map();

const tally = (items, keyOf) => [...Map.groupBy(items, keyOf)].sort(([, one], [, other]) => other.length - one.length);

export function manyButton(name, label, choose) {
  const onclick = async () => {
    const chosen = await choose().catch((error) => toast(label).end("bad", error.message));
    if (chosen) await act(name, chosen);
  };
  return h(`button${name === "dismiss" ? "" : ".grave"}`, { key: `many ${name}`, onclick }, label);
}

/** For all that the list would show with these filters. */
export const allButton = (name, filters, label = `${capital(name)} all`) =>
  manyButton(name, label, async () => (await get("selection", withValues(filters))).dispatches);

const withValues = (filters) => Object.fromEntries(Object.entries(filters).filter(([, value]) => value));

async function act(name, chosen) {
  const able = chosen.filter((each) => each.actions.includes(name));
  const all = counted(able.length, "dispatch", "es");
  const yes = able.length > 0 && `${capital(name)} ${number(able.length)}`;
  if (!(await confirmed(`${capital(name)} ${all}?`, preview(name, able, chosen), { yes, grave: name !== "dismiss" }))) return;
  ticked.clear();
  let stopped = false;
  const told = toast(`${capital(name)} ${all}`, () => (stopped = true));
  const declined = [];
  let acted = 0;
  const soFar = () => `${DONE[name]} ${number(acted)} of ${number(able.length)}.`;
  try {
    for (let start = 0; start < able.length && !stopped; start += AT_ONCE) {
      const dispatches = able.slice(start, start + AT_ONCE).map(({ dispatch_id, seen }) => ({ dispatch_id, seen }));
      const answer = await post(`actions/${name}_many`, { dispatches });
      acted += answer.acted.length;
      declined.push(...answer.declined);
      told.say(soFar(), "Closing this stops it.");
    }
    told.end(declined.length ? "warn" : "good", soFar(), ...reasons(declined));
  } catch (error) {
    told.end("bad", soFar(), ...reasons(declined), `Then it stopped: ${error.message}. It is safe to do it again.`);
  }
  refresh();
}

function preview(name, able, chosen) {
  const kinds = tally(able, ({ task, state, reason }) => [task, words(state), reason].filter(Boolean).join(", "));
  const warnings = name === "requeue" ? tally(able.filter((each) => each.warning), (each) => each.warning) : [];
  const others = chosen.length - able.length;
  return [
    h("ul.kinds", kinds.slice(0, MOST_KINDS).map(([kind, some]) => h("li", h("strong", number(some.length)), ` ${kind}`))),
    kinds.length > MOST_KINDS && h("p.quiet", `and ${counted(kinds.length - MOST_KINDS, "more kind")}`),
    able.length > 0 && h("p", `For each: ${explanation(name)}`),
    warnings.map(([warning, some]) => h("p.warn.toned", `For ${number(some.length)} of them: ${warning}.`)),
    others > 0 && h("p.quiet", `It does not apply to ${counted(others, "other")}.`),
  ];
}

function reasons(declined) {
  const some = (each) => each.slice(0, 3).map(({ dispatch_id }) => shortId(dispatch_id)).join(", ");
  return tally(declined, (each) => each.detail).map(([why, each]) => `Not ${number(each.length)}, since ${why}: ${some(each)}`);
}
