// The list of trials with its filters. It shows what the address says, and changes only the address.

const PAGE = 100;
const ORDERS = { "": "by number", worst: "worst first", best: "best first" };

function choice(title, name, options, chosen, onchange) {
  const items = options.map(([value, words]) => new Option(words, value, false, value === chosen));
  return html(
    "label",
    {},
    title,
    html("select", { name, onchange, "data-keep": name, class: chosen && "set" }, items),
  );
}

// The filters of the chosen task, or of all. One that only the address names is offered too.
function filtersFor(run, chosen) {
  const tasks = Object.keys(run.filters);
  const found = new Map(tasks.length > 1 ? [["task", { title: "task", values: tasks }]] : []);
  const add = ({ column, title, values }) => {
    const known = found.get(column) ?? { title, values: [] };
    found.set(column, { title: known.title, values: [...new Set([...known.values, ...values])] });
  };
  (tasks.includes(chosen.task)
    ? run.filters[chosen.task]
    : Object.values(run.filters).flat()
  ).forEach(add);
  for (const [column, value] of Object.entries(chosen))
    add({ column, title: column.replaceAll("_", " "), values: [value] });
  return [...found];
}

// A filter that the chosen task lacks would leave no trial.
function fitted(run, filters) {
  const own = run.filters[filters.task]?.map(({ column }) => column);
  const fits = ([column]) => !own || column === "task" || own.includes(column);
  return Object.fromEntries(Object.entries(filters).filter(fits));
}

function filterControls(run, { filters, text = "", order = "" }) {
  const ask = (changes) => go({ ...changes, trial: "", beside: "" });
  const selects = filtersFor(run, filters).map(([column, { title, values }]) => {
    const onchange = ({ target }) => {
      const wanted = { ...filters, [column]: target.selectedIndex ? target.value : undefined };
      ask({ filters: column === "task" ? fitted(run, wanted) : wanted });
    };
    return choice(
      title,
      column,
      [["", "all"], ...values.map((value) => [value, value])],
      filters[column],
      onchange,
    );
  });
  const onchange = ({ target }) => ask({ text: target.value });
  const search = {
    type: "search",
    id: "search",
    value: text,
    placeholder: "Press / to type, Enter to search",
  };
  const oninput = (event) => event.target.value || onchange(event);
  return [
    html(
      "label",
      { class: "search" },
      "text of prompts and replies",
      html("input", { ...search, onchange, oninput, "data-keep": "search" }),
    ),
    selects,
    choice("order", "sort.by", Object.entries(ORDERS), order, ({ target }) =>
      ask({ order: target.value }),
    ),
    button("More filters", ({ target }) => target.form.classList.add("all"), { class: "link" }),
  ];
}

function tallyOf({ count, inRun, end, cut }, shown, missing, text) {
  const held =
    inRun > count
      ? ` in this file, of ${number(inRun)} in the run`
      : source.sample
        ? " in this file"
        : "";
  if (!text) return `${counted(count, "matching trial")}${held}.`;
  const lost = `The reply cache lacks the prompts and replies of ${counted(missing, "trial")}.`;
  if (missing && missing === end && !shown) return `Nothing could be searched. ${lost}`;
  const searched = `${end < count ? `the first ${number(end)} of ` : ""}${number(count)}`;
  const unsure = cut ? ` ${counted(cut, "other")} could not be searched whole in this file.` : "";
  return `Found in ${counted(shown, "trial")}, of ${searched}${held}.${unsure}${missing ? ` ${lost}` : ""}`;
}

function explorer() {
  const form = html("form", { id: "filters", onsubmit: (event) => event.preventDefault() });
  const [tally, list] = [
    html("span", { id: "matches", role: "status" }),
    html("ol", { id: "trials", "data-keep": "trials" }),
  ];
  const [panel, clear] = [
    html("div", { id: "trial" }),
    html("a", { href: "#trials" }, "Clear the filters"),
  ];
  const repliesOnly = html("input", {
    type: "checkbox",
    onchange: ({ target }) => go({ only: target.checked ? "replies" : "", trial: "", beside: "" }),
  });
  const scope = html("label", { id: "scope" }, repliesOnly, " In replies only");
  const split = html("div", { class: "explorer" }, list, panel);
  let [rows, listKey, formKey, panelKey, turn] = [[], "", "", "", 0];
  let loadMore, lastOpen, isBroken, skipped, scrolledTo;

  function broken(error) {
    isBroken = true;
    complain(error);
  }

  function entry(row) {
    const onclick = (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      go({ trial: row.trial, beside: "" });
    };
    const href = changed({ trial: row.trial, beside: "" });
    const about = html(
      "small",
      {},
      html("b", {}, row.score),
      `#${row.trial} · ${row.labels.task} · ${row.about}`,
    );
    return html(
      "li",
      {},
      html(
        "a",
        { href, onclick, "data-keep": `trial ${row.trial}` },
        verdict(row.labels),
        armOf(row),
        about,
      ),
    );
  }

  const openTrial = () => here().trial ?? (rows[0] && String(rows[0].trial));
  const placeOf = (trial) => rows.findIndex((row) => String(row.trial) === trial);
  const linkAt = (place) => (place < 0 ? null : list.children[place + (skipped > 0)]?.firstChild);

  // Only one row takes the focus, so that Tab leads on to the trial.
  function markOpen() {
    const open = placeOf(openTrial());
    for (const i of rows.keys()) {
      linkAt(i).ariaCurrent = i === open ? "true" : null;
      linkAt(i).tabIndex = i === Math.max(open, 0) ? 0 : -1;
    }
    if (open < 0 || scrolledTo === openTrial()) return;
    scrolledTo = openTrial();
    const top = linkAt(open).offsetTop - list.scrollTop;
    if (top < 0 || top > list.clientHeight - linkAt(open).offsetHeight) list.scrollTop += top - 80;
  }

  // A search of a large run comes back in parts, and goes on until it has found the open trial.
  // A list with no search begins at the open trial's page. A newer request ends an older one.
  async function load(found = [], start = 0, wanted = PAGE, missing = 0, at = here().trial) {
    const [{ filters, text, only, order }, own] = [here(), ++turn];
    for (;;) {
      const most = wanted - found.length;
      const page = { start, most, at: (!text && !found.length && at) || undefined };
      const part = await source.trials({ filters, text, only, order, ...page });
      if (own !== turn || !split.isConnected) return;
      if (!found.length) skipped = text ? 0 : part.start;
      const known = new Set(found.map((row) => row.trial));
      [found, start] = [[...found, ...part.rows.filter((row) => !known.has(row.trial))], part.end];
      [rows, missing] = [found, missing + (part.missing || 0)];
      if (text && at && placeOf(at) < 0 && found.length >= wanted) wanted += PAGE;
      const [isEnd, isFull] = [start >= part.count, found.length >= wanted];
      loadMore = isFull && !isEnd && (() => load(found, start, wanted + PAGE, missing).catch(broken));
      const more = button("Show more", loadMore, { "data-keep": "more" });
      const earlier = button("Show earlier", loadEarlier, { "data-keep": "earlier" });
      refill(
        list,
        skipped > 0 && html("li", {}, earlier),
        rows.map(entry),
        !isEnd && html("li", {}, isFull ? more : note("Searching…")),
      );
      tally.textContent = tallyOf(part, rows.length, missing, text);
      showOpen();
      if (isEnd || isFull) return;
    }
  }

  const loadEarlier = () => load([], skipped - PAGE, rows.length + PAGE, 0, "").catch(broken);

  async function showOpen() {
    const [{ beside, text, only, trial }, first] = [here(), openTrial()];
    markOpen();
    const wasHidden = !list.offsetParent;
    split.className = `explorer ${trial ? "opened" : ""} ${beside ? "paired" : ""}`;
    if (wasHidden && !trial) linkAt(placeOf(lastOpen))?.focus();
    lastOpen = trial;
    const key = JSON.stringify([first, beside, text, listKey]);
    if (key === panelKey) return;
    panelKey = key;
    try {
      const trials = await Promise.all([first, beside].filter(Boolean).map(source.trial));
      if (key !== panelKey) return;
      refill(
        panel,
        first && comparer(trials[0], beside),
        html(
          "div",
          { class: "pair" },
          trials.map((one) => trialView(one, { text, only })),
        ),
      );
    } catch (error) {
      if (key !== panelKey) return;
      panelKey = ""; // the trial may be there at the next try
      fill(
        panel,
        html("a", { href: changed({ trial: "", beside: "" }) }, "← The list"),
        note(error.message),
      );
      return;
    }
    for (const text of panel.querySelectorAll("pre"))
      text.scrollTop = (text.querySelector("mark")?.offsetTop ?? 0) - 40;
    const { top } = panel.getBoundingClientRect();
    if (trial && (top < 0 || top > innerHeight / 2)) panel.scrollIntoView();
  }

  async function step(by) {
    if (by < 0 && skipped && placeOf(openTrial()) === 0) await loadEarlier();
    const at = placeOf(openTrial()) + by;
    if (at === rows.length && loadMore) await loadMore();
    if (!rows[at]) return;
    linkAt(at).focus();
    location.replace(changed({ trial: rows[at].trial, beside: "" }));
  }

  return {
    element: html(
      "section",
      {},
      form,
      note(tally, " ", scope, " ", clear, " ", source.sample && sentence(source.sample)),
      split,
    ),
    show(run, isNews) {
      const state = here();
      const key = JSON.stringify([state.filters, state.text, state.only, state.order]);
      // Drawing the form again would close an open menu, and lose a search that is being typed.
      const wanted = key + JSON.stringify(run.filters);
      if (key !== listKey || (wanted !== formKey && !form.contains(document.activeElement))) {
        refill(form, filterControls(run, state));
        formKey = wanted;
      }
      [scope.hidden, repliesOnly.checked] = [!state.text, state.only === "replies"];
      clear.hidden = !queryOf({ filters: state.filters, text: state.text });
      if (key !== listKey || isBroken) {
        [listKey, rows, loadMore, isBroken] = [key, [], null, false];
        fill(list);
        tally.textContent = "Searching…";
        load().catch(broken);
      } else if (!state.text) {
        const isUnlisted = state.trial && placeOf(state.trial) < 0;
        if (isUnlisted || (isNews && rows.length <= PAGE)) load().catch(broken);
      }
      showOpen();
    },
    onkeydown(event) {
      if (event.target.matches("input, select") || event.ctrlKey || event.metaKey || event.altKey)
        return;
      const arrows = list.contains(event.target) ? { ArrowDown: 1, ArrowUp: -1 } : {};
      const by = { j: 1, k: -1, ...arrows }[event.key];
      if (by) step(by);
      else if (event.key === "/") byId("search").focus();
      else return;
      event.preventDefault();
    },
  };
}
