// The server writes and escapes all the HTML. This only fetches it, once a second.
const [live, curves, offline] = ["live", "curves", "offline"].map((id) => document.getElementById(id));

// Changes only what differs, so that a selection, the focus and a table's scrolling survive.
function patch(shown, fresh) {
  const [before, after] = [[...shown.childNodes], [...fresh.childNodes]];
  before.slice(after.length).forEach((node) => node.remove());
  after.forEach((node, index) => {
    const old = before[index];
    if (!old) shown.append(node);
    else if (old.cloneNode().isEqualNode(node.cloneNode())) patch(old, node);
    else old.replaceWith(node);
  });
}

async function refresh() {
  const query = new URLSearchParams(location.search);
  query.set("drawn", curves.dataset.drawn);
  const response = await fetch(`live?${query}`, { signal: AbortSignal.timeout(10000) });
  const parts = await response.json();
  const fresh = document.createElement("div");
  fresh.innerHTML = parts.live;
  patch(live, fresh);
  if (parts.curves !== null) curves.innerHTML = parts.curves;
  curves.dataset.drawn = parts.drawn;
}

async function follow() {
  if (!document.hidden) {
    offline.hidden = await refresh().then(() => true, () => false);
    document.body.classList.toggle("stale", !offline.hidden);
  }
  setTimeout(follow, 1000);
}

setTimeout(follow, 1000);
