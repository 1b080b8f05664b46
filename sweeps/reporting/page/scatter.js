// Plots with a point for each trial.

const MARKS = {
  stopped: ["circle-open", "#8793a5"],
  paused: ["circle-open", "#8793a5"],
  interrupted: ["triangle-up-open", "#cc79a7"],
  running: ["triangle-up", "#009e73"],
  completed: ["circle", PLAIN],
  "breaks require": ["cross", "#d55e00"],
  baseline: ["diamond", null],
  winner: ["star", LEADERS[0]],
};
const kindOf = (trial) => (trial.winner ? "winner" : trial.baseline ? "baseline" : trial.breaks ? "breaks require" : trial.status);
const having = (...columns) => shown.filter((trial) => columns.every((column) => known(column.of(trial))));

function points(group, x, y) {
  return {
    x: group.map((trial) => coordinate(x, x.of(trial))),
    y: group.map((trial) => coordinate(y, y.of(trial))),
    customdata: group.map((trial) => trial.id),
    hovertext: group.map((trial) => hover(trial, x, y)),
    hoverinfo: "text",
    mode: "markers",
  };
}

// The later kinds lie on top. Within a kind, the better trial does.
function pointsByKind(group, x, y) {
  const order = (trial) => Object.keys(MARKS).indexOf(kindOf(trial));
  const drawn = onTop([...group].reverse().sort((a, b) => order(a) - order(b)), x, y);
  return distinct(drawn.map(kindOf)).map((name) => {
    const own = drawn.filter((trial) => kindOf(trial) === name);
    const [symbol, colour] = MARKS[name] ?? ["x", "#d1342f"];
    const size = own.map((trial) => (trial.winner ? 15 : trial.baseline || state.picked.includes(trial.id) ? 13 : 8));
    return { ...points(own, x, y), name, marker: { symbol, size, color: colour ?? theme("text"), opacity: 0.9, line: { width: symbol.endsWith("open") ? 1.5 : 0 } } };
  });
}

const axesOf = (group, x, y) => ({ xaxis: axisOf(x, group.map(x.of)), yaxis: axisOf(y, group.map(y.of)), showlegend: true });

for (const parameter of swept.slice(0, 12)) {
  const card = element("section", { class: "card" }, element("h3", {}, `Score against ${parameter.name}`), element("p", { class: "caption" }), element("div", { class: "plot" }));
  $("by-parameter").append(card);
  plotIn(card, () => {
    const scored = having(parameter, score);
    if (!scored.length) return { caption: "No trial shown has a score." };
    const unscored = having(parameter).filter((trial) => !known(score.of(trial)) && !["running", "interrupted"].includes(trial.status));
    const edge = { name: "", numeric: true, of: () => (data.maximize ? 0.015 : 0.985) };
    const atEdge = pointsByKind(unscored, parameter, edge).map((trace) => ({ ...trace, yaxis: "y2", cliponaxis: false, hovertext: trace.customdata.map((id) => hover(byId.get(id))) }));
    const layout = { ...axesOf(scored, parameter, score), yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true }, height: 360 };
    const remark = unscored.length ? ` Marks along the ${data.maximize ? "bottom" : "top"} have no score.` : "";
    return { caption: `Follow the ${data.maximize ? "highest" : "lowest"} points.${remark}`, traces: [...pointsByKind(scored, parameter, score), ...atEdge], layout };
  });
}

// Any measure against any other.

function isBetterHigh(column) {
  const limit = data.limits.find((each) => each.name === column.name);
  const objective = data.objectives.find((each) => each.name === column.name);
  if (objective) return objective.maximize;
  return limit ? limit.comparison.includes(">") : !/loss|err|latency|time|sec|_ms|_mb|mem|size|perplexity|ppl|mse|mae|cost|norm/i.test(column.name);
}

const DIRECTIONS = [["low", "lower is better"], ["high", "higher is better"]];
const weighed = [...data.objectives, ...data.limits].map(({ name }) => metrics.find((each) => each.name === name));
const tradeX = columnControl("trade-x", measures, weighed.find((each) => each && each !== score) ?? seconds);
const tradeY = columnControl("trade-y", measures, score);
const [signX, signY] = [["trade-x", tradeX], ["trade-y", tradeY]].map(([id, column]) => {
  $(id).addEventListener("input", () => delete state.chosen[`${id}-goal`]);
  const read = control(`${id}-goal`, () => (isBetterHigh(column()) ? "high" : "low"), DIRECTIONS);
  return () => (read() === "high" ? -1 : 1);
});

function bestTradeOffs(group, x, y) {
  const [first, second] = [(trial) => signX() * x.of(trial), (trial) => signY() * y.of(trial)];
  const rows = group.map((trial) => [first(trial), second(trial), trial]).sort((a, b) => a[0] - b[0] || a[1] - b[1]);
  let best = Infinity;
  return rows.filter(([, value]) => value < best && ((best = value), true)).map((row) => row[2]);
}

plotIn($("trade-offs"), () => {
  const [x, y] = [tradeX(), tradeY()];
  const group = having(x, y);
  if (!group.length) return { caption: "No trial shown has both." };
  const completed = group.filter((trial) => trial.status === "completed" && !(data.objectives.length > 1 && trial.breaks));
  const front = { ...points(bestTradeOffs(completed.length ? completed : group, x, y), x, y), name: "best trade-offs", mode: "lines+markers", hoverinfo: "skip" };
  const style = { line: { color: LEADERS[2], shape: "hv", width: 1.5 }, marker: { symbol: "circle-open", size: 17 } };
  const limits = data.limits.flatMap((limit) => [["x", x], ["y", y]].filter(([, column]) => column.name === limit.name).map(([axis]) => ({ ...limit, axis })));
  const shapes = limits.map(({ axis, bound, text: words }) => {
    const other = axis === "x" ? "y" : "x";
    const place = { [`${axis}0`]: bound, [`${axis}1`]: bound, [`${other}ref`]: "paper", [`${other}0`]: 0, [`${other}1`]: 1 };
    return { type: "line", ...place, line: { color: "#d55e00", dash: "dash" }, showlegend: true, name: label(words, 40) };
  });
  const caption = `The line joins the ${completed.length ? "completed " : ""}trials that no other beats on both.`;
  return { caption, traces: [{ ...front, ...style }, ...pointsByKind(group, x, y)], layout: { ...axesOf(group, x, y), shapes, height: innerWidth < 500 ? 460 : 380 } };
});

// The score over two parameters.

const named = (pattern) => swept.find((each) => pattern.test(each.name));
const firstOfPair = named(/batch.size$/) ?? swept[0];
const pairX = columnControl("pair-x", swept, firstOfPair);
const pairY = columnControl("pair-y", swept, [named(/(learning.rate|^lr)$/), ...swept].find((each) => each && each !== firstOfPair));

plotIn($("pair"), () => {
  $("pair").querySelector(".controls").hidden = swept.length < 2;
  if (swept.length < 2) return { caption: "This needs two swept parameters." };
  const [x, y] = [pairX(), pairY()];
  const worstFirst = having(x, y, score).sort((a, b) => badness(b) - badness(a));
  if (!worstFirst.length) return { caption: "No trial shown has a score and both parameters." };
  const group = onTop(worstFirst, x, y);
  // The worst quarter shares one colour, or a few bad trials would use up the scale.
  const [cmin, cmax] = ends(group.slice(Math.floor(group.length / 4)).map(score.of));
  const marker = {
    color: group.map(score.of),
    symbol: group.map((trial) => (trial.winner ? "star" : trial.baseline ? "diamond" : "circle")),
    size: group.map((trial) => (trial.winner ? 22 : group.length > 200 ? 9 : 15)),
    ...{ cmin, cmax, colorscale: "Viridis", reversescale: !data.maximize, opacity: 1, line: { color: theme("muted"), width: 1 } },
    colorbar: { thickness: 10, outlinewidth: 0, title: { text: label(score.name), side: "right" } },
  };
  const remark = group.length < worstFirst.length ? " Where trials share a place, the best is shown." : "";
  return { caption: `Yellow is best.${remark}`, traces: [{ ...points(group, x, y), marker }], layout: { ...axesOf(group, x, y), showlegend: false, height: 380 } };
});
