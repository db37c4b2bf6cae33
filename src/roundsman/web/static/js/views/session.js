// One session, with its main agent and subagents.

import { h } from "../dom.js";
import { counted, duration, number, shortId, words } from "../format.js";
import { badge, dispatchLink, section, since, table } from "../parts.js";

export const source = "session";

export const title = ({ session }) => `Session ${shortId(session.session_id)}`;

export function render({ session, dispatches, children, now }) {
  const about = [session.branch, session.commit?.slice(0, 10), ...session.worktrees, session.outcome].filter(Boolean);
  const hosted = [
    ["Dispatch", (each) => dispatchLink(each.dispatch_id, each.task)],
    ["State", (each) => badge(each.state)],
    ["Attempt", (each) => each.attempt, ".figure"],
    ["Ran", (each) => duration(each.elapsed_seconds), ".figure"],
  ];
  const gates = [
    ["Gate", (gate) => gate.name],
    ["State", (gate) => gate.state],
    ["Commit", (gate) => gate.commit?.slice(0, 10)],
    ["Changed", (gate) => since(gate.at, now)],
  ];
  const gated = Object.values(session.gates);
  return [
    h(
      "div.headline",
      h(
        "div",
        h("h1", "Session", badge(session.lane)),
        h("p.quiet", h("code", session.session_id), about.map((each) => ` · ${each}`)),
      ),
    ),
    section("Agents", agents(session, now)),
    gated.length > 0 && section("Gates", table(gates, gated, (gate) => gate.name)),
    dispatches.length > 0 && section("Dispatches", table(hosted, dispatches, (each) => each.dispatch_id)),
    children.length > 0 && section("Children", table(hosted, children, (each) => each.dispatch_id)),
    session.children.length > children.length && h("p.quiet", `The first ${children.length} of ${number(session.children.length)}.`),
  ];
}

export function agents(session, now) {
  if (!session.agents.length) return h("p.empty", "No agent has reported in this session.");
  const percent = (value) => (value == null ? null : `${Math.round(value)}%`);
  const columns = [
    ["Agent", (agent) => h(agent.key === "main" ? "strong" : "span.subagent", agent.key)],
    ["Lane", (agent) => badge(agent.lane)],
    ["Last heard", (agent) => since(agent.last_event_at, now)],
    ["Calls", (agent) => number(agent.tool_call_count), ".figure"],
    ["Failed", (agent) => number(agent.tool_failures), ".figure.wide"],
    ["Files", (agent) => `${agent.files_changed}${agent.files_overflow ? "+" : ""}`, ".figure.wide"],
    ["Context", (agent) => percent(agent.context_usage_percent), ".figure.wide"],
    ["Latest", (agent) => h("span.quiet", latest(agent).filter(Boolean).join(" · ")), ".wide"],
  ];
  return table(columns, session.agents, (agent) => agent.key);
}

function latest(agent) {
  return [
    agent.lane !== agent.last_lane && `was ${words(agent.last_lane)}`,
    agent.basis !== "observed" && words(agent.basis),
    agent.issue_ref,
    agent.last_tool,
    agent.last_test_outcome && `tests ${agent.last_test_outcome}`,
    agent.compactions && counted(agent.compactions, "compaction"),
    agent.stop && `stopped: ${agent.stop.detail ?? agent.stop.outcome ?? "no report"}`,
  ];
}
