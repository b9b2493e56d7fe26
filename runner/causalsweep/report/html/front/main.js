// Shows the part that the address names and, from a server, keeps it up to date.

const ASK_EVERY_MS = 2000;
const main = byId("main");
let [run, shownPage, trialsPage] = [];

function navigation(pages, current) {
  const link = ([name, { title }]) =>
    html(
      "a",
      { href: `#${name}`, "aria-current": name === current && "page", "data-keep": `page ${name}` },
      title,
    );
  const going =
    run.state === "running" &&
    html("span", { class: "state", "data-is": "running" }, `${Math.floor(100 * run.done)}%`);
  return html(
    "nav",
    { "data-keep": "nav" },
    source.served
      ? html("a", { class: "brand", href: run.runs ? "." : "../..", title: "All runs" }, "causalsweep")
      : html("span", { class: "brand" }, "causalsweep"),
    run.name && html("span", { class: "run" }, run.name, " ", going),
    [...pages].map(link),
  );
}

function centreTab() {
  const tab = document.querySelector("nav [aria-current]");
  tab.parentElement.scrollLeft = tab.offsetLeft - (innerWidth - tab.offsetWidth) / 2;
}

function pagesOf(run) {
  if (run.runs) return new Map([["overview", { title: "Runs", draw: () => runsPage(run) }]]);
  return new Map([
    ["overview", { title: "Overview", draw: () => overviewPage(run) }],
    ["trials", { title: "Trials" }],
    ...run.sections
      .filter(hasPage)
      .map((section) => [
        pageOf(section),
        { title: section.title, draw: () => sectionPage(section) },
      ]),
    ["provenance", { title: "Provenance", draw: () => provenancePage(run) }],
  ]);
}

function show(isNews) {
  const pages = pagesOf(run);
  const page = pages.has(here().page) ? here().page : "overview";
  const isOther = page !== shownPage;
  document.title = `${run.name ?? "Runs"} · causalsweep`;
  if (isOther || isNews) refill(byId("top"), navigation(pages, page));
  const mayStop = source.served && (page === "overview" || run.state === "running");
  if (isOther || isNews) fill(byId("stopped"), mayStop && stoppedView(run));
  if (isOther) centreTab();
  if (page === "trials") {
    if (isOther) fill(main, (trialsPage = explorer()).element);
    trialsPage.show(run, isNews);
  } else refill(main, pages.get(page).draw());
  if (isOther && shownPage) {
    document.querySelector("dialog")?.close();
    if (document.activeElement === document.body) main.focus({ preventScroll: true });
    scrollTo(0, history.state?.scrolled ?? 0);
  }
  shownPage = page;
}

async function renew() {
  try {
    const news = (!run || !document.hidden) && (await source.run());
    complain(null);
    run = news || run;
    if (news) show(true);
  } catch (error) {
    complain(error);
  }
  if (source.served) setTimeout(renew, ASK_EVERY_MS);
}

// Back returns to the place where a link was followed.
addEventListener(
  "click",
  ({ target }) => target.closest("a") && history.replaceState({ scrolled: scrollY }, ""),
  true,
);
addEventListener("hashchange", () => run && show(false));
addEventListener("keydown", (event) => shownPage === "trials" && trialsPage.onkeydown(event));
renew();
