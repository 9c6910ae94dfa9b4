// Suggestions under the search box, after the ARIA combobox pattern. Names are only ever set as
// text, never as HTML.
const input = document.getElementById("q");
const popup = document.getElementById("popup");
const list = document.getElementById("suggestions");
const note = document.getElementById("suggestion-note");

let active = -1;
let request = new AbortController();

function element(tag, text) {
  return Object.assign(document.createElement(tag), { textContent: text });
}

function option(place, index) {
  const item = document.createElement("li");
  item.id = `suggestion-${index}`;
  item.setAttribute("role", "option");
  item.append(
    element("span", place.name),
    element("small", `${place.region} · ${place.population.toLocaleString("en")}`),
  );
  item.addEventListener("click", () => location.assign(place.url));
  return item;
}

// -1 is the typed text itself.
function activate(index) {
  active = index;
  [...list.children].forEach((item, at) => item.setAttribute("aria-selected", at === index));
  input.setAttribute("aria-activedescendant", list.children[index]?.id ?? "");
  list.children[index]?.scrollIntoView({ block: "nearest" });
}

function show(places, message) {
  list.replaceChildren(...places.map(option));
  note.textContent = message;
  popup.hidden = !message;
  input.setAttribute("aria-expanded", !popup.hidden);
  activate(-1);
}

function close() {
  request.abort();
  show([], "");
}

async function suggest() {
  if (!input.value.trim()) return close();
  // Otherwise a slow answer to earlier letters could replace this one, or Enter could pick from it.
  request.abort();
  activate(-1);
  const { signal } = (request = new AbortController());
  try {
    const query = new URLSearchParams(new FormData(input.form));
    const answer = await (await fetch(`${input.dataset.url}?${query}`, { signal })).json();
    if (answer.errors) return show([], answer.errors.join(" "));
    const hint = answer.places.length ? "" : "No place matches this and your filters. ";
    show(answer.places, `${hint}${answer.ms.toFixed(2)} ms from ${answer.source}`);
  } catch {
    if (!signal.aborted) show([], "The server did not answer.");
  }
}

function move(step) {
  const stops = list.children.length + 1;
  activate(((active + 1 + step + stops) % stops) - 1);
}

input.addEventListener("keydown", (event) => {
  if (event.isComposing) return;
  if (event.key === "ArrowDown" && popup.hidden) suggest();
  else if (event.key === "ArrowDown") move(1);
  else if (event.key === "ArrowUp") move(-1);
  else if (event.key === "Escape") close();
  else if (event.key === "Enter" && active >= 0) list.children[active].click();
  else return;
  event.preventDefault();
});
input.addEventListener("input", suggest);
input.addEventListener("blur", close);
// The browser may keep this page as it is left, and bring it back on Back.
addEventListener("pagehide", close);
// A press on the list would take the focus, and so close it before the click.
popup.addEventListener("mousedown", (event) => event.preventDefault());
