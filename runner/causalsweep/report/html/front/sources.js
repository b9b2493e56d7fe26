// The two sources of a run's data: the report that holds it, and the server of `causalsweep view`.
//
// `run()` gives the run, or nothing if it is unchanged. `trials(wanted)` gives the `count` of trials
// that pass the filters, and the `rows` that also hold the text, from `start` to `end` of those.
// In `cut` more, the text could be in a part that is left out, and `missing` lack their replies.
// Given the number of a trial `at`, the rows are the page that holds it, and `start` says which.

// A word of the question is in every prompt, so a search can keep to what the model wrote.
const isSearched = (kind, only) => only !== "replies" || ["reply", "reasoning"].includes(kind);

function embeddedSource() {
  const read = (name) => JSON.parse(byId(`data-${name}`).textContent);
  const { seed, groups, trials, shared } = read("trials");
  const passes = (filters) => (labels) =>
    Object.entries(filters).every(([name, value]) => labels[name] === value);
  const total = (kinds) => kinds.reduce((sum, kind) => sum + kind.count, 0);
  const texts = (trial) => [
    ["error", trial.error],
    ...trial.calls.flatMap((call) => call.parts.map(([kind, , text]) => [kind, shared[text]])),
  ];
  return {
    run: async () => read("run"),
    text: (position) => shared[position],
    sample:
      trials.length < total(groups) &&
      `This file holds a sample: ${number(trials.length)} of ${counted(total(groups), "trial")}, drawn ` +
        `with seed ${seed} so that rare outcomes are over-represented. \`causalsweep view\` has them all.`,
    async trials({ filters, text = "", only, order, start, most, at }) {
      const found = trials.filter((trial) => passes(filters)(trial.labels));
      const sign = { worst: 1, best: -1 }[order];
      if (sign)
        found.sort((a, b) => (a.rank === null) - (b.rank === null) || sign * (a.rank - b.rank));
      const holds = (trial) =>
        texts(trial).some(
          ([kind, one]) => isSearched(kind, only) && one.toLowerCase().includes(text.toLowerCase()),
        );
      const place = found.findIndex((trial) => String(trial.trial) === at);
      if (place >= 0) start = place - (place % most);
      const rows = [];
      let end = start;
      for (; end < found.length && rows.length < most; end++)
        if (!text || holds(found[end])) rows.push(found[end]);
      const cut = text && found.slice(0, end).filter((trial) => trial.cut && !holds(trial)).length;
      const isCounted = Object.keys(filters).every((name) => name in (groups[0] ?? {}));
      return {
        count: found.length,
        inRun: isCounted && total(groups.filter(passes(filters))),
        rows,
        start,
        end,
        cut,
        missing: text && found.slice(start, end).filter((trial) => trial.missing).length,
      };
    },
    async trial(wanted) {
      const found = trials.find((trial) => String(trial.trial) === wanted);
      if (!found) throw new Error(`This file does not hold trial ${wanted}.`);
      return found;
    },
  };
}

function servedSource() {
  let known;
  async function ask(path) {
    const answer = await fetch(`api/${path}`).catch(() => {
      known = null; // its next answer is then news, and the page asks again for what it missed
      throw new Error("`causalsweep view` does not answer, so this page may be out of date.");
    });
    if (!answer.ok) throw new Error(await answer.text());
    return answer;
  }
  async function ifChanged(path) {
    const answer = await ask(path);
    if (known === answer.headers.get("ETag")) return null;
    const content = await answer.json();
    known = answer.headers.get("ETag");
    return content;
  }
  return {
    served: true,
    run: () => ifChanged(/\/runs\/[^/]+\/$/.test(location.pathname) ? "run" : "runs"),
    text: (text) => text,
    trials: async (wanted) => (await ask(`trials?${queryOf(wanted)}`)).json(),
    trial: async (wanted) => (await ask(`trials/${encodeURIComponent(wanted)}`)).json(),
  };
}

const source = byId("data-run") ? embeddedSource() : servedSource();
