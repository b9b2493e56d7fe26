// One trial: its scores, why its answer is wrong, its graph, and every call.

const CALLS_OPEN = 3;
const MOST_MARKED = 200;
const MOST_OF_A_CASE = 500;

const verdict = ({ status, correctness }) =>
  html(
    "span",
    { class: "verdict", "data-is": status === "ok" ? correctness : "lost" },
    status === "ok" ? correctness : status,
  );
const armOf = ({ labels }) => `${labels.model} · ${labels.strategy}`;

function marked(text, kind, { text: sought, only }) {
  if (!sought || !isSearched(kind, only)) return text;
  const parts = text.split(new RegExp(`(${sought.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")})`, "i"));
  const first = parts
    .slice(0, 2 * MOST_MARKED)
    .map((part, i) => (i % 2 ? html("mark", {}, part) : part));
  return [first, parts.slice(2 * MOST_MARKED).join("")];
}

function callView(call, index, search) {
  const sample = call.sample ? `, sample ${call.sample + 1}` : "";
  const ending = call.finish && call.finish !== "ok" ? ` (${call.finish})` : "";
  const parts = call.parts.map(([kind, title, text]) => [
    html("h4", {}, title),
    html("pre", { class: kind, tabindex: 0 }, marked(source.text(text), kind, search)),
  ]);
  const open = index < CALLS_OPEN || parts.some(([, text]) => text.querySelector("mark"));
  return html(
    "details",
    { open },
    html("summary", {}, `Call ${index + 1}: ${call.step}${sample}${ending}`),
    parts,
  );
}

function trialView(trial, search) {
  const cut = `The first ${trial.calls.length} of ${counted(trial.call_count, "call")}. \`causalsweep show\` prints them all.`;
  const whose = { "data-of": `Trial ${trial.trial} · ${armOf(trial)}` };
  return html(
    "article",
    { class: "trial" },
    html(
      "div",
      {},
      html("h3", {}, armOf(trial), " ", verdict(trial.labels)),
      note(`Trial ${trial.trial} · ${trial.labels.task} · ${trial.about}`),
      html(
        "p",
        { class: "facts" },
        trial.facts.map(([name, value]) => html("span", {}, `${name} `, html("b", {}, value))),
      ),
    ),
    html(
      "div",
      {},
      html(
        "ul",
        { class: "why" },
        trial.why.map((line) => html("li", {}, line)),
      ),
      trial.error && html("pre", { class: "error" }, marked(trial.error, "error", search)),
    ),
    html("div", whose, trial.drawing && graphView(trial.drawing)),
    html(
      "div",
      whose,
      trial.calls.length < trial.call_count && note(sentence(cut)),
      trial.calls.map((call, index) => callView(call, index, search)),
    ),
  );
}

// The other trials of the same case, of which one can be set beside this one.
function comparer(trial, beside) {
  const filters = { task: trial.labels.task, case_id: trial.labels.case_id };
  const onchange = ({ target }) => go({ trial: trial.trial, beside: target.value });
  const select = html(
    "select",
    { id: "beside", onchange, "data-keep": "beside" },
    new Option("none", ""),
  );
  source.trials({ filters, start: 0, most: MOST_OF_A_CASE }).then(({ rows }) => {
    for (const other of rows.filter((row) => row.trial !== trial.trial)) {
      const words = [
        armOf(other),
        other.score || other.labels.status,
        other.about,
        `trial ${other.trial}`,
      ];
      select.append(
        new Option(words.join(" · "), other.trial, false, String(other.trial) === beside),
      );
    }
  }, complain);
  return html(
    "div",
    { class: "tools" },
    html("a", { class: "back", href: changed({ trial: "", beside: "" }) }, "← The list"),
    html("label", {}, "Side by side with ", select),
    html(
      "a",
      { href: address({ page: "trials", filters, trial: trial.trial }) },
      "All trials of this case",
    ),
  );
}
