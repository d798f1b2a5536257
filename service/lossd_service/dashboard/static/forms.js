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

// As the SDK sends files: a safetensors body of their bytes.
function asTensors(files) {
  let end = 0;
  const entry = ({ size }) => ({ dtype: "U8", shape: [size], data_offsets: [end, (end += size)] });
  const header = JSON.stringify(Object.fromEntries(Object.entries(files).map(([name, file]) => [name, entry(file)])));
  const length = new DataView(new ArrayBuffer(8));
  length.setUint32(0, header.length, true);
  return new Blob([length, header, ...Object.values(files)]);
}

const drop = document.getElementById("drop");
if (drop) {
  const status = drop.querySelector("[role=status]");
  const scored = document.getElementById("scored");
  const labelsInput = document.getElementById("labels");
  let file, upload;
  const say = (textContent, className) => Object.assign(status, { textContent, className, hidden: !textContent });
  const score = async () => {
    if (!file) return say("Choose a file first.", "problem");
    upload?.abort();
    const { signal } = (upload = new AbortController());
    const query = new URLSearchParams([...new FormData(drop), ["filename", file.name]]);
    const [labels] = labelsInput.files;
    if (labels) query.set("labels_filename", labels.name);
    const body = asTensors(labels ? { labels_file: labels, file } : { file });
    say(`Scoring ${file.name}…`, "quiet");
    scored.replaceChildren();
    try {
      const report = await fetchPage(`/score?${query}`, { method: "POST", body, signal });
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
  const take = (files) => {
    const labels = files.length === 2 ? files.filter(({ name }) => /label|target|truth|true/i.test(name)) : [];
    if (files.length - labels.length !== 1) {
      drop.querySelector("details").open = true;
      return say("Drop one file of scores, then choose its file of labels here. lossd score takes many files.", "problem");
    }
    const transfer = new DataTransfer();
    labels.forEach((each) => transfer.items.add(each));
    labelsInput.files = transfer.files; // an earlier file's labels are not this one's
    file = files.find((each) => !labels.includes(each));
    score();
  };
  labelsInput.addEventListener("change", score);
  drop.querySelector("[type=file]").addEventListener("change", ({ target }) => {
    if (target.files.length) take([...target.files]);
    target.value = ""; // so that the same file can be chosen again
  });
  drop.addEventListener("submit", (event) => {
    event.preventDefault();
    score();
  });
  for (const type of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      drop.classList.toggle("dragging", type === "dragover");
      if (type === "drop") take([...event.dataTransfer.files]);
    });
  }
}

// A link from another site brings no SameSite=Strict cookie, but this request does.
const signIn = document.getElementById("sign-in");
if (signIn) {
  const answer = await fetch("/sign-in", { method: "HEAD", redirect: "manual" });
  if (answer.type === "opaqueredirect") location.replace(signIn.dataset.next);
}
