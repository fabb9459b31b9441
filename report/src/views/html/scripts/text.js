// The page's text: tables that sort, code that wraps between words, and options to copy.
/* exported enhanceText */

/** @param {HTMLTableCellElement} heading */
function sortBy(heading) {
  const table = /** @type {HTMLTableElement} */ (heading.closest("table"));
  const isNumeric = heading.classList.contains("number");
  const isDescending = heading.ariaSort ? heading.ariaSort === "ascending" : isNumeric;
  table.querySelectorAll("th").forEach((other) => other.removeAttribute("aria-sort"));
  heading.ariaSort = isDescending ? "descending" : "ascending";
  const rows = [...table.tBodies[0].rows].sort((first, second) => {
    const [a, b] = (isDescending ? [second, first] : [first, second]).map((row) => row.cells[heading.cellIndex]);
    if (isNumeric) return Number(a.dataset.number ?? -1) - Number(b.dataset.number ?? -1);
    return (a.textContent ?? "").localeCompare(b.textContent ?? "", undefined, { numeric: true });
  });
  table.tBodies[0].append(...rows);
}

/**
 * A browser would also break after a hyphen. A word that is wider than a whole line breaks at its slashes first.
 * @param {Element} element
 */
function keepWordsWhole(element) {
  const pieces = (element.textContent ?? "").split(/( +)/).filter(Boolean);
  const nodes = pieces.map((piece) => {
    if (piece.startsWith(" ")) return piece;
    const word = Object.assign(document.createElement("span"), { className: "word" });
    word.append(...piece.split(/(?=\/)/).flatMap((part, i) => (i ? [document.createElement("wbr"), part] : [part])));
    return word;
  });
  element.replaceChildren(...nodes);
}

/** @param {HTMLElement} button */
function copyOnClick(button) {
  const code = /** @type {HTMLElement} */ (button.previousElementSibling);
  button.hidden = false;
  button.onblur = () => (button.textContent = "Copy");
  button.onclick = async () => {
    try {
      await navigator.clipboard.writeText(code.textContent ?? "");
      button.textContent = "Copied";
    } catch {
      // A page that came over plain HTTP, or is in a frame, has no clipboard object to use.
      getSelection()?.selectAllChildren(code);
      button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    }
  };
}

function enhanceText() {
  document.querySelectorAll("th").forEach((heading) => heading.addEventListener("click", () => sortBy(heading)));
  document.querySelectorAll("code").forEach(keepWordsWhole);
  document.querySelectorAll("dd > span, .caution").forEach((text) => text.textContent?.includes("--") && keepWordsWhole(text));
  document.querySelectorAll("button").forEach((button) => button.matches(".copy") && copyOnClick(button));
}
