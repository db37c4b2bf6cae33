// Reads the current page's data, draws it, waits for news, and goes round again.

import { get, Refused } from "./api.js";
import { h, patch, plain } from "./dom.js";
import { capital } from "./format.js";
import { banners, topBar } from "./frame.js";
import { current, keepPlace, place } from "./route.js";
import * as board from "./views/board.js";
import * as dispatch from "./views/dispatch.js";
import * as health from "./views/health.js";
import * as nodes from "./views/nodes.js";
import * as pending from "./views/pending.js";
import * as report from "./views/report.js";
import * as session from "./views/session.js";
import { signIn } from "./views/sign-in.js";

const VIEWS = new Map(Object.entries({ dispatch, health, nodes, pending, report, session }));
// A busy fleet always has news, and must not keep the page redrawing without rest.
const REST_MS = 500;
const REST_HIDDEN_MS = 15_000;
const RETRY_MS = 2000;
const OVERDUE_MS = 10_000;

const page = document.getElementById("page");
let following = new AbortController();
let frame = null;
let shown = null;
let arriving = true;

const rest = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

function drawFrame(trouble) {
  patch(document.getElementById("top"), topBar(frame, current().name, trouble));
  patch(document.getElementById("banners"), banners(frame, trouble));
  page.classList.toggle("stale", Boolean(trouble && frame));
}

function draw(identity, title, content) {
  document.title = `${plain(title)} · Roundsman`;
  const focused = document.activeElement;
  patch(page, h("div", { key: identity }, content));
  // An element that is moved to another place in its list loses the focus.
  if (focused !== document.activeElement && page.contains(focused)) focused.focus({ preventScroll: true });
  if (shown !== null && shown !== identity) {
    (page.querySelector("[autofocus]") ?? page).focus({ preventScroll: true });
  }
  if (arriving) scrollTo(0, place());
  arriving = false;
  shown = identity;
}

function drawRefusal(identity, error) {
  if (error.status === 401) {
    frame = null;
    drawFrame(null);
    draw("sign-in", "Sign in", signIn());
    page.querySelector("[autofocus]").focus();
  } else if (error.status === 400 || error.status === 404) {
    drawFrame(null);
    draw(identity, "Not found", h("p.empty", `${capital(error.message)}. `, h("a", { href: "#/" }, "See the fleet")));
  } else {
    drawFrame(error.message);
    if (shown !== identity) draw(identity, "", null);
    document.title = "Not live · Roundsman";
  }
}

async function look(view, identity, query, signal) {
  const overdue = setTimeout(() => drawFrame("the dashboard's server is slow to answer"), OVERDUE_MS);
  const data = await get(view.source, query, signal).finally(() => clearTimeout(overdue));
  if (signal.aborted) return;
  frame = data;
  drawFrame(null);
  draw(identity, view.title(data), view.render(data, query));
  const news = get("news", { seen: data.seen }, AbortSignal.any([signal, AbortSignal.timeout(OVERDUE_MS)]));
  await Promise.all([news, rest(document.hidden ? REST_HIDDEN_MS : (view.restMs ?? REST_MS))]);
}

async function follow() {
  following.abort();
  const { signal } = (following = new AbortController());
  const { name, query } = current();
  const identity = `${name} ${query.id}`;
  while (!signal.aborted) {
    try {
      await look(VIEWS.get(name) ?? board, identity, query, signal);
    } catch (error) {
      if (signal.aborted) return;
      if (!(error instanceof Refused)) reportError(error);
      drawRefusal(identity, error);
      if (error.status === 401) return;
      await rest(RETRY_MS);
    }
  }
}

history.scrollRestoration = "manual";
addEventListener("popstate", () => {
  arriving = true;
  follow();
});
// Just before a link is followed, as well as when scrolling rests.
for (const event of ["click", "scrollend"]) addEventListener(event, () => arriving || keepPlace(), { capture: true });
addEventListener("refresh", follow);
document.addEventListener("visibilitychange", () => document.hidden || follow());
addEventListener("keydown", (event) => {
  const search = document.getElementById("search");
  if (event.key === "/" && search && !event.target.closest("input, select, dialog")) {
    event.preventDefault();
    search.focus();
  }
});
drawFrame(null);
follow();
