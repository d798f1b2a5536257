// Keeps the parts of a page that are marked data-live up to date, without losing the reader's place.

const main = document.querySelector("main");
const stale = document.getElementById("stale");
const REST_MS = 2000;
let latest = 0; // so that a slow answer cannot replace a newer one

async function fetchPage(url, options = {}) {
  const response = await fetch(url, { ...options, headers: { accept: "text/html", ...options.headers } });
  if (response.redirected) location.reload(); // the pass has run out
  if (response.status === 204 || response.redirected) return null;
  const text = await response.text();
  const page = new DOMParser().parseFromString(text, "text/html");
  if (!response.ok) throw new Error(page.querySelector(".problem")?.textContent ?? JSON.parse(text).detail);
  return page.querySelector("main");
}

function replace(part, fresh) {
  const focused = part.contains(document.activeElement) ? document.activeElement : null;
  const href = focused?.getAttribute("href");
  const alike = () => [...document.querySelectorAll(`#${part.id} [href="${CSS.escape(href)}"]`)];
  const place = href ? alike().indexOf(focused) : -1;
  const kept = [...part.querySelectorAll("input[id], .scroll[id]")].map((old) => [old, old.scrollTop, old.scrollLeft]);
  const shifts = [...part.querySelectorAll(".fixed")].map((box) => box.scrollLeft);
  part.replaceWith(fresh);
  for (const [old] of kept) if (old.matches("input")) document.getElementById(old.id)?.replaceWith(old);
  document.dispatchEvent(new Event("lossd:replaced"));
  for (const [old, top, left] of kept) document.getElementById(old.id)?.scrollTo(left, top);
  fresh.querySelectorAll(".fixed").forEach((box, at) => box.scrollTo(shifts[at] ?? 0, 0));
  (document.getElementById(focused?.id) ?? alike()[place])?.focus({ preventScroll: true });
}

async function refresh(headers) {
  const mine = ++latest;
  try {
    const fresh = await fetchPage(location.href, { headers });
    stale.hidden = true;
    if (!fresh || mine !== latest || main.matches(".has-report")) return;
    main.dataset.version = fresh.dataset.version;
    for (const part of main.querySelectorAll("[data-live]")) {
      const twin = fresh.querySelector(`#${part.id}`);
      if (!twin) return location.reload(); // such as when the first run arrives
      replace(part, twin);
    }
  } catch (error) {
    const cause = error instanceof TypeError ? "The server cannot be reached." : error.message;
    Object.assign(stale, { textContent: `This page may be out of date. ${cause}`, hidden: false });
    main.dataset.version = "";
  }
}

// Rests for longer after a slow answer, so that an open page never takes much of the server.
async function watch(rest) {
  await new Promise((resolve) => setTimeout(resolve, rest));
  const start = performance.now();
  const busy = document.hidden || main.matches(".has-report") || !getSelection().isCollapsed;
  if (!busy) await refresh({ "lossd-seen": main.dataset.version });
  watch(Math.max(REST_MS, 5 * (performance.now() - start)));
}

if (main.dataset.version) watch(REST_MS);
