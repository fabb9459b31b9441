// Every node's memory over time, as bands of colour.
/* global byId, colour, size, duration, showTip, hideTip, CHART_MARGIN */
/* exported drawNodes */

const RAMP = [
  [253, 243, 208],
  [127, 196, 181],
  [42, 111, 176],
  [27, 31, 94],
];

/** @param {number} share */
function shade(share) {
  const position = Math.min(share, 0.999) * (RAMP.length - 1);
  const [from, to] = RAMP.slice(Math.floor(position));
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
  const band = Math.max(1, Math.min(22, Math.floor(400 / job.nodes.length)));
  const [width, height] = [element.clientWidth, band * job.nodes.length];
  const [left, room] = [CHART_MARGIN.left, width - CHART_MARGIN.left - CHART_MARGIN.right];
  const top = Math.max(...job.nodes.map((node) => node.peak), 0.1);
  byId("ramp-top").textContent = size(top);
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  canvas.style.width = `${width}px`;
  const ctx = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  ctx.scale(devicePixelRatio, devicePixelRatio);
  ctx.font = "12px system-ui, sans-serif";
  ctx.textAlign = "right";
  ctx.textBaseline = "middle";

  /** @param {number} t */
  const xOf = (t) => left + Math.round(Math.max(0, Math.min((t - min) / (max - min), 1)) * room);
  const labelEvery = Math.ceil(20 / band);
  job.nodes.forEach((node, row) => {
    const span = job.seconds / node.overview.length;
    node.overview.forEach((mib, i) => {
      ctx.fillStyle = shade(mib / top);
      if (mib > 0) ctx.fillRect(xOf(i * span), row * band, xOf((i + 1) * span) - xOf(i * span), band);
    });
    ctx.fillStyle = colour("alarm");
    node.kills.filter((kill) => kill.t >= min && kill.t <= max).forEach((kill) => ctx.fillRect(xOf(kill.t) - 3, row * band, 6, Math.max(band, 3)));
    ctx.fillStyle = colour(row === chosen ? "ink" : "dim");
    const y = Math.max(7, Math.min((row + 0.5) * band, height - 7));
    if ((row - chosen) % labelEvery === 0) ctx.fillText(node.name, left - 8, y, left - 8);
  });
  ctx.strokeStyle = colour("doubt");
  ctx.lineWidth = 2;
  ctx.strokeRect(left - 1, chosen * band, room + 2, band);

  /** @param {number} row */
  const within = (row) => Math.max(0, Math.min(Math.floor(row), job.nodes.length - 1));
  canvas.onclick = (event) => choose(within(event.offsetY / band));
  canvas.onmouseleave = hideTip;
  canvas.onmousemove = ({ offsetX, offsetY }) => {
    const node = job.nodes[within(offsetY / band)];
    const t = min + Math.max(0, Math.min((offsetX - left) / room, 0.999)) * (max - min);
    const mib = node.overview[Math.floor((t / job.seconds) * node.overview.length)] ?? 0;
    showTip(canvas, offsetX, offsetY, [{ text: `${node.name} after ${duration(t)}`, value: size(mib) }, { text: "Its peak", value: size(node.peak) }]);
  };
  element.onkeydown = (event) => {
    const move = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (!move) return;
    event.preventDefault();
    choose(within(chosen + move));
  };
}
