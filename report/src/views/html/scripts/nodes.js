// Every node's memory over time, as bands of colour.
/* global byId, colour, colours, clamp, size, duration, showTip, hideTip, CHART_MARGIN, FONT */
/* exported drawNodes */

/**
 * @param {number[][]} ramp Red, green and blue, from the page's background to what stands out most from it.
 * @param {number} share
 */
function shade(ramp, share) {
  const position = Math.min(share, 0.999) * (ramp.length - 1);
  const [from, to] = ramp.slice(Math.floor(position));
  return `rgb(${from.map((part, i) => Math.round(part + (to[i] - part) * (position % 1))).join(" ")})`;
}

/**
 * @param {JobCharts} job
 * @param {number} chosen
 * @param {[number, number]} view
 * @param {(index: number) => void} choose
 */
function drawNodes(job, chosen, [min, max], choose) {
  const element = byId("nodes");
  const canvas = /** @type {HTMLCanvasElement} */ (element.firstElementChild);
  const band = clamp(Math.floor(400 / job.nodes.length), 1, 22);
  const [width, height] = [element.clientWidth, band * job.nodes.length];
  const [left, room] = [CHART_MARGIN.left, width - CHART_MARGIN.left - CHART_MARGIN.right];
  const top = Math.max(...job.nodes.map((node) => node.peak), 0.1);
  const ramp = colours("ramp").map((hex) => [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16)));
  byId("ramp").style.background = `linear-gradient(to right, ${colours("ramp").join()})`;
  byId("ramp-top").textContent = size(top);
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  canvas.style.width = `${width}px`;
  const ctx = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  ctx.scale(devicePixelRatio, devicePixelRatio);
  ctx.font = `12px ${FONT}`;
  ctx.textAlign = "right";
  ctx.textBaseline = "middle";

  /** @param {number} t */
  const xOf = (t) => left + Math.round(clamp((t - min) / (max - min), 0, 1) * room);
  const labelEvery = Math.ceil(20 / band);
  job.nodes.forEach((node, row) => {
    const span = job.seconds / node.overview.length;
    node.overview.forEach((mib, i) => {
      ctx.fillStyle = shade(ramp, mib / top);
      if (mib > 0) ctx.fillRect(xOf(i * span), row * band, xOf((i + 1) * span) - xOf(i * span), band);
    });
    ctx.fillStyle = colour("alarm");
    node.kills.filter((kill) => kill.t >= min && kill.t <= max).forEach((kill) => ctx.fillRect(xOf(kill.t) - 3, row * band, 6, Math.max(band, 3)));
    ctx.fillStyle = colour(row === chosen ? "ink" : "dim");
    const y = clamp((row + 0.5) * band, 7, height - 7);
    if ((row - chosen) % labelEvery === 0) ctx.fillText(node.name, left - 10, y, left - 10);
  });
  // Arrows at the sides, because a frame would hide a thin band.
  const middle = (chosen + 0.5) * band;
  ctx.fillStyle = colour("ink");
  ctx.fill(new Path2D(`M${left - 1} ${middle}l-6 -5v10z M${left + room + 1} ${middle}l6 -5v10z`));

  /** @param {number} row */
  const within = (row) => clamp(Math.floor(row), 0, job.nodes.length - 1);
  canvas.onclick = (event) => choose(within(event.offsetY / band));
  canvas.onmouseleave = hideTip;
  canvas.onmousemove = ({ offsetX, offsetY }) => {
    const node = job.nodes[within(offsetY / band)];
    const t = min + clamp((offsetX - left) / room, 0, 0.999) * (max - min);
    const mib = node.overview[Math.floor((t / job.seconds) * node.overview.length)] ?? 0;
    showTip(canvas, offsetX, offsetY, [{ text: `${node.name} after ${duration(t, max - min)}`, value: size(mib) }, { text: "Its peak", value: size(node.peak) }]);
  };
  element.onkeydown = (event) => {
    const move = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (!move) return;
    event.preventDefault();
    choose(within(chosen + move));
  };
}
