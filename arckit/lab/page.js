// This script draws a run's page from the JSON of page_data.py. No text is ever parsed as HTML.

// These sizes are in pixels.
const LARGEST_CELL = 24;
const SMALLEST_CELL = 3;
const TEST_SIDE = 270;
const DEMONSTRATION_SIDE = 180;
const THUMBNAIL_SIDE = 32;
const CHART = { width: 520, height: 190, left: 48, right: 12, top: 10, bottom: 22 };

const FIRST_CANDIDATES = 8; // The others wait for a click.
const SMALLEST_LOSS = 1e-5; // Losses are stored with five decimals, and the axis is logarithmic.

const byId = (id) => document.getElementById(id);
const readJson = (id) => JSON.parse(byId(id).textContent);
const index = readJson("index");
const state = { filter: "All", task: null };

function element(tag, attributes, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function shape(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

// Children may be nodes, texts or lists of them. Empty ones are left out.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter(Boolean));
  return node;
}

// Grids

const painters = new WeakMap();
const watcher = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    if (isIntersecting) {
      watcher.unobserve(target);
      painters.get(target)();
    }
  }
});

// The canvas is painted when it comes into sight.
function lazyCanvas(attributes, painter) {
  const canvas = element("canvas", { width: 0, height: 0, ...attributes });
  painters.set(canvas, () => painter(canvas));
  watcher.observe(canvas);
  return canvas;
}

function paint(canvas, rows, cell, answer) {
  const step = Math.max(Math.round(cell * devicePixelRatio), 1);
  const gap = cell > 4 ? 1 : 0;
  canvas.width = rows[0].length * step + gap;
  canvas.height = rows.length * step + gap;
  const pen = canvas.getContext("2d");
  pen.fillStyle = "#555555";
  pen.fillRect(0, 0, canvas.width, canvas.height);
  const side = step - gap;
  const hasMarks = answer && byId("marks").checked;
  rows.forEach((row, y) => {
    [...row].forEach((color, x) => {
      const left = x * step + gap;
      const top = y * step + gap;
      const isMarked = hasMarks && answer[y][x] !== color;
      if (isMarked) {
        pen.fillStyle = "white";
        pen.fillRect(left - gap, top - gap, step + gap, step + gap);
      }
      pen.fillStyle = index.palette[color];
      pen.fillRect(left, top, side, side);
      if (isMarked) cross(pen, left, top, side, index.darkColors.includes(Number(color)));
    });
  });
}

function cross(pen, left, top, side, isOnDark) {
  const near = 0.2 * side;
  const far = 0.8 * side;
  pen.beginPath();
  pen.moveTo(left + near, top + near);
  pen.lineTo(left + far, top + far);
  pen.moveTo(left + far, top + near);
  pen.lineTo(left + near, top + far);
  pen.strokeStyle = isOnDark ? "white" : "black";
  pen.lineWidth = 0.16 * side;
  pen.stroke();
}

// A grid that is far wider than high may take twice the width.
function fittingCell(rows, side) {
  const columns = rows[0].length;
  const width = columns > 4 * rows.length ? 2 * side : side;
  const fitting = Math.floor(Math.min(side / rows.length, width / columns));
  return Math.max(Math.min(fitting, LARGEST_CELL), SMALLEST_CELL);
}

function commonCell(pairs, side) {
  const grids = pairs.flatMap(({ input, output }) => (output ? [input, output] : [input]));
  return Math.min(...grids.map((rows) => fittingCell(rows, side)));
}

const sizeOf = (rows) => `${rows.length}×${rows[0].length}`;

// A candidate that is too large for the usual cells gets smaller ones.
function gridFigure(title, rows, usualCell, answer) {
  const cell = Math.min(usualCell, fittingCell(rows, TEST_SIDE));
  const comparable = answer && sizeOf(answer) === sizeOf(rows) ? answer : null;
  const label = { role: "img", "aria-label": `${title}, ${sizeOf(rows)}` };
  const canvas = lazyCanvas(label, (canvas) => paint(canvas, rows, cell, comparable));
  canvas.style.width = `${rows[0].length * cell + 1}px`;
  canvas.style.height = `${rows.length * cell + 1}px`;
  const size = element("span", { class: "note" }, sizeOf(rows));
  return element("figure", {}, element("figcaption", {}, title, size), canvas);
}

// A task

function taskView(task) {
  const { train, test, messages, curves } = readJson(`task-${task.position}`);
  const cell = commonCell(train, DEMONSTRATION_SIDE);
  const demonstrations = train.map((pair) => element("div", { class: "pair" }, pairFigures(pair, cell)));
  return [
    element("h2", { class: "id" }, task.id),
    messages.map((message) => element("p", { class: "message" }, message)),
    section(["Demonstrations"], row(demonstrations)),
    test.map((pair, number) => testSection(task, pair, number)),
    curves.length ? section(["Loss"], row(curves.map(curveFigure))) : [],
  ].flat();
}

const row = (children) => element("div", { class: "row" }, children);
const section = (heading, ...children) => element("section", {}, element("h3", {}, heading), ...children);

function pairFigures({ input, output }, cell) {
  return [gridFigure("Input", input, cell), output && gridFigure("Output", output, cell)];
}

function testSection(task, pair, number) {
  const cell = commonCell([pair], TEST_SIDE);
  const title = `Test input ${number + 1}`;
  if (!pair.candidates) return section([title], row(pairFigures(pair, cell)));

  const candidates = pair.candidates.map((candidate, place) => ({ ...candidate, rank: place + 1 }));
  const draw = (candidate) => candidateFigure(candidate, pair.output, cell);
  const right = candidates.find((candidate) => candidate.verdict === "right");
  const heading = [
    title,
    element("span", { "data-kind": task.tests[number] }, pair.outcome),
    right && element("span", { class: "note" }, `The answer has rank ${right.rank}.`),
  ];
  const attempts = candidates.slice(0, 2).map(draw);
  const others = otherCandidates(candidates.slice(2), right, draw);
  return section(heading, row([...pairFigures(pair, cell), ...attempts]), others);
}

// The right one is always shown, however low it ranks.
function otherCandidates(others, right, draw) {
  if (!others.length) return [];
  const shown = others.filter((candidate, place) => place < FIRST_CANDIDATES || candidate === right);
  const figures = row(shown.map(draw));
  const button = element("button", {}, `Show all ${others.length}`);
  button.onclick = () => {
    figures.replaceChildren(...others.map(draw));
    button.remove();
    byId("task").focus({ preventScroll: true });
  };
  return [element("h4", {}, "Other candidates"), figures, shown.length < others.length && button];
}

function candidateFigure({ grid, verdict, origins, rank }, answer, cell) {
  const figure = gridFigure(rank <= 2 ? `Attempt ${rank}` : `Rank ${rank}`, grid, cell, answer);
  figure.classList.add("candidate");
  figure.classList.toggle("right", verdict === "right");
  figure.classList.toggle("filler", verdict === "none");
  figure.firstChild.append(element("span", { class: "verdict" }, verdict));
  figure.append(...origins.map(originView));
  return figure;
}

function originView({ name, rank, onlyScored, evidence, program }) {
  const source = onlyScored ? `Only scored by ${name}` : `From ${name}`;
  const facts = name ? [["Rank there", String(rank)], ...evidence] : evidence;
  return element(
    "div",
    { class: "origin" },
    name && element("p", {}, source),
    element("dl", {}, facts.flatMap(([term, text]) => [element("dt", {}, term), element("dd", {}, text)])),
    program && element("details", {}, element("summary", {}, "Program"), element("pre", {}, program)),
  );
}

// A loss curve

function curveFigure({ title, steps, losses }) {
  const logs = losses.map((loss) => Math.log10(Math.max(loss, SMALLEST_LOSS)));
  const lowest = Math.floor(Math.min(...logs));
  const highest = Math.floor(Math.max(...logs)) + 1;
  const right = CHART.width - CHART.right;
  const bottom = CHART.height - CHART.bottom;
  const x = (point) => CHART.left + ((right - CHART.left) * point) / Math.max(logs.length - 1, 1);
  const y = (log) => bottom - ((bottom - CHART.top) * (log - lowest)) / (highest - lowest);
  const label = (x, y, anchor, text) => shape("text", { x, y, "text-anchor": anchor }, text);

  const chart = shape("svg", { viewBox: `0 0 ${CHART.width} ${CHART.height}`, role: "img", "aria-label": title });
  for (let power = lowest; power <= highest; power++) {
    chart.append(shape("line", { x1: CHART.left, x2: right, y1: y(power), y2: y(power) }));
    chart.append(label(CHART.left - 6, y(power) + 4, "end", rounded(10 ** power)));
  }
  chart.append(label(CHART.left, bottom + 16, "start", "step 1"));
  if (steps > 1) chart.append(label(right, bottom + 16, "end", `step ${steps}`));
  chart.append(shape("polyline", { points: logs.map((log, point) => [x(point), y(log)]).join(" ") }));
  chart.append(shape("circle", { cx: x(logs.length - 1), cy: y(logs.at(-1)), r: 3 }));

  const course = element("span", { class: "note" }, `from ${rounded(losses[0])} to ${rounded(losses.at(-1))}`);
  return element("figure", { class: "curve" }, element("figcaption", {}, title, course), chart);
}

const rounded = (value) => String(Number(value.toPrecision(3)));

// The list and its filters

const tasks = index.tasks.map((task, position) => ({ ...task, position, hash: `#${encodeURIComponent(task.id)}` }));
const listed = () => tasks.filter((task) => !task.link.hidden);
const passes = (task, filter) => filter === "All" || task.filters.includes(filter);

function taskLink(task) {
  const cell = fittingCell(task.thumbnail, THUMBNAIL_SIDE);
  const thumbnail = lazyCanvas({ "aria-hidden": true }, (canvas) => paint(canvas, task.thumbnail, cell));
  const id = element("span", { class: "id", title: task.id }, task.id);
  const signs = task.tests.map((kind) => element("span", { "data-kind": kind, title: kind, role: "img" }));
  const link = element("a", { href: task.hash, tabindex: -1 }, thumbnail, id, signs);
  link.onclick = (event) => {
    event.preventDefault();
    openTask(task);
  };
  return link;
}

function filterButton(filter) {
  const count = tasks.filter((task) => passes(task, filter)).length;
  const note = element("span", { class: "note" }, String(count));
  const button = element("button", { value: filter }, filter, " ", note);
  if (filter !== "All") button.dataset.kind = filter;
  button.onclick = () => setFilter(filter);
  return button;
}

function setFilter(filter) {
  state.filter = filter;
  for (const button of byId("filters").children) button.ariaPressed = button.value === filter;
  const wanted = byId("search").value.toLowerCase();
  for (const task of tasks) {
    task.link.hidden = !(passes(task, filter) && task.id.toLowerCase().includes(wanted));
  }
  openTask(listed().includes(state.task) ? state.task : listed()[0]);
}

// Only the open task's link takes the Tab key, so that one press leaves the list.
function openTask(task) {
  const hadFocus = byId("list").contains(document.activeElement);
  if (state.task) Object.assign(state.task.link, { ariaCurrent: false, tabIndex: -1 });
  state.task = task;
  showTask(task ? taskView(task) : [element("p", { class: "note" }, "No task matches.")]);
  byId("task").scrollTop = 0;
  if (!task) return;

  Object.assign(task.link, { ariaCurrent: true, tabIndex: 0 });
  task.link.scrollIntoView({ block: "nearest" });
  if (hadFocus) task.link.focus();
  if (location.hash !== task.hash) history.replaceState(null, "", task.hash);
}

function showTask(nodes) {
  for (const canvas of byId("task").querySelectorAll("canvas")) watcher.unobserve(canvas);
  byId("task").replaceChildren(...nodes);
}

function move(step) {
  const shown = listed();
  const next = shown[shown.indexOf(state.task) + step];
  if (next) openTask(next);
}

const addressedTask = () => tasks.find((task) => task.hash === location.hash);

function followAddress() {
  const task = addressedTask();
  if (!task || task.hash === state.task?.hash) return;
  if (task.link.hidden) {
    byId("search").value = "";
    setFilter("All");
  }
  openTask(task);
}

// The keyboard

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const action = event.target === byId("search") ? searchKeys[event.key] : actionFor(event);
  if (action) {
    event.preventDefault();
    action();
  }
}

const toList = () => (state.task?.link ?? byId("task")).focus();
const listKeys = { ArrowDown: () => move(1), ArrowUp: () => move(-1) };
const searchKeys = { ...listKeys, Enter: toList, Escape: toList };
const pageKeys = {
  j: () => move(1),
  k: () => move(-1),
  ArrowRight: () => move(1),
  ArrowLeft: () => move(-1),
  m: () => byId("marks")?.click(),
  "/": () => byId("search").focus(),
};

function actionFor({ key, target }) {
  const button = byId("filters").children[Number(key) - 1];
  if (button) return () => button.click();
  const isInList = byId("list").contains(target);
  return pageKeys[key] ?? (isInList ? listKeys[key] : null);
}

// The start

for (const task of tasks) task.link = taskLink(task);
byId("list").append(...tasks.map((task) => task.link));
if (index.filters.length) byId("filters").append(...["All", ...index.filters].map(filterButton));

byId("search").addEventListener("input", () => setFilter(state.filter));
byId("marks")?.addEventListener("change", () => {
  for (const canvas of byId("task").querySelectorAll("canvas")) watcher.observe(canvas);
});
addEventListener("hashchange", followAddress);
addEventListener("keydown", onKey);

state.task = addressedTask() ?? tasks[index.first];
setFilter("All");
byId("task").focus({ preventScroll: true });
