"use strict";
// Text from the journal enters the page only through `element` and the canvas, so it is never markup.

const LISTED_RUNS = 200;
const CAUSES = 8;
const LANE_HEIGHT = 28;
const AXIS_HEIGHT = 20;
const LABEL_WIDTH = 170;
const SEVERITIES = ["ok", "interrupted", "failed"];

const byId = (id) => document.getElementById(id);
const canvas = byId("canvas");
const page = { journals: [], runs: [], runsByHash: new Map(), matches: [], lanes: [], marks: [], whole: [0, 1], view: [0, 1], chosen: null };

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat().filter((child) => child !== null && child !== undefined));
  return made;
}

// The data

const unpacked = new WeakMap();

function unpack(node) {
  if (!unpacked.has(node)) {
    const bytes = Uint8Array.from(atob(node.textContent), (char) => char.charCodeAt(0));
    unpacked.set(node, new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"))).json());
  }
  return unpacked.get(node);
}

const chunksOf = (table) => [...document.querySelectorAll(`script.${table}`)];
// A run's id is unique only within its journal.
const hashOf = ({ journal, id }) => (journal ? `#run=${id}&journal=${journal + 1}` : `#run=${id}`);

async function detailsOf(run) {
  return (await unpack(page.journals[run.journal].runs[run.chunk]))[run.id];
}

async function changeAt({ journal }, position) {
  const chunk = page.journals[journal].changes.findLast((node) => Number(node.dataset.first) <= position);
  return chunk && (await unpack(chunk))[position];
}

const iso = (microseconds) => new Date(microseconds / 1000).toISOString();
const clock = (microseconds) => iso(microseconds).slice(11, 23);
const length = (microseconds) => (microseconds < 1e6 ? `${(microseconds / 1e3).toFixed(1)} ms` : `${(microseconds / 1e6).toFixed(2)} s`);

// The timeline

const plotWidth = () => Math.max(1, canvas.clientWidth - LABEL_WIDTH);
const xOf = (time) => LABEL_WIDTH + ((time - page.view[0]) / (page.view[1] - page.view[0])) * plotWidth();
const timeAt = (x) => page.view[0] + ((x - LABEL_WIDTH) / plotWidth()) * (page.view[1] - page.view[0]);
const isInView = (run) => run.start <= page.view[1] && run.start + run.length >= page.view[0];

function drawTimeline(runs) {
  const height = page.lanes.length * LANE_HEIGHT + AXIS_HEIGHT;
  canvas.style.height = `${height}px`;
  [canvas.width, canvas.height] = [canvas.clientWidth * devicePixelRatio, height * devicePixelRatio];
  const pen = canvas.getContext("2d");
  const style = getComputedStyle(document.body);
  const fill = (colour, ...box) => {
    pen.fillStyle = style.getPropertyValue(`--${colour}`);
    pen.fillRect(...box);
  };
  const write = (text, x, y, width) => {
    pen.fillStyle = style.getPropertyValue("--quiet");
    pen.fillText(text, x, y, width);
  };
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "12px system-ui, sans-serif";

  // Each pixel shows its worst run, so that drawing costs the same however many there are.
  const width = plotWidth();
  const pixels = page.lanes.map(() => new Uint8Array(width));
  for (const run of runs) {
    const first = Math.max(0, Math.floor(xOf(run.start)) - LABEL_WIDTH);
    const last = Math.min(width - 1, Math.max(first + 1, Math.floor(xOf(run.start + run.length)) - LABEL_WIDTH));
    for (let x = first; x <= last; x++) pixels[run.lane][x] = Math.max(pixels[run.lane][x], run.severity + 1);
  }
  page.lanes.forEach((name, lane) => {
    const top = lane * LANE_HEIGHT;
    fill("panel", LABEL_WIDTH, top + 2, width, LANE_HEIGHT - 4);
    write(name, 0, top + 18, LABEL_WIDTH - 10);
    pixels[lane].forEach((worst, x) => worst && fill(SEVERITIES[worst - 1], LABEL_WIDTH + x, top + 6, 1, LANE_HEIGHT - 12));
  });

  const bottom = height - AXIS_HEIGHT;
  for (const [time, mark] of page.marks.filter(([time]) => time >= page.view[0] && time <= page.view[1])) {
    fill(mark === "gap" ? "failed" : "quiet", xOf(time), 0, 1, bottom);
  }
  for (let x = LABEL_WIDTH; x < LABEL_WIDTH + width - 80; x += 150) {
    fill("line", x, bottom, 1, 6);
    write(clock(timeAt(x)), x + 4, height - 5);
  }
  if (page.chosen && isInView(page.chosen)) {
    fill("text", Math.max(LABEL_WIDTH, xOf(page.chosen.start)) - 1, page.chosen.lane * LANE_HEIGHT, 3, LANE_HEIGHT);
  }
}

function setView(start, span) {
  const [first, last] = page.whole;
  const shown = Math.min(last - first, Math.max(span, 1000));
  const from = Math.min(Math.max(start, first), last - shown);
  page.view = [from, from + shown];
  render();
}

function listenToTimeline() {
  canvas.addEventListener("wheel", (event) => {
    event.preventDefault();
    const [pivot, factor] = [timeAt(Math.max(event.offsetX, LABEL_WIDTH)), Math.exp(Math.max(-1, Math.min(1, event.deltaY / 300)))];
    setView(pivot - (pivot - page.view[0]) * factor, (page.view[1] - page.view[0]) * factor);
  });
  let drag = null;
  canvas.addEventListener("pointerdown", (event) => (drag = { x: event.clientX, view: page.view, hasMoved: false }));
  addEventListener("pointermove", (event) => {
    if (!drag || !(drag.hasMoved ||= Math.abs(event.clientX - drag.x) > 3)) return;
    const span = drag.view[1] - drag.view[0];
    setView(drag.view[0] - ((event.clientX - drag.x) / plotWidth()) * span, span);
  });
  addEventListener("pointerup", (event) => {
    if (drag && !drag.hasMoved && event.target === canvas) chooseNear(timeAt(event.offsetX), Math.floor(event.offsetY / LANE_HEIGHT));
    drag = null;
  });
}

function chooseNear(time, lane) {
  const distance = (run) => Math.max(run.start - time, time - run.start - run.length, 0);
  const inLane = page.matches.filter((run) => run.lane === lane && isInView(run));
  if (inLane.length) location.hash = hashOf(inLane.reduce((near, run) => (distance(run) < distance(near) ? run : near)));
}

// The list and the search

function search() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  page.matches = page.runs.filter((run) => words.every((word) => word === String(run.id) || run.text.includes(word)));
  render();
}

function render() {
  const runs = page.matches.filter(isInView);
  drawTimeline(runs);
  byId("range").textContent = `${iso(page.view[0])} to ${iso(page.view[1])}`;
  const cut = runs.length > LISTED_RUNS ? `; the first ${LISTED_RUNS} are listed, so zoom or search for others` : "";
  byId("count").textContent = `${runs.length} of ${page.runs.length} runs${cut}`;
  const row = (run) => element("li", {}, element("a", { href: hashOf(run), ariaCurrent: run === page.chosen ? "true" : null },
    element("span", { className: "quiet" }, clock(run.start)),
    element("span", { title: run.controller }, run.object),
    element("span", { className: SEVERITIES[run.severity] }, run.ending)));
  byId("list").replaceChildren(...runs.slice(0, LISTED_RUNS).map(row));
}

// The chosen run

function fieldsOf(change) {
  const line = ([field, before, after]) => element("div", {}, `${field}: `,
    before === null ? null : element("del", {}, before), " ", after === null ? null : element("ins", {}, after));
  const more = change?.more ? element("div", { className: "quiet" }, `and ${change.more} more`) : null;
  return change?.fields.length ? element("div", { className: "fields" }, change.fields.map(line), more) : null;
}

function authorOf({ author }) {
  if (author === "outside") return "from outside";
  if (author === "host") return "by the host service";
  const run = page.runsByHash.get(hashOf(author));
  return run ? ["by ", element("a", { href: hashOf(run) }, `run ${run.id}`), ` of ${run.controller} for ${run.object}`] : `by run ${author.id}`;
}

const changeItem = (change, withFields) => element("li", {}, `${change.object} was ${change.event} `, authorOf(change), withFields ? fieldsOf(change) : null);

async function triggerItem(run, [text, position]) {
  const change = position && (await changeAt(run, position));
  return change ? changeItem(change, true) : element("li", {}, text);
}

async function stepItem(run, [position, offset, name, text, content, made]) {
  const head = [element("span", { className: "at", title: `#${position}` }, length(offset)), element("span", { className: "step" }, name), text];
  const body = content === null ? head : element("details", {}, element("summary", {}, head), element("pre", {}, content));
  return element("li", {}, body, made ? fieldsOf(await changeAt(run, made)) : null);
}

// Follows each run's first trigger back, until a change from outside.
async function causesOf(run) {
  const items = [];
  while (run && items.length < CAUSES) {
    const { triggers } = await detailsOf(run);
    const position = triggers.find(([, position]) => position)?.[1];
    const change = position && (await changeAt(run, position));
    items.push(change ? changeItem(change, items.length > 0) : element("li", {}, `run ${run.id} was triggered by ${triggers.map(([text]) => text).join(", ")}`));
    run = change && page.runsByHash.get(hashOf(change.author));
  }
  return items;
}

async function showChosen() {
  const run = (page.chosen = page.runsByHash.get(location.hash));
  render();
  if (!run) return;
  const { triggers, steps, outcome } = await detailsOf(run);
  const section = (title, items) => [element("h3", {}, title), element("ol", { className: title.toLowerCase() }, items.length ? items : "None")];
  const parts = [
    element("h2", {}, `Run ${run.id} of ${run.controller} for ${run.object}`),
    element("p", { className: "quiet" }, `${iso(run.start)}, ${length(run.length)}`),
    element("p", { className: SEVERITIES[run.severity] }, outcome),
    ...section("Triggers", await Promise.all(triggers.map((trigger) => triggerItem(run, trigger)))),
    ...section("Steps", await Promise.all(steps.map((step) => stepItem(run, step)))),
    ...section("Causes", await causesOf(run)),
  ];
  if (run === page.chosen) byId("details").replaceChildren(...parts);
}

async function main() {
  const { journals, names, runs, marks } = await unpack(chunksOf("index")[0]);
  const numbered = (text, journal) => (journals.length > 1 ? `${text} (${journal + 1})` : text);
  page.journals = journals.map((_, journal) => ({ runs: chunksOf(`runs-${journal}`), changes: chunksOf(`changes-${journal}`) }));
  page.runs = runs.map(([id, start, length, numbers]) => {
    const [[name, object, ending], [journal, chunk]] = [numbers.slice(0, 3).map((number) => names[number]), numbers.slice(3)];
    const controller = numbered(name, journal);
    const severity = { done: 0, requeue: 0, interrupted: 1 }[ending] ?? 2;
    const text = `${controller} ${object} ${ending} ${severity === 2 ? "failed" : ""}`.toLowerCase();
    return { id, start, length, controller, object, ending, severity, text, journal, chunk };
  }).sort((a, b) => a.start - b.start || a.id - b.id);
  page.lanes = [...new Set(page.runs.map((run) => run.controller))].sort();
  for (const run of page.runs) run.lane = page.lanes.indexOf(run.controller);
  page.runsByHash = new Map(page.runs.map((run) => [hashOf(run), run]));
  const first = page.runs.reduce((first, run) => Math.min(first, run.start), page.runs[0]?.start ?? 0);
  const last = page.runs.reduce((last, run) => Math.max(last, run.start + run.length), first + 1000);
  const margin = (last - first) / 100;
  page.view = page.whole = [first - margin, last + margin];
  page.marks = marks;

  byId("title").textContent = journals.map(numbered).join(", ");
  byId("search").addEventListener("input", search);
  byId("reset").addEventListener("click", () => setView(-Infinity, Infinity));
  addEventListener("hashchange", showChosen);
  addEventListener("resize", render);
  listenToTimeline();
  search();
  await showChosen();
}

const loaded = main();
