// The parts of a run's page other than its trials, and the list of runs.

const WARNINGS_SHOWN = 3;

const card = (...children) => html("section", { class: "card" }, children);
const stateOf = ({ state }) => html("span", { class: "state", "data-is": state }, state);
const totalOf = ([name, value]) => {
  const href = name === "Failed" && address({ page: "trials", filters: { status: "failed" } });
  const shown = href ? html("a", { href }, value) : value;
  return html("div", {}, html("dt", {}, name), html("dd", {}, shown));
};
const totalsOf = ({ totals }) =>
  html("dl", { class: "totals" }, Object.entries(totals).map(totalOf));
const pageOf = (section) => (section.task ? `task/${section.task}` : "cost");
const hasPage = (section) => section.tables.length + section.more_tables.length > 0;

// Why a run has stopped or gets no answers, and the command that goes on with it.
function stoppedView({ stopped = [], command, state }) {
  const when = state === "running" ? "If the run stops, go on with " : "Go on with ";
  return (
    stopped.length > 0 &&
    html(
      "aside",
      { class: "stopped" },
      bullets(stopped),
      command && html("p", {}, when, html("code", {}, command)),
    )
  );
}

function warningsView(run) {
  const warnings = run.warnings.filter((line) => !(source.served && run.stopped.includes(line)));
  const rest = warnings.slice(WARNINGS_SHOWN);
  const more =
    rest.length > 0 &&
    folded("warnings", counted(rest.length, "more warning"), () => bullets(rest));
  return (
    warnings.length > 0 &&
    html(
      "aside",
      { id: "warnings", class: "warnings", "aria-label": "Warnings" },
      bullets(warnings.slice(0, WARNINGS_SHOWN)),
      more,
    )
  );
}

function findingView({ text, trial, verdict }) {
  const shown = trial !== null && html("a", { href: address({ page: "trials", trial }) }, " See it");
  const badge = verdict && html("span", { class: "verdict", "data-is": verdict }, verdict);
  return [badge, html("span", {}, sentence(text), shown)];
}

// The answer to the run's question: a line for each task.
function verdictsCard(sections) {
  const rows = sections
    .filter(({ findings }) => findings.length)
    .map((section) =>
      html(
        "li",
        {},
        section.task && html("a", { href: `#${pageOf(section)}` }, section.title),
        findingView(section.findings[0]),
      ),
    );
  return rows.length > 0 && card(html("ul", { id: "verdicts" }, rows));
}

function textView([title, text]) {
  const copy = button("Copy", () => navigator.clipboard.writeText(text), { class: "link" });
  return folded(title, title, () => [copy, html("pre", { class: "copied", tabindex: 0 }, text)]);
}

// Beside a ranking stands the figure that adds most to it.
function summaryCard(section) {
  const { title, ranking, figures, texts } = section;
  const link = hasPage(section) && html("a", { href: `#${pageOf(section)}` }, "Tables and figures →");
  const said = section.findings.slice(1).map((one) => html("li", {}, findingView(one)));
  const figure = (ranking && figures[1]) || figures[0];
  return card(
    html("div", { class: "tools" }, html("h2", {}, title), link),
    html(
      "div",
      { class: "summary" },
      html(
        "div",
        {},
        ranking && html("div", { class: "ranking" }, tableView(ranking, { titled: false })),
        html("ul", { class: "findings" }, said),
        texts.map(textView),
      ),
      figure && figureView(figure),
    ),
    !ranking && !section.findings.length && note("No score so far."),
  );
}

function progressCard({ progress, errors }) {
  const lines = errors.map(([error, times]) =>
    html("li", {}, html("b", {}, `${number(times)} × `), error),
  );
  return card(
    tableView(progress),
    lines.length > 0 && [
      html("h3", {}, "The commonest errors"),
      html("ul", { id: "errors" }, lines),
    ],
  );
}

function overviewPage(run) {
  const tasks = run.sections.filter((section) => section.task);
  return [
    html("div", { class: "heading" }, html("h1", {}, run.name, " ", stateOf(run)), totalsOf(run)),
    run.state !== "complete" && html("div", { class: "done" }, bar(run.done)),
    run.note && note(sentence(run.note)),
    verdictsCard(run.sections),
    warningsView(run),
    run.progress && progressCard(run),
    tasks.map(summaryCard),
  ];
}

function sectionPage({ title, tables, figures, more_tables }) {
  const more = more_tables.map((table) =>
    folded(
      table.name,
      [table.title, " ", html("small", {}, counted(table.height, "row"))],
      () => tableView(table, { titled: false }),
      isArranged(table),
    ),
  );
  return [
    html("div", { class: "heading" }, html("h1", {}, title)),
    tables.slice(0, 1).map((table) => card(tableView(table))),
    html(
      "div",
      { id: "figures" },
      figures.map((figure) => card(figureView(figure))),
    ),
    tables.slice(1).map((table) => card(tableView(table))),
    more.length > 0 && card(html("h2", { id: "more" }, "More tables"), more),
  ];
}

function provenancePage({ provenance, manifest }) {
  const said = Object.entries(provenance).filter(([, lines]) => lines.length);
  const facts = said.map(([label, lines]) => [
    html("dt", {}, label),
    html(
      "dd",
      {},
      lines.map((line) => html("div", {}, line)),
    ),
  ]);
  return [
    html("div", { class: "heading" }, html("h1", {}, "Provenance")),
    facts.length > 0 && card(html("dl", { id: "provenance" }, facts)),
    card(
      html("h3", {}, "The manifest, with every default filled in"),
      html("pre", { tabindex: 0 }, manifest),
    ),
  ];
}

function runsPage({ folder, runs }) {
  const runCard = (run) => {
    const link = html(
      "a",
      { href: `runs/${encodeURIComponent(run.name)}/`, "data-keep": `run ${run.name}` },
      run.name,
    );
    return card(
      html("div", { class: "heading" }, html("h2", {}, link, " ", stateOf(run)), totalsOf(run)),
      run.state === "running" && html("div", { class: "done" }, bar(run.done)),
      note(run.lines.join(" · ")),
      stoppedView(run),
    );
  };
  return [
    html(
      "div",
      { class: "heading" },
      html("h1", {}, `${counted(runs.length, "run")} in ${folder}`),
    ),
    runs.length
      ? runs.map(runCard)
      : note(sentence("Start one with `causalsweep run`, and it will appear here.")),
  ];
}
