// The server writes and escapes all the HTML. This only fetches it, once a second.
const [live, curves, offline, refused] = ["live", "curves", "offline", "refused"].map((id) => document.getElementById(id));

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

// Returns the notice to show, if the page could not be brought up to date.
async function refresh() {
  const query = new URLSearchParams(location.search);
  query.set("drawn", curves.dataset.drawn);
  const response = await fetch(`live?${query}`, { signal: AbortSignal.timeout(10000) });
  if (response.status === 401) return refused;
  const parts = await response.json();
  const fresh = document.createElement("div");
  fresh.innerHTML = parts.live;
  patch(live, fresh);
  if (parts.curves !== null) curves.innerHTML = parts.curves;
  curves.dataset.drawn = parts.drawn;
}

async function follow() {
  if (!document.hidden) {
    const notice = await refresh().catch(() => offline);
    for (const each of [offline, refused]) each.hidden = each !== notice;
    document.body.classList.toggle("stale", Boolean(notice));
  }
  setTimeout(follow, 1000);
}

setTimeout(follow, 1000);
