// The pages work without this. It keeps the element #live up to date, and says how long ago things were.
const PAUSE_MS = 1500;
const LONG_PAUSE_MS = 15000;
const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60]];
const relative = new Intl.RelativeTimeFormat("en");

function showTimes() {
  for (const time of document.querySelectorAll("time[data-relative]")) {
    const seconds = (new Date(time.dateTime) - Date.now()) / 1000;
    const [unit, size] = UNITS.find(([, size]) => Math.abs(seconds) >= size) ?? [];
    const soon = seconds > 5 ? "in under a minute" : "just now";
    time.textContent = unit ? relative.format(Math.round(seconds / size), unit) : soon;
  }
}

// Unlike fetch, this parses the page itself, so no text is ever turned into HTML by a script.
function load(address) {
  return new Promise((resolve) => {
    const request = new XMLHttpRequest();
    request.open("GET", address);
    request.responseType = "document";
    request.timeout = 10000;
    request.onloadend = () => resolve(request);
    request.send();
  });
}

async function keepLive(live) {
  let shown = live.cloneNode(true);
  let took = 0;
  while (shown.dataset.live) {
    await new Promise((resolve) => {
      setTimeout(resolve, document.hidden ? LONG_PAUSE_MS : Math.min(PAUSE_MS + 10 * took, LONG_PAUSE_MS));
      document.onvisibilitychange = resolve;
    });
    const asked = performance.now();
    const { status, response } = await load(shown.dataset.live);
    took = performance.now() - asked; // A busy service is asked less often.
    const offline = status === 0 || status === 429 || status >= 500;
    document.getElementById("offline").hidden = !offline;
    if (offline) continue;
    const fresh = response?.getElementById("live");
    if (!fresh) {
      // The session or the right to this page has ended. Asking anew says which, and sends no form again.
      location.replace(location.pathname.endsWith("/run") ? shown.dataset.live : location.pathname);
      return;
    }
    if (!fresh.isEqualNode(shown)) {
      shown = fresh.cloneNode(true);
      const focused = document.activeElement?.id;
      live.replaceChildren(...fresh.childNodes);
      if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
      document.title = response.title || document.title;
      if (!("open" in shown.dataset)) document.getElementById("ballot")?.remove();
    }
    showTimes();
  }
}

for (const form of document.querySelectorAll("form[data-slow]")) {
  const button = form.querySelector("button");
  const label = button.textContent;
  form.addEventListener("submit", () => Object.assign(button, { textContent: form.dataset.slow, disabled: true }));
  addEventListener("pageshow", () => Object.assign(button, { textContent: label, disabled: false }));
}

const live = document.getElementById("live");
if (live) keepLive(live);
showTimes();
