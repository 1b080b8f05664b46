// What the address and printing ask for.

addEventListener("hashchange", () => update(stateInAddress()));

addEventListener("beforeprint", () => {
  document.documentElement.classList.add("printing");
  update();
  drawRanking(true);
  drawStale([...stale.keys()]);
  // A wide table shrinks, so that no number is broken across lines or cut off.
  for (const table of document.querySelectorAll("table")) table.style.zoom = Math.min(1, table.parentElement.clientWidth / table.offsetWidth) || 1;
});
addEventListener("afterprint", () => {
  document.documentElement.classList.remove("printing");
  for (const table of document.querySelectorAll("table")) table.style.zoom = "";
  update();
});

$("filter-panel").open = innerWidth > 700 && filterable.length <= 16;
update();
