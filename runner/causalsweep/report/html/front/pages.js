// The parts of a run's page other than its trials, and the list of runs.

const WARNINGS_SHOWN = 2;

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

const warningsOf = (run) =>
  run.warnings.filter((line) => !(source.served && run.stopped.includes(line)));

function warningsView(run) {
  const warnings = warningsOf(run);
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

// That no model beats a baseline must not stay folded away while the best score is in bold.
function foldedWarningsOf({ title }, run) {
  const prefix = `${title}: `;
  const own = warningsOf(run).slice(WARNINGS_SHOWN).filter((line) => line.startsWith(prefix));
  const lines = own.map((line) => line.slice(prefix.length));
  return lines.length > 0 && html("aside", { class: "warnings" }, bullets(lines));
}

function summaryCard(section, run) {
  const more = section.more_findings;
  const link =
    hasPage(section) && html("a", { href: `#${pageOf(section)}` }, "Tables and figures →");
  const said = [
    bullets(section.findings, { class: "findings" }),
    more.length > 0 &&
      folded(`${section.task} findings`, counted(more.length, "more finding"), () => bullets(more)),
  ];
  const ranking =
    section.ranking &&
    html("div", { class: "ranking" }, tableView(section.ranking, { titled: false }));
  return card(
    html("div", { class: "tools" }, html("h2", {}, section.title), link),
    html(
      "div",
      { class: "summary" },
      html("div", {}, said, ranking, foldedWarningsOf(section, run)),
      section.opening.map(figureView),
    ),
    !ranking && !section.findings.length && note("No score so far."),
  );
}

function acrossCard({ ranking, opening }, tasks) {
  const said = tasks.filter(({ findings }) => findings.length);
  const firsts = said.map(({ title, findings }) =>
    html("li", {}, html("b", {}, `${title}: `), sentence(findings[0])),
  );
  const table = html("div", { class: "ranking" }, tableView(ranking, { titled: false }));
  return card(
    html("div", { class: "tools" }, html("h2", {}, "Across the tasks")),
    html(
      "div",
      { class: "summary" },
      html("div", {}, html("ul", {}, firsts), table),
      opening.map(figureView),
    ),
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
  const whole = run.sections.find((section) => !section.task);
  const tasks = run.sections.filter((section) => section.task);
  return [
    html("div", { class: "heading" }, html("h1", {}, run.name, " ", stateOf(run)), totalsOf(run)),
    run.state !== "complete" && html("div", { class: "done" }, bar(run.done)),
    run.note && note(sentence(run.note)),
    warningsView(run),
    whole?.ranking && acrossCard(whole, tasks),
    run.progress && progressCard(run),
    tasks.map((section) => summaryCard(section, run)),
    whole && bullets(whole.findings, { class: "closing" }),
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
  const jump = (id, words) => button(words, () => byId(id).scrollIntoView(), { class: "link" });
  return [
    html(
      "div",
      { class: "heading" },
      html("h1", {}, title),
      html(
        "p",
        {},
        figures.length > 0 && jump("figures", counted(figures.length, "figure")),
        more.length > 0 && jump("more", counted(more.length, "more table")),
      ),
    ),
    tables.map((table) => card(tableView(table))),
    html(
      "div",
      { id: "figures" },
      figures.map((figure) => card(figureView(figure))),
    ),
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
