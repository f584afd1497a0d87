// The server reads the values, and writes and escapes the result. This only carries them.
const form = document.querySelector("form");
const [records, answer, prompt, error, result, add] = ["records", "answer", "prompt", "error", "result", "add"].map((id) => document.getElementById(id));
const emptyVisit = records.firstElementChild.cloneNode(true);
let pending = new AbortController();

function show(shown) {
  for (const part of [prompt, error, result]) part.hidden = part !== shown;
}

// A result must never stand beside values other than its own.
function forget() {
  pending.abort();
  pending = new AbortController();
  result.replaceChildren();
  error.replaceChildren();
  show(prompt);
}

function recordOf(fieldset) {
  const cells = [...fieldset.querySelectorAll("[data-column]")].map((field) => [field.dataset.column, field.value.trim() || null]);
  if (form.dataset.patient) cells.push([form.dataset.patient, "patient"]);
  return Object.fromEntries(cells);
}

async function calculate(event) {
  event.preventDefault();
  forget();
  const { signal } = pending;
  const body = JSON.stringify([...records.children].map(recordOf));
  const headers = { "Content-Type": "application/json" };
  try {
    const response = await fetch("result", { method: "POST", headers, body, signal });
    const text = await response.text();
    const isJson = response.headers.get("Content-Type") === "application/json";
    if (response.ok) result.innerHTML = text;
    else error.textContent = isJson ? JSON.parse(text).error : text;
    show(response.ok ? result : error);
  } catch {
    if (signal.aborted) return;
    error.textContent = "The calculator is not answering. Check that `flame calculator` is still running.";
    show(error);
  }
  answer.scrollIntoView({ block: "nearest" });
}

function visitsChanged() {
  records.querySelectorAll("legend").forEach((legend, at) => (legend.textContent = `Visit ${at + 1}`));
  records.lastElementChild.querySelector("[data-column]").focus();
  forget();
}

form.addEventListener("submit", calculate);
form.addEventListener("input", forget);
form.addEventListener("reset", () => {
  records.replaceChildren(emptyVisit.cloneNode(true));
  visitsChanged();
});
addEventListener("pagehide", () => form.reset());
add?.addEventListener("click", () => {
  records.append(emptyVisit.cloneNode(true));
  visitsChanged();
});
records.addEventListener("click", ({ target }) => {
  if (!target.matches(".remove")) return;
  target.closest("fieldset").remove();
  visitsChanged();
});
