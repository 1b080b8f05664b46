"use strict";

const axis = { automargin: true, title: { standoff: 12 }, gridcolor: "#edf0f5", zeroline: false, exponentformat: "e", minorloglabels: "complete", ticklabelstandoff: 4 };
const template = {
  layout: {
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#1c2430" },
    colorway: ["#0072b2", "#009e73", "#cc79a7", "#d55e00", "#56b4e9"],
    margin: { l: 10, r: 10, t: 30, b: 10 },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    hovermode: "closest",
    xaxis: axis,
    yaxis: axis,
  },
};

for (const plot of document.querySelectorAll(".plot")) {
  const { data, layout } = JSON.parse(plot.nextElementSibling.textContent);
  plot.style.height = `${layout.height ?? 320}px`;
  delete layout.height;
  Plotly.newPlot(plot, data, { ...layout, template }, { responsive: true, displayModeBar: false });
}

function sortRows(heading) {
  const body = heading.closest("table").tBodies[0];
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const keyed = [...body.rows].map((row) => {
    const cell = row.cells[heading.cellIndex];
    return { row, text: cell.textContent, value: Number(cell.dataset.value) };
  });
  // Empty cells stay last in either direction.
  keyed.sort((a, b) => !a.text - !b.text || sign * (a.value - b.value || a.text.localeCompare(b.text, "en", { numeric: true })));
  body.append(...keyed.map((each) => each.row));
}

for (const heading of document.querySelectorAll("th")) heading.addEventListener("click", () => sortRows(heading));
