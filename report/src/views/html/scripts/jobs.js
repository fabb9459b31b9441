// The peaks of an array's elements, or of several jobs.
/* global colour, colours, clamp, size, setLegend, makeChart */
/* exported drawJobs */

/** @param {JobPoint[]} jobs */
function drawJobs(jobs) {
  const kinds = [
    { text: "Peak", colour: colours("layers")[0], ranOut: false },
    { text: "Ran out, so it needed more", colour: colour("alarm"), ranOut: true },
  ].filter((kind) => jobs.some((job) => job.ran_out === kind.ranOut));
  // An empty place at each end keeps the first and last dots off the chart's edges.
  const places = [null, ...jobs, null];
  const points = { show: true, size: jobs.length > 1000 ? 4 : 8, width: 0 };
  setLegend(kinds);
  return makeChart({
    data: [places.map((_, i) => i - 1), ...kinds.map((kind) => places.map((job) => (job?.ran_out === kind.ranOut ? job.peak : null)))],
    series: kinds.map((kind) => ({ paths: () => null, points: { ...points, fill: kind.colour } })),
    whole: [-1, jobs.length],
    peak: jobs.reduce((most, job) => Math.max(most, job.peak ?? 0), 0),
    limit: jobs.every((job) => job.limit === jobs[0].limit) ? jobs[0].limit : null,
    steps: [1, 10, 100, 1000, 10000].flatMap((unit) => [unit, 2 * unit, 5 * unit]),
    label: (x) => jobs[x]?.id ?? "",
    longestLabel: jobs.reduce((most, job) => Math.max(most, job.id.length), 4),
    entries(x) {
      const job = jobs[clamp(Math.round(x), 0, jobs.length - 1)];
      const peak = job.peak === null ? "not measured" : `${job.ran_out ? "at least " : ""}${size(job.peak)}`;
      return [{ text: `Job ${job.id}`, value: peak }, { text: "Limit", value: job.limit === null ? "none" : size(job.limit) }];
    },
    draw() {},
  });
}
