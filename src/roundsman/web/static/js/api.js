// Requests to the dashboard's own server. Paths are relative, so it works under any prefix.

const TOKEN = "roundsman-token";
const PATIENCE_MS = 90_000;

export const token = {
  get: () => localStorage.getItem(TOKEN),
  set: (value) => localStorage.setItem(TOKEN, value),
  forget: () => localStorage.removeItem(TOKEN),
};

export class Refused extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

async function request(path, { signal, headers, ...options }) {
  let response;
  try {
    response = await fetch(`api/${path}`, {
      ...options,
      headers: { ...headers, ...(token.get() && { Authorization: `Bearer ${token.get()}` }) },
      signal: AbortSignal.any([AbortSignal.timeout(PATIENCE_MS), signal].filter(Boolean)),
    });
  } catch {
    throw new Refused("the dashboard's server does not answer", 0);
  }
  const body = await response.json().catch(() => null);
  if (response.ok && body) return body;
  throw new Refused(body?.error ?? `the dashboard's server answered ${response.status}`, response.status);
}

export const get = (path, query, signal) => request(`${path}?${new URLSearchParams(query)}`, { signal });

export const post = (path, body) =>
  request(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });
