// A table that sorts and filters, and keeps its header and each row's names in view.

const FILTER_FROM_ROWS = 9;
const MOST_OF_WIDTH_FOR_NAMES = 0.5;
const inOrder = new Intl.Collator("en", { numeric: true }).compare;

const isArranged = ({ name }) => Boolean(here()[`sort.${name}`] || here()[`rows.${name}`]);

function arrangementOf({ name, columns }) {
  const { [`sort.${name}`]: sort = "", [`rows.${name}`]: words = "" } = here();
  const column = columns.findIndex(({ title }) => [title, `-${title}`].includes(sort));
  return { column, descending: sort !== columns[column]?.title, words };
}

function sortedRows(table, { column, descending, words }) {
  const sought = words.toLowerCase().split(/\s+/);
  const passes = (i) =>
    sought.every((word) => table.rows[i].cells.some((cell) => cell.toLowerCase().includes(word)));
  const rows = [...table.rows.keys()].filter(passes);
  if (!table.columns[column]) return rows;
  const [{ order }, sign] = [table.columns[column], descending ? -1 : 1];
  if (!order)
    return rows.sort(
      (a, b) => sign * inOrder(table.rows[a].cells[column], table.rows[b].cells[column]),
    );
  return rows.sort(
    (a, b) => (order[a] === null) - (order[b] === null) || sign * (order[a] - order[b]),
  );
}

const cellClass = (table, i) =>
  `${table.columns[i].order ? "" : "text"} ${i < table.names ? "name" : ""}`;

function rowView(table, row) {
  const cells = row.cells.map((text, i) => {
    const more = table.columns[i].trials;
    const [value, interval] = table.columns[i].order ? text.split(/ (?=\[)/) : [text];
    const href =
      row.trials && more && address({ page: "trials", filters: { ...row.trials, ...more } });
    const shown = href && value !== "–" ? html("a", { href }, value) : value;
    return html(
      "td",
      { class: cellClass(table, i), "data-title": table.columns[i].title },
      i === table.names && "bar" in row && bar(row.bar),
      row.best.includes(i) ? html("strong", {}, shown) : shown,
      interval && html("small", {}, ` ${interval}`),
    );
  });
  const names = html(
    "td",
    { class: "stack" },
    row.cells.slice(0, table.names).map((name) => [html("span", {}, name), " "]),
  );
  return html("tr", { class: row.standing }, names, cells);
}

// Names that would leave too little room for the numbers share one column.
function pinNames(scroll) {
  const scrolled = scroll.scrollLeft;
  scroll.classList.remove("stacked");
  const widths = [...scroll.querySelectorAll("th.name")].map(
    (cell) => cell.getBoundingClientRect().width,
  );
  let left = 0;
  widths.forEach((width, i) => {
    for (const row of scroll.querySelectorAll("tr")) row.cells[i + 1].style.left = `${left}px`;
    left += width;
  });
  const isTight =
    scroll.scrollWidth > scroll.clientWidth && left > MOST_OF_WIDTH_FOR_NAMES * scroll.clientWidth;
  scroll.classList.toggle("stacked", isTight);
  scroll.scrollLeft = scrolled;
  markEdge(scroll);
}

// A number that the edge cuts must not pass for a shorter one.
function markEdge(scroll) {
  scroll.classList.toggle("cut", scroll.scrollLeft + scroll.clientWidth < scroll.scrollWidth - 1);
}

function tableView(table, { titled = true } = {}) {
  const arrange = (what, value) => {
    history.replaceState(history.state, "", changed({ [`${what}.${table.name}`]: value }));
    draw();
  };
  const [body, tally] = [html("tbody", {}), html("span", { class: "tally", role: "status" })];
  function sorter({ title, meaning, order }, i, place) {
    const sort = () => {
      const { column, descending } = arrangementOf(table);
      arrange("sort", (column === i ? !descending : order) ? `-${title}` : title);
    };
    return button(title, sort, { title: meaning, "data-keep": `${table.name} ${place} ${i}` });
  }
  const heads = table.columns.map((column, i) =>
    html("th", { scope: "col", class: cellClass(table, i) }, sorter(column, i, "own")),
  );
  const stack = html(
    "th",
    { scope: "col", class: "stack" },
    table.columns.slice(0, table.names).map((column, i) => sorter(column, i, "stack")),
  );
  const scroll = html(
    "div",
    {
      class: "scroll",
      tabindex: 0,
      role: "region",
      "aria-label": table.title,
      "data-keep": table.name,
      onscroll: () => markEdge(scroll),
    },
    html("table", {}, html("thead", {}, html("tr", {}, stack, heads)), body),
  );
  function draw() {
    const chosen = arrangementOf(table);
    const rows = sortedRows(table, chosen);
    fill(
      body,
      rows.map((i) => rowView(table, table.rows[i])),
    );
    const direction = chosen.descending ? "descending" : "ascending";
    heads.forEach((head, i) => (head.ariaSort = i === chosen.column ? direction : null));
    const held =
      table.rows.length < table.height ? `the first ${number(table.rows.length)} of ` : "";
    const passed = rows.length < table.rows.length ? `${number(rows.length)} of ` : "";
    tally.textContent = passed + held + counted(table.height, "row");
    pinNames(scroll);
  }
  const oninput = ({ target }) => arrange("rows", target.value);
  const filter = {
    type: "search",
    placeholder: "Filter rows",
    "aria-label": `Filter ${table.title}`,
    value: arrangementOf(table).words,
  };
  const meanings = () =>
    html(
      "dl",
      {},
      table.columns
        .filter((one) => one.meaning)
        .map((one) => [html("dt", {}, one.title), html("dd", {}, one.meaning)]),
    );
  draw();
  // It has no width until it is in the page.
  queueMicrotask(() => pinNames(scroll));
  return html(
    "div",
    { class: "table", id: `table-${table.name}` },
    html(
      "div",
      { class: "tools" },
      titled && html("h3", {}, table.title),
      tally,
      table.rows.length >= FILTER_FROM_ROWS &&
        html("input", { ...filter, oninput, "data-keep": `${table.name} filter` }),
      fileLinks(table),
    ),
    scroll,
    table.note && note(table.note),
    html(
      "div",
      { class: "meanings" },
      folded(`${table.name} meanings`, "What the columns mean", meanings),
    ),
  );
}

addEventListener("resize", () => document.querySelectorAll(".scroll").forEach(pinNames));
