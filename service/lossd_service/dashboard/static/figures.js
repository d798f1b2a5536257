// Tooltips and the keyboard. A figure, or a table's links, is one tab stop that arrow keys move.

const MARKS = ".lossd-figure svg a, .lossd-figure svg g";
const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const tip = Object.assign(document.createElement("div"), { className: "tip", hidden: true });
tip.setAttribute("aria-hidden", "true");
document.body.append(tip);

const stopsIn = (group) => [...group.querySelectorAll(group.matches("tbody") ? "a" : "a, g")];

function prepare() {
  tip.hidden = true;
  // A title would show a second, slower tooltip.
  for (const title of document.querySelectorAll(".lossd-figure svg title")) {
    title.parentElement.setAttribute("aria-label", title.textContent);
    title.remove();
  }
  for (const group of document.querySelectorAll(".lossd-figure div > svg, .sortable tbody")) {
    stopsIn(group).forEach((stop, at) => stop.setAttribute("tabindex", at ? -1 : 0));
  }
}

function showTip({ target }) {
  const mark = target.closest?.(MARKS);
  tip.hidden = !mark;
  if (!mark) return;
  tip.textContent = mark.getAttribute("aria-label");
  const box = mark.getBoundingClientRect();
  const left = Math.min(box.x + (box.width - tip.offsetWidth) / 2, innerWidth - tip.offsetWidth - 20);
  const above = box.y - tip.offsetHeight - 8;
  tip.style.left = `${Math.max(left, 4)}px`;
  tip.style.top = `${above > 0 ? above : box.bottom + 8}px`;
}

function centre(element) {
  const box = element.getBoundingClientRect();
  return [box.x + box.width / 2, box.y + box.height / 2];
}

// The nearest stop that lies that way, where going sideways counts for more.
function neighbour(from, stops, [dx, dy]) {
  const [x, y] = centre(from);
  let best, least = Infinity;
  for (const stop of stops.filter((stop) => !stop.closest("[hidden]"))) {
    const [otherX, otherY] = centre(stop);
    const ahead = (otherX - x) * dx + (otherY - y) * dy;
    const distance = ahead + 4 * Math.abs((otherX - x) * dy + (otherY - y) * dx);
    if (ahead > 0.5 && distance < least) [best, least] = [stop, distance];
  }
  return best;
}

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") tip.hidden = true;
  const from = event.target.closest(`${MARKS}, .sortable tbody a`);
  if (!from || !DIRECTIONS[event.key] || event.altKey || event.metaKey) return;
  event.preventDefault();
  const to = neighbour(from, stopsIn(from.closest("svg, tbody")), DIRECTIONS[event.key]);
  if (!to) return;
  from.setAttribute("tabindex", -1);
  to.setAttribute("tabindex", 0);
  to.focus();
});
// A filter or a sort may have hidden or moved a table's one stop.
for (const type of ["input", "click", "hashchange"]) {
  addEventListener(type, () => {
    for (const body of document.querySelectorAll(".sortable tbody:not(:focus-within)")) {
      body.querySelector('[tabindex="0"]')?.setAttribute("tabindex", -1);
      body.querySelector("tr:not([hidden]) a")?.setAttribute("tabindex", 0);
    }
  });
}
document.addEventListener("pointerover", showTip);
document.addEventListener("focusin", showTip);
document.addEventListener("scroll", () => showTip({ target: document.activeElement }), true);
document.addEventListener("lossd:replaced", prepare);
prepare();
