// What the charts share. The scripts are joined into one, and users' text only ever becomes text nodes.
/* exported byId, colour, size, duration, showTip, hideTip, setLegend, makeChart, drawLevel, drawLabel, CHART_MARGIN */

/**
 * @typedef {{name: string, rest: boolean, mib: number[]}} Series
 * @typedef {{t: number, seconds: number, text: string}} Marker
 * @typedef {{name: string, peak: number, peak_t: number, limit: number | null, overview: number[],
 *   stacks: Record<string, Series[]> | null, kills: Marker[], steps: Marker[]}} NodeCharts
 * @typedef {{seconds: number, first_node: number, nodes: NodeCharts[], marks: Marker[]}} JobCharts
 * @typedef {{id: string, peak: number | null, limit: number | null, ran_out: boolean}} JobPoint
 * @typedef {{text: string, value?: string, colour?: string}} Entry
 */

const CHART_MARGIN = { left: 76, right: 16 };
const FONT = "system-ui, sans-serif";

/** @param {string} id */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {string} name */
function colour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}

/** @param {number} mib */
function size(mib) {
  const [value, unit] = mib >= 2 ** 20 ? [mib / 2 ** 20, "TiB"] : mib >= 1024 ? [mib / 1024, "GiB"] : [mib, "MiB"];
  return `${Number(value.toFixed(value < 1 ? 2 : value < 100 ? 1 : 0))} ${unit}`;
}

/** @param {number} seconds */
function duration(seconds) {
  if (seconds < 60) return `${Number(seconds.toFixed(2))}s`;
  const whole = Math.round(seconds);
  const counts = [whole / 86400, (whole / 3600) % 24, (whole / 60) % 60, whole % 60].map(Math.floor);
  return counts.map((count, i) => (count ? count + "dhms"[i] : "")).join("");
}

/** @param {Entry} entry */
function named(entry) {
  const span = document.createElement("span");
  if (entry.colour) {
    const swatch = span.appendChild(document.createElement("span"));
    swatch.className = "swatch";
    swatch.style.background = entry.colour;
  }
  span.append(entry.text);
  return span;
}

/**
 * @param {Element} over
 * @param {number} left
 * @param {number} top
 * @param {Entry[]} entries
 */
function showTip(over, left, top, entries) {
  const tip = byId("tip");
  tip.replaceChildren();
  for (const entry of entries) {
    tip.appendChild(document.createElement("div")).append(named(entry), named({ text: entry.value ?? "" }));
  }
  tip.hidden = false;
  const box = over.getBoundingClientRect();
  const x = left > box.width / 2 ? left - tip.offsetWidth - 14 : left + 14;
  tip.style.left = `${Math.max(0, scrollX + box.left + x)}px`;
  tip.style.top = `${scrollY + box.top + Math.min(top, box.height - tip.offsetHeight)}px`;
}

function hideTip() {
  byId("tip").hidden = true;
}

/** @param {Entry[]} entries */
function setLegend(entries) {
  byId("legend").replaceChildren();
  entries.forEach((entry) => byId("legend").appendChild(document.createElement("li")).append(named(entry)));
}

/**
 * Kept inside the plot, with a halo so that it can be read on any layer.
 * @param {uPlot} plot
 * @param {string} text
 * @param {number} x
 * @param {number} y
 * @param {string} ink
 */
function drawLabel({ ctx, bbox }, text, x, y, ink) {
  ctx.save();
  ctx.font = `${12 * devicePixelRatio}px ${FONT}`;
  ctx.textAlign = "left";
  ctx.textBaseline = "middle";
  ctx.lineJoin = "round";
  ctx.lineWidth = 3 * devicePixelRatio;
  ctx.strokeStyle = colour("card");
  ctx.fillStyle = ink;
  const left = Math.max(bbox.left + 4, Math.min(x, bbox.left + bbox.width - ctx.measureText(text).width - 4));
  ctx.strokeText(text, left, y);
  ctx.fillText(text, left, y);
  ctx.restore();
}

/**
 * @param {uPlot} plot
 * @param {number} limit
 */
function drawLevel(plot, limit) {
  const { ctx, bbox } = plot;
  const y = plot.valToPos(limit, "y", true);
  if (y < bbox.top) return;
  ctx.save();
  ctx.setLineDash([6 * devicePixelRatio, 4 * devicePixelRatio]);
  ctx.lineWidth = 1.5 * devicePixelRatio;
  ctx.strokeStyle = colour("alarm");
  ctx.stroke(new Path2D(`M${bbox.left} ${y}h${bbox.width}`));
  ctx.restore();
  drawLabel(plot, `limit ${size(limit)}`, bbox.left + 14 * devicePixelRatio, y + 11 * devicePixelRatio, colour("alarm"));
}

/**
 * The page's one zoomable chart.
 * @param {{data: uPlot.AlignedData, series: uPlot.Series[], whole: [number, number], peak: number, limit: number | null,
 *   steps: number[], label: (x: number) => string, entries: (x: number) => Entry[], draw: (plot: uPlot) => void}} chart
 */
function makeChart(chart) {
  const element = byId("chart");
  const reset = /** @type {HTMLButtonElement} */ (byId("reset"));
  const [first, last] = chart.whole;
  // A limit far above the peak would flatten the chart.
  const top = Math.max(chart.peak, chart.limit !== null && chart.limit < chart.peak * 2.5 ? chart.limit : 0, 0.1) * 1.12;
  const axis = { stroke: colour("dim"), font: `12px ${FONT}`, ticks: { show: false }, grid: { stroke: colour("rule"), width: 1 } };
  const sizes = [0.1, 0.5, ...[1, 1024, 2 ** 20].flatMap((unit) => [1, 2, 5, 10, 20, 50, 100, 200, 512].map((n) => n * unit))];
  /** @param {uPlot} plot */
  const hover = (plot) => {
    const { left = -1, top = 0 } = plot.cursor;
    if (left < 0) hideTip();
    else showTip(plot.over, left, top, chart.entries(plot.posToVal(left, "x")));
  };
  /** @param {uPlot} plot */
  const view = (plot) => [plot.scales.x.min ?? first, plot.scales.x.max ?? last];

  element.replaceChildren();
  const plot = new uPlot(
    {
      width: element.clientWidth,
      height: 350,
      padding: [26, CHART_MARGIN.right, 0, 0],
      legend: { show: false },
      cursor: { y: false, points: { show: false } },
      scales: { x: { time: false, min: first, max: last }, y: { range: [0, top] } },
      axes: [
        { ...axis, size: 30, space: 90, incrs: chart.steps, values: (_, ticks) => ticks.map(chart.label) },
        { ...axis, size: CHART_MARGIN.left, space: 40, incrs: sizes, values: (_, ticks) => ticks.map(size) },
      ],
      series: [{}, ...chart.series],
      hooks: {
        setCursor: [hover],
        draw: [
          (plot) => {
            const [min, max] = view(plot);
            reset.disabled = max - min >= (last - first) * 0.999;
            element.dataset.view = `${min} ${max}`;
            if (chart.limit !== null) drawLevel(plot, chart.limit);
            chart.draw(plot);
          },
        ],
      },
    },
    chart.data,
    element,
  );

  /**
   * @param {number} from
   * @param {number} width
   */
  const show = (from, width) => {
    const fitted = Math.min(Math.max(width, chart.steps[0] * 2), last - first);
    const min = Math.max(first, Math.min(from, last - fitted));
    plot.setScale("x", { min, max: min + fitted });
  };
  reset.onclick = () => show(first, last - first);
  element.onblur = () => plot.setCursor({ left: -10, top: -10 });
  element.onkeydown = (event) => {
    const [min, max] = view(plot);
    const pixels = plot.over.clientWidth;
    const left = (plot.cursor.left ?? -1) < 0 ? pixels / 2 : (plot.cursor.left ?? 0);
    const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key] ?? 0;
    const zoom = { "+": 0.5, "=": 0.5, "-": 2, 0: Infinity }[event.key] ?? 1;
    if ((!move && zoom === 1) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    const wanted = left + (move * pixels) / 50;
    const kept = Math.max(0, Math.min(wanted, pixels));
    const width = Math.min((max - min) * zoom, last - first);
    show(plot.posToVal(wanted, "x") - (width * kept) / pixels, width);
    queueMicrotask(() => plot.setCursor({ left: kept, top: 20 }));
  };
  return plot;
}
