// Ties the controls to the charts, and sorts the tables.
/* global byId, drawTimeline, drawNodes, drawJobs */

/** @param {HTMLTableCellElement} heading */
function sortBy(heading) {
  const table = /** @type {HTMLTableElement} */ (heading.closest("table"));
  const isNumeric = heading.classList.contains("number");
  const isDescending = heading.ariaSort ? heading.ariaSort === "ascending" : isNumeric;
  table.querySelectorAll("th").forEach((other) => other.removeAttribute("aria-sort"));
  heading.ariaSort = isDescending ? "descending" : "ascending";
  const rows = [...table.tBodies[0].rows].sort((first, second) => {
    const [a, b] = (isDescending ? [second, first] : [first, second]).map((row) => row.cells[heading.cellIndex]);
    if (isNumeric) return Number(a.dataset.number ?? -1) - Number(b.dataset.number ?? -1);
    return (a.textContent ?? "").localeCompare(b.textContent ?? "", undefined, { numeric: true });
  });
  table.tBodies[0].append(...rows);
}

/**
 * @param {JobCharts} job
 * @param {() => void} redraw
 */
function timelineWithControls(job, redraw) {
  const [node, stack] = ["node", "stack"].map((id) => /** @type {HTMLSelectElement} */ (byId(id)));
  node.append(...job.nodes.map(({ name }) => new Option(name)));
  node.selectedIndex = job.first_node;
  node.onchange = stack.onchange = redraw;
  /** @param {number} index */
  const choose = (index) => {
    node.selectedIndex = index;
    redraw();
  };
  return () =>
    drawTimeline(job, job.nodes[node.selectedIndex], stack.value, ({ scales: { x } }) => {
      if (job.nodes.length > 1) drawNodes(job, node.selectedIndex, [x.min ?? 0, x.max ?? job.seconds], choose);
    });
}

function start() {
  /** @type {JobCharts | JobPoint[]} */
  const data = JSON.parse(byId("data").textContent ?? "");
  /** @type {uPlot | undefined} */
  let plot;
  const redraw = () => {
    const { min, max } = plot?.scales.x ?? {};
    plot?.destroy();
    plot = draw?.();
    if (typeof min === "number" && typeof max === "number") plot?.setScale("x", { min, max });
  };
  const hasChart = document.getElementById("chart") !== null;
  const draw = !hasChart ? undefined : Array.isArray(data) ? () => drawJobs(data) : timelineWithControls(data, redraw);

  const { classList } = document.documentElement;
  classList.toggle("dark", matchMedia("(prefers-color-scheme: dark)").matches);
  byId("theme").onclick = () => {
    classList.toggle("dark");
    redraw();
  };
  addEventListener("resize", redraw);
  redraw();
  document.querySelectorAll("th").forEach((heading) => heading.addEventListener("click", () => sortBy(heading)));
}

start();
