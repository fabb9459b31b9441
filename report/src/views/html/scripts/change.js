// Two jobs' memory over time, each from its own start.
/* global colours, size, duration, setLegend, makeChart, TIME_STEPS */
/* exported drawChange */

/** @param {ChangeCharts} change */
function drawChange({ seconds, curves }) {
  const lines = curves.map((curve, i) => ({ ...curve, colour: colours("layers")[i] }));
  const spans = Math.max(...curves.map((curve) => curve.mib.length));
  const times = Array.from({ length: spans + 1 }, (_, i) => (i * seconds) / spans);
  const paths = uPlot.paths.stepped?.({ align: 1 });
  setLegend(lines.map((line) => ({ text: line.name, colour: line.colour })));
  return makeChart({
    data: [times, ...curves.map(({ mib }) => times.map((_, i) => (i <= mib.length ? mib[Math.min(i, mib.length - 1)] : null)))],
    series: lines.map((line) => ({ stroke: line.colour, width: 2, paths, points: { show: false } })),
    whole: [0, seconds],
    peak: Math.max(...curves.flatMap((curve) => curve.mib)),
    limit: null,
    steps: TIME_STEPS,
    label: duration,
    longestLabel: seconds < 60 ? 6 : 12,
    entries(t, shown) {
      const i = Math.floor((Math.max(t, 0) / seconds) * spans);
      const held = lines.map(({ name, mib, colour }) => ({ text: name, value: i < mib.length ? size(mib[i]) : "ended", colour }));
      return [{ text: `After ${duration(Math.max(t, 0), shown)}` }, ...held];
    },
    draw() {},
  });
}
