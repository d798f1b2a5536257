// The list's controls, the file drop and signing in. Served in one module with live.js.

function show(url) {
  history.replaceState(null, "", url);
  main.dataset.version = ""; // a poll that overtakes this request then fetches it too
  refresh();
}

const controls = document.querySelector("form[data-in-place]");
if (controls) {
  let waiting;
  const apply = (event) => {
    event.preventDefault();
    const query = new URLSearchParams(location.search);
    for (const [name, value] of new FormData(controls)) query.set(name, value);
    query.delete("page");
    clearTimeout(waiting);
    waiting = setTimeout(show, event.target.matches("input") ? 200 : 0, `?${query}`);
  };
  const countTicks = () => {
    document.getElementById("compare").disabled = main.querySelectorAll("[name=run]:checked").length !== 2;
  };
  controls.addEventListener("input", apply);
  controls.addEventListener("submit", apply);
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[data-in-place]");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    show(link.href);
  });
  for (const type of ["change", "lossd:replaced", "pageshow"]) addEventListener(type, countTicks, true);
  countTicks();
}

const drop = document.getElementById("drop");
if (drop) {
  const status = drop.querySelector("[role=status]");
  const scored = document.getElementById("scored");
  let file, upload;
  const say = (textContent, className) => Object.assign(status, { textContent, className, hidden: !textContent });
  const score = async (chosen) => {
    if (!(file = chosen)) return say("Choose a file first.", "problem");
    upload?.abort();
    const { signal } = (upload = new AbortController());
    const query = new URLSearchParams([...new FormData(drop), ["filename", file.name]]);
    say(`Scoring ${file.name}…`, "quiet");
    scored.replaceChildren();
    try {
      const report = await fetchPage(`/score?${query}`, { method: "POST", body: file, signal });
      if (!report) return;
      history.replaceState(null, "", location.pathname);
      scored.replaceChildren(...report.children);
      main.classList.add("has-report");
      document.dispatchEvent(new Event("lossd:replaced"));
      scored.querySelector("h1").focus();
      say("");
    } catch (error) {
      if (signal.aborted) return;
      say(error instanceof TypeError ? `${file.name} could not be sent.` : error.message, "problem");
      drop.querySelector("details").open = true;
    }
  };
  drop.querySelector("[type=file]").addEventListener("change", ({ target }) => {
    if (target.files.length) score(target.files[0]);
    target.value = ""; // so that the same file can be chosen again
  });
  drop.addEventListener("submit", (event) => {
    event.preventDefault();
    score(file);
  });
  for (const type of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      drop.classList.toggle("dragging", type === "dragover");
      const { files } = event.dataTransfer;
      if (type !== "drop") return;
      if (files.length > 1) say("Drop one file, with its labels inside. lossd score takes several.", "problem");
      else score(files[0]);
    });
  }
}

// A link from another site brings no SameSite=Strict cookie, but this request does.
const signIn = document.getElementById("sign-in");
if (signIn) {
  const answer = await fetch("/sign-in", { method: "HEAD", redirect: "manual" });
  if (answer.type === "opaqueredirect") location.replace(signIn.dataset.next);
}
