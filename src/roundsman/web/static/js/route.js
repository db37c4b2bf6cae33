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

/** How far the page was scrolled at this entry of the browser's history. */
export const place = () => history.state?.place ?? 0;
export const keepPlace = () => history.replaceState({ ...history.state, place: scrollY }, "");

/** Changes filters. Back undoes that; all that is typed in a row counts as one change. */
export function refine(changes) {
  const { name, query } = current();
  const typed = Object.keys(changes).join() === "q";
  const address = link(name, { ...query, page: "", ...changes });
  history[typed && history.state?.typed ? "replaceState" : "pushState"]({ place: scrollY, typed }, "", address);
  refresh();
}
