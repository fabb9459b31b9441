// Zooms the flame graph. Its boxes are placed by CSS, from the span that is in view.
{
  const flame = document.getElementById("flame");
  /** @type {HTMLElement | null} */
  let chosen = null;
  /** @param {HTMLElement} box @param {string} name */
  const number = (box, name) => Number(box.style.getPropertyValue(name));
  flame?.addEventListener("click", (event) => {
    const box = event.target instanceof Element ? event.target.closest("button") : null;
    chosen = box === chosen ? null : box;
    const [from, span] = chosen ? [number(chosen, "--left"), number(chosen, "--width")] : [0, 100];
    flame.style.setProperty("--from", String(from));
    flame.style.setProperty("--span", String(span));
    for (const other of flame.querySelectorAll("button")) {
      const left = number(other, "--left");
      other.hidden = Math.min(left + number(other, "--width"), from + span) - Math.max(left, from) < 0.01;
    }
  });
}
