// The address is the page's state, as in #trials?is.model=m&text=collider&trial=7&beside=9.
// A table's order and filter are in it too: #cost?sort.cost=-tokens&rows.cost=small.

const FILTER = "is.";

function here() {
  const [page, query] = location.hash.slice(1).split(/\?(.*)/s);
  const given = [...new URLSearchParams(query)];
  const isFilter = ([name]) => name.startsWith(FILTER);
  const filters = given.filter(isFilter).map(([name, value]) => [name.slice(FILTER.length), value]);
  const rest = Object.fromEntries(given.filter((pair) => !isFilter(pair)));
  return { ...rest, page: page || "overview", filters: Object.fromEntries(filters) };
}

function queryOf({ filters = {}, ...rest }) {
  const named = Object.entries(filters).map(([name, value]) => [FILTER + name, value]);
  const given = [...named, ...Object.entries(rest).filter(([, value]) => value !== "")];
  return String(new URLSearchParams(given.filter(([, value]) => value !== undefined)));
}

function address({ page, ...rest }) {
  const query = queryOf(rest);
  return `#${page}${query && "?"}${query}`;
}

const changed = (changes) => address({ ...here(), ...changes });
const go = (changes) => (location.hash = changed(changes));
