// Draws a trial's graph in layers, causes above effects. The true edges come with their routes.

const LAYER_HEIGHT = 68;
const LABEL_SIZE = 12.5;
const LONGEST_LABEL = 22;
const MARGIN = 26;
const FEWEST_STEPS = 12; // of 3 pixels each: a shorter edge is all arrowhead
const NODE_KEY = {
  treatment: ["T", "treatment"],
  outcome: ["O", "outcome"],
  latent: ["", "latent"],
  found: ["✓", "rightly chosen"],
  false: ["+", "chosen, but not in the true set"],
  missed: ["−", "in the true set, but not chosen"],
};
const EDGE_KEY = {
  found: "found",
  false: "false: claimed, but not in the true graph",
  missed: "missed: true, but not claimed",
  uncertain: "uncertain: neither claimed nor ruled out",
};
const UNCERTAIN =
  "An uncertain pair is not known to be an edge, and the model left it open or gave it no probability. " +
  "That can lower the score of a trial that has no false edge. Where there are many, the likeliest are drawn.";

function arrow(points, role, title) {
  const [[x0, y0], [x, y]] = points.slice(-2);
  const turn = (Math.atan2(y - y0, x - x0) * 180) / Math.PI;
  return svg(
    "g",
    { class: `edge ${role}` },
    svg("polyline", { points: points.join(" ") }),
    svg("path", { d: "M0 0 l-8 -3.2 v6.4 z", transform: `translate(${x} ${y}) rotate(${turn})` }),
    title && svg("title", {}, title),
  );
}

// An edge with no route takes the flattest bow that is long enough and passes the fewest boxes.
function bowed(from, to, places, [wide, high], [right, bottom]) {
  const inBox = ([x, y], at) =>
    Math.abs(x - at[0]) < wide / 2 + 2 && Math.abs(y - at[1]) < high / 2 + 2;
  const [dx, dy] = [to[0] - from[0], to[1] - from[1]];
  const length = Math.hypot(dx, dy) || 1;
  const tried = [14, -24, 34, -44, 56, -70, 90].map((bow) => {
    const steps = Math.ceil(Math.hypot(length, 2 * bow) / 3);
    const all = Array.from({ length: steps + 1 }, (_, step) => {
      const [along, aside] = [
        step / steps,
        (4 * bow * step * (steps - step)) / steps ** 2 / length,
      ];
      return [from[0] + along * dx - aside * dy, from[1] + along * dy + aside * dx];
    });
    const points = all.filter((point) => !inBox(point, from) && !inBox(point, to));
    const isBad = ([x, y]) =>
      x < -MARGIN ||
      x > right ||
      y < -MARGIN ||
      y > bottom ||
      places.some((at) => inBox([x, y], at));
    return {
      points,
      faults:
        100 * Math.max(0, FEWEST_STEPS - points.length) +
        points.filter((point, i) => i % 3 === 0 && isBad(point)).length,
    };
  });
  const best = tried.reduce((a, b) => (b.faults < a.faults ? b : a));
  return best.points.length < 2 ? [from, to] : best.points;
}

const shortened = (name) =>
  name.length > LONGEST_LABEL ? `${name.slice(0, 12)}…${name.slice(-9)}` : name;

function box([x, y], [wide, high], roles, name = "") {
  const sign = roles.map((role) => NODE_KEY[role][0]).find(Boolean);
  return svg(
    "g",
    { class: `node ${roles.join(" ")}`, transform: `translate(${x} ${y})` },
    svg("rect", { x: -wide / 2, y: -high / 2, width: wide, height: high, rx: 6 }),
    svg(
      "text",
      { "font-size": LABEL_SIZE },
      sign && svg("tspan", { class: "sign" }, name ? `${sign} ` : sign),
      shortened(name),
    ),
    svg("title", {}, name),
  );
}

function drawGraph({ layers, marks, edges }) {
  const { nodes, routes, size, box: share } = JSON.parse(source.text(layers));
  const pen = html("canvas", {}).getContext("2d");
  pen.font = `${LABEL_SIZE}px ${getComputedStyle(document.body).fontFamily}`;
  const widths = nodes.map(
    ([name], i) => pen.measureText((marks[i].length ? "✓ " : "") + shortened(name)).width,
  );
  const unit = Math.max(LAYER_HEIGHT * 1.2, (Math.max(...widths) + 14) / share[0]);
  const scaled = ([x, y]) => [x * unit, y * LAYER_HEIGHT];
  const [places, boxSize] = [nodes.map(([, ...at]) => scaled(at)), scaled(share)];
  const corner = scaled([size[0], size[1] - 1]).map((end) => end + MARGIN);
  const arrows = edges.map(([from, to, role]) => {
    const points =
      routes[`${from} ${to}`]?.map(scaled) ??
      bowed(places[from], places[to], places, boxSize, corner);
    return arrow(points, role, `${nodes[from][0]} → ${nodes[to][0]}${role && ` (${role})`}`);
  });
  const boxes = nodes.map(([name], node) => {
    const dim = (wanted) => () =>
      edges.forEach(([a, b], i) =>
        arrows[i].classList.toggle("dim", wanted && a !== node && b !== node),
      );
    return filled(
      box(places[node], boxSize, marks[node], name),
      { onpointerenter: dim(true), onpointerleave: dim(false) },
      [],
    );
  });
  const [width, height] = corner.map((end) => end + MARGIN);
  const frame = { width, viewBox: `${-MARGIN} ${-MARGIN} ${width} ${height}` };
  const drawn = svg(
    "svg",
    { class: "dag", role: "img", "aria-label": "The graph of this trial", ...frame },
    arrows,
    boxes,
  );
  drawn.style.minWidth = `${0.7 * width}px`;
  return drawn;
}

function graphView(drawing) {
  const graph = drawGraph(drawing);
  const sample = (width, shape) =>
    svg("svg", { class: "dag sample", width, viewBox: `0 -10 ${width} 20` }, shape);
  const times = (role) => drawing.edges.filter(([, , own]) => own === role).length;
  const ofNodes = Object.entries(NODE_KEY)
    .filter(([role]) => drawing.marks.flat().includes(role))
    .map(([role, [, words]]) =>
      html("span", {}, sample(26, box([13, 0], [22, 17], [role])), words),
    );
  const ofEdges = Object.entries(EDGE_KEY)
    .filter(([role]) => times(role))
    .map(([role, words]) => {
      const onchange = ({ target }) =>
        graph
          .querySelectorAll(`.edge.${role}`)
          .forEach((edge) => edge.classList.toggle("off", !target.checked));
      const shown = html("input", { type: "checkbox", checked: true, onchange });
      return html(
        "label",
        {},
        shown,
        sample(
          34,
          arrow(
            [
              [2, 0],
              [32, 0],
            ],
            role,
          ),
        ),
        `${times(role)} ${words}`,
      );
    });
  return [
    html("div", { class: "graph", tabindex: 0 }, graph),
    html("p", { class: "note key" }, ofNodes, ofEdges.length > 0 && "Drawn:", ofEdges),
    times("uncertain") > 0 && note(UNCERTAIN),
  ];
}
