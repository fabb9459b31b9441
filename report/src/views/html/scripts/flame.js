// The flame graph: callers above their callees, each as wide as the memory held under it.
/* global byId, size */
/* exported drawFlame */

/** @typedef {{name: string, own: boolean, mib: number, parent: Box | null, children: Box[], button?: HTMLElement}} Box */

/** A narrower box could not be pointed at. A row is left out if it has none as wide as the second. */
const NARROWEST_BOX = 3;
const READABLE_BOX = 40;

/** @param {{levels: {name: string, own: boolean}[], mib: number}[]} stacks */
function treeOf(stacks) {
  /** @type {Box} */
  const root = { name: "All", own: false, mib: 0, parent: null, children: [] };
  for (const { levels, mib } of stacks) {
    let box = root;
    root.mib += mib;
    for (const level of levels) {
      let child = box.children.find(({ name }) => name === level.name);
      if (!child) box.children.push((child = { name: level.name, own: level.own, mib: 0, parent: box, children: [] }));
      child.mib += mib;
      box = child;
    }
  }
  return root;
}

/** @param {{levels: {name: string, own: boolean}[], mib: number}[]} stacks */
function drawFlame(stacks) {
  const [flame, root] = [byId("flame"), treeOf(stacks)];
  let zoomed = root;
  /** @param {Box} box */
  const label = (box) => `${box.name}: ${size(box.mib)}, ${Math.round((100 * box.mib) / root.mib)}%`;

  /**
   * The graph is one stop for the Tab key, and the arrow keys move within it.
   * @param {Box} box
   */
  const select = (box) => {
    flame.querySelectorAll("button").forEach((button) => (button.tabIndex = button === box.button ? 0 : -1));
    byId("frame").textContent = label(box);
  };

  /** @param {Box} box */
  const zoom = (box) => {
    zoomed = box;
    layOut();
    box.button?.focus({ preventScroll: true });
  };

  /**
   * @param {Box} box
   * @param {KeyboardEvent} event
   */
  const onKey = (box, event) => {
    const siblings = box.parent?.children ?? [box];
    const place = siblings.indexOf(box);
    const moves = { ArrowUp: box.parent, ArrowDown: box.children[0], ArrowLeft: siblings[place - 1], ArrowRight: siblings[place + 1] };
    if (event.key === "Escape") zoom(zoomed.parent ?? root);
    else if (event.key in moves) moves[/** @type {keyof moves} */ (event.key)]?.button?.focus();
    else return;
    event.preventDefault();
  };

  /**
   * @param {Box} box
   * @param {number} depth
   * @param {number} left
   * @param {number} width
   */
  const addButton = (box, depth, left, width) => {
    const button = Object.assign(document.createElement("button"), { type: "button", title: label(box), textContent: `${box.name} ${size(box.mib)}` });
    button.classList.toggle("own", box.own);
    button.style.cssText = `--depth: ${depth}; --left: ${100 * left}%; --width: ${100 * width}%`;
    button.onclick = () => zoom(box === zoomed ? (box.parent ?? root) : box);
    button.onfocus = () => select(box);
    button.onkeydown = (event) => onKey(box, event);
    box.button = flame.appendChild(button);
  };

  const layOut = () => {
    flame.replaceChildren();
    const callers = [];
    for (let box = zoomed.parent; box; box = box.parent) callers.unshift(box);
    callers.forEach((box, depth) => addButton(box, depth, 0, 1));
    const pixels = Math.max(flame.clientWidth, 200) / zoomed.mib;
    let depth = callers.length;
    for (let row = [{ box: zoomed, left: 0 }]; row.some(({ box }) => box.mib * pixels >= READABLE_BOX); depth++) {
      row.forEach(({ box, left }) => addButton(box, depth, left / zoomed.mib, box.mib / zoomed.mib));
      row = row.flatMap(({ box, left }) => {
        const callees = box.children.sort((a, b) => b.mib - a.mib).filter(({ mib }) => mib * pixels >= NARROWEST_BOX);
        let next = left;
        return callees.map((callee) => ({ box: callee, left: (next += callee.mib) - callee.mib }));
      });
    }
    flame.style.setProperty("--depth", String(depth));
    select(zoomed);
  };
  layOut();
}
