// The ranking, the comparison of picked trials, and sorting the fixed tables.

const FIRST_ROWS = 50;
const compare = (a, b) => (typeof a === "number" && typeof b === "number" ? a - b : String(a).localeCompare(String(b), "en", { numeric: true }));
// Empty cells stay last in either direction.
const ordered = (rows, of, sign) => [...rows].sort((a, b) => !known(of(a)) - !known(of(b)) || sign * compare(of(a), of(b)));
const progress = (trial) => (trial.epochsPlanned ? `${text(trial.epochsRun)}/${trial.epochsPlanned}` : text(trial.epochsRun));
const opener = (trial) => element("button", { class: "link", "data-trial": trial.id, click: () => update({ open: trial.id }) }, trial.id);
const errorColumn = { name: "error", key: "error", of: (trial) => trial.cause || null };
const epochsColumn = { ...field("epochs_run", "epochsRun"), shown: progress };
const bestEpoch = field("best_epoch", "bestEpoch");
const [rankColumn, idColumn] = [field("#", "rank"), field("trial_id", "id")];
const rankingColumns = [idColumn, rankColumn, score, statusColumn, bestEpoch, epochsColumn, ...settings.filter((each) => each.swept || varies(each)), ...measures.slice(1), errorColumn].filter(
  (column) => column === idColumn || trials.some((trial) => known(column.of(trial))),
);
const cellText = (column, trial) => column.shown?.(trial) ?? clipped(text(column.of(trial)), 200);

function pickBox(trial) {
  const change = ({ target }) => update({ picked: target.checked ? [...state.picked, trial.id] : state.picked.filter((id) => id !== trial.id) });
  return element("input", { type: "checkbox", "aria-label": `compare ${trial.id}`, "data-trial": trial.id, checked: state.picked.includes(trial.id), change });
}

$("ranking").tHead.append(
  element("tr", {}, rankingColumns.map((column) => {
    const click = () => update({ sort: [column.key, state.sort[0] === column.key ? -state.sort[1] : 1] });
    return element("th", { scope: "col" }, element("button", { click }, column.name));
  })),
);

function drawRanking(all = state.all) {
  const [by, sign] = [rankingColumns.find((column) => column.key === state.sort[0]) ?? rankColumn, state.sort[1]];
  [...$("ranking").tHead.rows[0].cells].forEach((cell, at) => (cell.ariaSort = rankingColumns[at] === by ? (sign > 0 ? "ascending" : "descending") : null));
  const cell = (column, trial) => {
    if (column === idColumn) return element("th", { scope: "row" }, pickBox(trial), opener(trial));
    return element("td", { class: column === errorColumn && "wordy" }, cellText(column, trial), column === statusColumn && tags(trial).map((tag) => element("span", { class: "tag" }, tag)));
  };
  const rows = ordered(shown, by.of, sign).slice(0, all ? Infinity : FIRST_ROWS);
  const focused = $("ranking").tBodies[0].contains(document.activeElement) && document.activeElement;
  const body = element("tbody", {}, rows.map((trial) => element("tr", { class: trial.winner && "winner" }, rankingColumns.map((column) => cell(column, trial)))));
  $("ranking").tBodies[0].replaceWith(body);
  if (focused) body.querySelector(`${focused.tagName}[data-trial="${CSS.escape(focused.dataset.trial)}"]`)?.focus({ preventScroll: true });
  $("more").hidden = rows.length === shown.length;
  $("more").textContent = `Show all ${shown.length} rows`;
}

$("more").addEventListener("click", () => update({ all: true }));
$("unpick").addEventListener("click", () => update({ picked: [] }));
views.push(drawRanking, () => {
  const group = picked();
  $("comparison").hidden = !group.length;
  const differing = settings.filter((column) => distinct(group.map(column.of)).length > 1);
  const same = settings.filter((column) => !differing.includes(column) && group.length && known(column.of(group[0])));
  const row = (column, kind) => element("tr", { class: kind }, element("th", { scope: "row" }, column.name), group.map((trial) => element("td", {}, cellText(column, trial))));
  const results = [statusColumn, ...measures, bestEpoch, epochsColumn].filter((column) => group.some((trial) => known(column.of(trial))));
  $("compared").replaceChildren(
    element("thead", {}, element("tr", {}, element("th"), group.map((trial) => element("th", { scope: "col" }, opener(trial))))),
    element("tbody", {}, differing.map((column) => row(column, "differs")), results.map((column) => row(column))),
  );
  const shared = same.map((column) => `${column.name}=${cellText(column, group[0])}`).join(" ");
  $("comparison").querySelector(".caption").textContent = `${differing.length ? "The settings that differ are marked. " : ""}${shared && `In common: ${shared}`}`;
});

for (const heading of document.querySelectorAll("table.fixed thead th")) {
  heading.addEventListener("click", () => {
    const [body, sign] = [heading.closest("table").tBodies[0], heading.ariaSort === "ascending" ? -1 : 1];
    for (const other of heading.parentElement.cells) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const of = ({ cells: { [heading.cellIndex]: cell } }) => ("value" in cell.dataset ? Number(cell.dataset.value) : cell.textContent || null);
    body.append(...ordered(body.rows, of, sign));
  });
}
