// The address holds the page and its filters, so that any view can be bookmarked or sent to a colleague.

export function current() {
  const [, name, query] = location.hash.match(/^#\/([a-z]*)(?:\?(.*))?$/) ?? [];
  return { name: name ?? "", query: Object.fromEntries(new URLSearchParams(query)) };
}

export function link(name, query = {}) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value)).toString();
  return `#/${name}${given && `?${given}`}`;
}

/** Asks the page to read again at once. */
export const refresh = () => dispatchEvent(new Event("refresh"));

/** Changes filters with no entry in the browser's history. */
export function refine(changes) {
  const { name, query } = current();
  history.replaceState(null, "", link(name, { ...query, page: "", ...changes }));
  refresh();
}
