// The file is rewritten while the sweep runs. The page reloads when it is left alone, and keeps the reader's place.

const RELOAD_SECONDS = 30;
const folds = () => [...document.querySelectorAll("details")];
const panes = () => [document.scrollingElement, ...document.querySelectorAll(".scroll, dialog, dialog pre")];

if (state.place) {
  folds().forEach((fold, at) => (fold.open = state.place.open[at] ?? fold.open));
  drawStale([...stale.keys()]); // so that all has its height
  panes().forEach((pane, at) => pane.scrollTo(...(state.place.scrolled[at] ?? [0, 0])));
  history.scrollRestoration = "auto";
  update({ place: undefined });
}

function reload() {
  if (!getSelection().isCollapsed) return postpone();
  history.scrollRestoration = "manual";
  update({ place: { open: folds().map((fold) => fold.open), scrolled: panes().map((pane) => [pane.scrollLeft, pane.scrollTop]) } });
  location.reload();
}

let timer;
function postpone() {
  clearTimeout(timer);
  timer = setTimeout(reload, RELOAD_SECONDS * 1000);
}

function showAge() {
  const seconds = Math.max(Math.round(Date.now() / 1000 - data.written), 0);
  $("age").textContent = `This page was written ${seconds < 120 ? `${seconds} s` : `${Math.round(seconds / 60)} min`} ago.`;
}

if (data.live) {
  for (const name of ["pointermove", "pointerdown", "touchmove", "keydown", "wheel"]) addEventListener(name, postpone, { passive: true });
  postpone();
  showAge();
  setInterval(showAge, 1000);
}
