// The job's memory on one node's GPUs, on the time axis of the chart above.
/* global byId, colour, colours, clamp, size, duration, showTip, hideTip, setLegend, drawLevel, drawLabel, sizeAxis, CHART_MARGIN, TIME_STEPS */
/* exported drawGpus */

/** @type {uPlot | undefined} */
let gpuPlot;

/**
 * @param {JobCharts} job
 * @param {NodeCharts} node
 * @param {[number, number]} view
 */
function drawGpus(job, { gpus }, [min, max]) {
  const [section, element] = [document.getElementById("gpu-section"), document.getElementById("gpus")];
  if (!section || !element) return;
  gpuPlot?.destroy();
  gpuPlot = undefined;
  section.hidden = gpus.length === 0;
  if (section.hidden) return;

  const palette = colours("gpus");
  const lines = gpus.map((gpu, i) => ({ ...gpu, colour: palette[i % palette.length] }));
  const spans = gpus[0].mib.length;
  const times = Array.from({ length: spans + 1 }, (_, i) => (i * job.seconds) / spans);
  const peak = Math.max(...gpus.flatMap((gpu) => gpu.mib), 0.1);
  const total = gpus.every((gpu) => gpu.total === gpus[0].total) ? gpus[0].total : null;
  /** @param {uPlot} plot */
  const hover = (plot) => {
    const { left = -1, top = 0 } = plot.cursor;
    if (left < 0) return hideTip();
    const t = plot.posToVal(left, "x");
    const i = clamp(Math.floor((t / job.seconds) * spans), 0, spans - 1);
    const held = lines.map((line) => ({ text: line.name, value: size(line.mib[i]), colour: line.colour }));
    showTip(plot.over, left, top, [{ text: `After ${duration(Math.max(t, 0), max - min)}` }, ...held]);
  };
  /** @param {uPlot} plot */
  const labelPeak = (plot) => {
    const t = times[Math.max(...gpus.map(({ mib }) => mib.indexOf(peak)), 0)];
    drawLabel(plot, `peak ${size(peak)}`, plot.valToPos(t, "x", true), plot.valToPos(peak, "y", true) - 10 * devicePixelRatio, colour("ink"));
  };
  const paths = uPlot.paths.stepped?.({ align: 1 });
  gpuPlot = new uPlot(
    {
      width: byId("chart").clientWidth,
      height: 220,
      padding: [10, CHART_MARGIN.right, 0, 0],
      legend: { show: false },
      cursor: { y: false, points: { show: false }, bind: { mousedown: () => null, dblclick: () => null } },
      scales: { x: { time: false, min, max }, y: { range: [0, Math.max(peak, total !== null && total < peak * 2.5 ? total : 0) * 1.2] } },
      axes: [{ ...sizeAxis(), size: 30, space: 110, incrs: TIME_STEPS, values: (_, ticks) => ticks.map((t) => duration(t)) }, sizeAxis()],
      series: [{}, ...lines.map((line) => ({ stroke: line.colour, width: 2, paths, points: { show: false } }))],
      hooks: {
        ready: [(plot) => (plot.hooks.setCursor = [hover])],
        draw: [(plot) => total !== null && drawLevel(plot, total, "device", colour("dim")), labelPeak],
      },
    },
    [times, ...gpus.map(({ mib }) => times.map((_, i) => mib[Math.min(i, spans - 1)]))],
    element,
  );
  setLegend(
    lines.map((line) => ({ text: line.name, hint: line.held, colour: line.colour })),
    "gpu-legend",
  );
}
