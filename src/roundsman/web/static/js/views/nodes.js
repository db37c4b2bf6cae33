// The workers that have `install(app)`.

import { h } from "../dom.js";
import { counted, duration } from "../format.js";
import { badge, outside, table } from "../parts.js";
import { link } from "../route.js";

const COLUMNS = [
  ["Node", (node) => h("a", { href: link("", { node: node.name }) }, node.name)],
  ["Status", (node) => badge(node.status)],
  ["Busy", (node) => `${node.busy} of ${node.slots}`, ".figure"],
  ["Heartbeat", (node) => `${duration(node.heartbeat_age_seconds)} ago`, ".figure"],
  ["Host", (node) => node.host, ".wide"],
  ["Pool", (node) => node.pool, ".wide"],
  ["Queues", (node) => node.queues.join(", "), ".wide"],
];
const FLOWER = ["Flower", (node) => outside(node.in_flower, "Open"), ".wide"];

export const source = "nodes";

export const title = () => "Nodes";

export function render({ nodes, flower }) {
  const up = nodes.filter((node) => node.status === "up").length;
  const listed = nodes.toSorted((one, other) => (other.status === "silent") - (one.status === "silent"));
  return [
    h("div.headline", h("h1", nodes.length ? `${up} of ${counted(nodes.length, "node")} up` : "No nodes")),
    nodes.length
      ? table(flower ? [...COLUMNS, FLOWER] : COLUMNS, listed, (node) => node.name)
      : h("p.empty", "A worker shows here once its app calls ", h("code", "roundsman.install(app)"), "."),
  ];
}
