// One node's memory over time.
/* global colour, size, duration, setLegend, makeChart, drawLabel */
/* exported drawTimeline */

const TIME_STEPS = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30]
  .concat([1, 2, 5, 10, 15, 30].map((minutes) => minutes * 60))
  .concat([1, 2, 3, 6, 12, 24, 48, 168, 720, 8760].map((hours) => hours * 3600));

/**
 * @param {JobCharts} job
 * @param {NodeCharts} node
 * @param {string} stackBy
 * @param {(plot: uPlot) => void} afterDraw
 */
function drawTimeline(job, node, stackBy, afterDraw) {
  const stack = node.stacks?.[stackBy];
  const layers = stack?.length ? stack : [{ name: "Total; this page has details of the hungriest nodes only", rest: false, mib: node.overview }];
  const palette = colour("layers").split(/\s+/);
  const colours = layers.map((layer, i) => (layer.rest ? colour("rest") : palette[i % palette.length]));
  const spans = layers[0].mib.length;
  const times = Array.from({ length: spans + 1 }, (_, i) => (i * job.seconds) / spans);
  let below = times.map(() => 0);
  const tops = layers.map((layer) => (below = below.map((sum, i) => sum + layer.mib[Math.min(i, spans - 1)])));

  /** @param {number} t */
  const entries = (t) => {
    const i = Math.max(0, Math.min(Math.floor((t / job.seconds) * spans), spans - 1));
    const phase = job.marks.filter((mark) => mark.t <= t).pop();
    const kills = node.kills.filter((kill) => Math.abs(kill.t - t) < job.seconds / 100).slice(0, 3);
    const held = layers.map((layer, n) => ({ text: layer.name, value: size(layer.mib[i]), colour: colours[n] }));
    return [
      { text: `After ${duration(Math.max(t, 0))}${phase ? `, ${phase.text}` : ""}`, value: size(below[i]) },
      ...held.filter((_, n) => layers[n].mib[i] > 0).reverse(),
      ...kills.map((kill) => ({ text: `Killed: ${kill.text}`, colour: colour("alarm") })),
    ];
  };

  setLegend(layers.map((layer, i) => ({ text: layer.name, colour: colours[i] })));
  const paths = uPlot.paths.stepped?.({ align: 1 });
  return makeChart({
    // The highest layer is drawn first, and the others over it.
    data: [times, ...tops.reverse()],
    series: colours.map((fill) => ({ fill, width: 0, paths, points: { show: false } })).reverse(),
    whole: [0, job.seconds],
    peak: node.peak,
    limit: node.limit,
    steps: TIME_STEPS,
    label: duration,
    entries,
    draw(plot) {
      drawEvents(plot, job, node);
      afterDraw(plot);
    },
  });
}

/**
 * @param {uPlot} plot
 * @param {JobCharts} job
 * @param {NodeCharts} node
 */
function drawEvents(plot, job, node) {
  const { ctx, bbox } = plot;
  const px = devicePixelRatio;
  /** @param {number} t */
  const xOf = (t) => plot.valToPos(t, "x", true);
  /** @param {number} x */
  const isShown = (x) => x >= bbox.left - 1 && x <= bbox.left + bbox.width + 1;
  /** @param {Marker} marker */
  const extent = (marker) => [Math.max(xOf(marker.t), bbox.left), Math.min(xOf(marker.t + marker.seconds), bbox.left + bbox.width)];
  /**
   * @param {string} path
   * @param {string} ink
   * @param {number} width
   */
  const stroke = (path, ink, width) => {
    ctx.strokeStyle = ink;
    ctx.lineWidth = width * px;
    ctx.stroke(new Path2D(path));
  };
  ctx.save();
  for (const step of node.steps) {
    const [from, to] = extent(step);
    if (to < from) continue;
    stroke(`M${from} ${bbox.top - 5 * px}H${Math.max(to, from + px)}`, colour("dim"), 3);
    if (to - from > 8 * px * step.text.length) drawLabel(plot, step.text, from, bbox.top - 16 * px, colour("dim"));
  }
  for (const mark of job.marks) {
    const [from, to] = extent(mark);
    if (isShown(xOf(mark.t))) stroke(`M${from} ${bbox.top}v${bbox.height}`, colour("dim"), 0.75);
    if (to - from > 7 * px * (mark.text.length + 1)) drawLabel(plot, mark.text, from + 4 * px, bbox.top + 9 * px, colour("ink"));
  }
  const [x, y] = [xOf(node.peak_t), plot.valToPos(node.peak, "y", true)];
  for (const kill of node.kills.filter((kill) => isShown(xOf(kill.t)))) {
    const [at, arm] = [xOf(kill.t), 6 * px];
    stroke(`M${at} ${y}V${bbox.top + bbox.height}`, colour("alarm"), 1);
    stroke(`M${at - arm} ${y - arm}l${2 * arm} ${2 * arm}m0 ${-2 * arm}l${-2 * arm} ${2 * arm}`, colour("alarm"), 3);
  }
  if (isShown(x)) {
    const text = node.kills.length ? `killed, at ${size(node.peak)}` : `peak ${size(node.peak)}`;
    const isAtKill = node.kills.some((kill) => Math.abs(xOf(kill.t) - x) < 12 * px);
    if (!isAtKill) stroke(`M${x - 3 * px} ${y}a${3 * px} ${3 * px} 0 1 1 0 0.1`, colour("ink"), 2);
    drawLabel(plot, isAtKill ? text : `peak ${size(node.peak)}`, x + 8 * px, y - 12 * px, colour(isAtKill ? "alarm" : "ink"));
  }
  ctx.restore();
}
