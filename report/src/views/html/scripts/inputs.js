// Each job's peak against the size of its input, with the fit.
/* global byId, colour, colours, size, sizeAxis, showTip, hideTip, CHART_MARGIN */
/* exported drawInputs */

/** @param {JobPoint[]} all */
function drawInputs(all) {
  const element = byId("inputs");
  const jobs = all.filter((job) => job.input !== null).sort((a, b) => (a.input ?? 0) - (b.input ?? 0));
  /** @param {string} fill */
  const dots = (fill) => ({ paths: () => null, points: { show: true, size: jobs.length > 1000 ? 4 : 8, width: 0, fill } });
  /** @param {uPlot} plot */
  const hover = ({ cursor: { idx, left = -1, top = 0 }, over }) => {
    const job = jobs[idx ?? -1];
    if (!job || left < 0) return hideTip();
    const peak = job.peak === null ? "not measured" : `${job.ran_out ? "at least " : ""}${size(job.peak)}`;
    showTip(over, left, top, [{ text: `Job ${job.id}`, value: peak }, { text: "Input", value: size(job.input ?? 0) }]);
  };
  /** @type {uPlot.Range.Function} */
  const fromZero = (_plot, _least, most) => [0, most * 1.1];
  element.replaceChildren();
  new uPlot(
    {
      width: element.clientWidth,
      height: 300,
      padding: [12, CHART_MARGIN.right, 0, 0],
      legend: { show: false },
      cursor: { y: false, points: { show: false }, bind: { mousedown: () => null } },
      scales: { x: { time: false, range: fromZero }, y: { range: fromZero } },
      axes: [{ ...sizeAxis(), size: 30, space: 80, incrs: undefined }, sizeAxis()],
      series: [{}, { stroke: colour("dim"), dash: [6, 4], points: { show: false } }, dots(colours("layers")[0]), dots(colour("alarm"))],
      hooks: { setCursor: [hover] },
    },
    [
      jobs.map((job) => job.input ?? 0),
      jobs.map((job) => job.fit),
      jobs.map((job) => (job.ran_out ? null : job.peak)),
      jobs.map((job) => (job.ran_out ? job.peak : null)),
    ],
    element,
  );
}
