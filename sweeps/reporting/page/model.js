// The trials, their columns, and what the reader has chosen. All the scripts of the page share one scope.
"use strict";

const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const trials = data.trials;
const byId = new Map(trials.map((trial) => [trial.id, trial]));
const hasWinner = data.live || trials.some((trial) => trial.winner);
const known = (value) => value !== null && value !== undefined;
const distinct = (values) => [...new Set(values)];
const varies = (column) => distinct(trials.map(column.of)).length > 1;

// Users' text only ever becomes a text node or an attribute.
function element(tag, attributes = {}, ...children) {
  const node = tag.startsWith("svg:") ? document.createElementNS("http://www.w3.org/2000/svg", tag.slice(4)) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== false && known(value)) node.setAttribute(name, value === true ? "" : value);
  }
  for (const child of children.flat()) if (known(child) && child !== false) node.append(child);
  return node;
}

function text(value, digits = 4) {
  if (typeof value !== "number") return value ?? "";
  if (Number.isInteger(value) && Math.abs(value) < 1e15) return String(value);
  const rounded = Number(value.toPrecision(digits));
  return Math.abs(rounded) < 1e-4 || Math.abs(rounded) >= 1e15 ? rounded.toExponential() : String(rounded);
}

function ends(values) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values) if (known(value)) [low, high] = [Math.min(low, value), Math.max(high, value)];
  return [low, high];
}

function isWideApart(values) {
  const [low, high] = ends(values);
  return low > 0 && high > 8 * low;
}

// A column has a key for the reader's choices, a name, `of(trial)`, and `choices` if it has few values or text.
const parameters = data.parameters.map((each, index) => ({ ...each, key: `p:${each.name}`, of: (trial) => trial.values[index] }));
const swept = parameters.filter((each) => each.swept);
const metrics = data.metrics.map((name, index) => {
  const of = (trial) => trial.metrics[index];
  return { name, key: `m:${name}`, numeric: true, of, log: !(name === data.metric && data.maximize) && isWideApart(trials.map(of)) };
});
const score = metrics.find((each) => each.name === data.metric);
const field = (name, property, more = { numeric: true }) => ({ name, key: name, of: (trial) => trial[property], ...more });
const statusColumn = field("status", "status", { choices: distinct(trials.map((trial) => trial.status)) });
const seconds = field("seconds", "seconds");
const seed = field("seed", "seed");
const settings = [...parameters, ...(parameters.some((each) => each.name === "seed") ? [] : [seed])];
const measures = [score, ...metrics.filter((each) => each !== score), seconds];
const filterable = [statusColumn, ...settings.filter(varies), ...measures];
const byKey = new Map([statusColumn, ...settings, ...measures].map((column) => [column.key, column]));
const badness = (trial) => (known(score.of(trial)) ? score.of(trial) * (data.maximize ? -1 : 1) : Infinity);

// It lives in the address, so that it survives a reload and can be sent to someone.
function stateInAddress() {
  const initial = { filters: {}, search: "", picked: [], sort: ["#", 1], chosen: {}, open: null, all: false };
  try {
    return { ...initial, ...JSON.parse(decodeURIComponent(location.hash.slice(1))) };
  } catch {
    return initial; // there is none yet
  }
}
const state = stateInAddress();

const tags = (trial) => [trial.winner && (data.live ? "leading" : "winner"), trial.baseline && "baseline", trial.onFront && "on the front", trial.kept && "kept", trial.breaks && `breaks ${trial.breaks}`].filter(Boolean);

// NAME=VALUE wants that very value. Any other word may stand anywhere in what the trial's row shows, or in its error.
function isFound(trial, word) {
  const [name, ...rest] = word.split("=");
  const [column, wanted] = [[...byKey.values()].find((each) => each.name.toLowerCase() === name), rest.join("=")];
  if (column && wanted) {
    const value = column.of(trial);
    return text(value).toLowerCase() === wanted || (typeof value === "number" && [value, Number(text(value))].includes(Number(wanted)));
  }
  trial.words ??= [trial.id, trial.error, ...tags(trial), ...[...byKey.values()].map((each) => text(each.of(trial)))].join("\n").toLowerCase();
  return trial.words.includes(word);
}

function passes(trial) {
  for (const [key, filter] of Object.entries(state.filters)) {
    const value = byKey.get(key)?.of(trial);
    if (!byKey.has(key)) continue;
    if (filter.among ? !filter.among.includes(value) : !known(value) || value < (filter.low ?? -Infinity) || value > (filter.high ?? Infinity)) return false;
  }
  return state.search.toLowerCase().replace(/\s*=\s*/g, "=").split(/\s+/).every((word) => !word || isFound(trial, word));
}

let shown = trials.filter(passes);
const picked = () => state.picked.map((id) => byId.get(id)).filter(known);
const views = [];

function update(changes = {}) {
  Object.assign(state, changes);
  shown = trials.filter(passes);
  history.replaceState(null, "", `#${encodeURIComponent(JSON.stringify(state))}`);
  for (const view of views) view();
}

function setFilter(column, filter) {
  const filters = { ...state.filters, [column.key]: filter };
  if (!filter || !(filter.among?.length || known(filter.low) || known(filter.high))) delete filters[column.key];
  update({ filters });
}

// Binds a <select> or a checkbox to the state, and gives a function that reads it.
function control(id, initial, options) {
  const input = $(id);
  const property = options ? "value" : "checked";
  for (const [value, label] of options ?? []) input.append(element("option", { value }, label));
  const read = () => {
    const chosen = state.chosen[id];
    return known(chosen) && (!options || options.some(([value]) => value === chosen)) ? chosen : typeof initial === "function" ? initial() : initial;
  };
  input.addEventListener("change", () => update({ chosen: { ...state.chosen, [id]: input[property] } }));
  views.push(() => (input[property] = read()));
  return read;
}

function columnControl(id, columns, initial) {
  const read = control(id, initial?.key, columns.map((each) => [each.key, each.name]));
  return () => byKey.get(read());
}
