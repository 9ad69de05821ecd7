// Keeps the page live: fetches a report each second, and says when it cannot.

const everyMillis = 1000;
// An answer that is this late makes the page say that it is out of date.
const lateMillis = 1500;
const giveUpMillis = 10000;
const firstShown = { groups: 20, methods: 8, limits: 6, places: 6, replicas: 8, findings: 4, alterations: 12, trips: 5 };

let view = viewInAddress();
let report, policyShown, pending, nextTimer, lateTimer;
// silence says why the service's last report is out of date, if it is.
let silence;
let paused = false;

// The view is what the reader has chosen. It lives in the address, so that a
// link shows the same. toggled holds the groups that were opened or closed.
function viewInAddress() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const count = (kind, least) => Math.max(least, Number.parseInt(fields.get(kind), 10) || 0);
  return {
    filter: fields.get("q") ?? "",
    toggled: new Map([...fields.getAll("open").map((id) => [id, true]), ...fields.getAll("closed").map((id) => [id, false])]),
    shown: Object.fromEntries(Object.entries(firstShown).map(([kind, least]) => [kind, count(kind, least)])),
  };
}

function putViewInAddress() {
  const fields = new URLSearchParams(view.filter ? { q: view.filter } : {});
  for (const [id, open] of view.toggled) fields.append(open ? "open" : "closed", id);
  for (const [kind, count] of Object.entries(view.shown)) if (count !== firstShown[kind]) fields.set(kind, count);
  history.replaceState(null, "", `#${fields}`);
}

function toggle(id, open) {
  view.toggled.set(id, open);
  putViewInAddress();
  draw();
}

function showMore(kind) {
  view.shown[kind] += 50;
  putViewInAddress();
  refresh();
}

function filterBy(text, group) {
  view.filter = text;
  if (group) view.toggled.set(groupID(group), true);
  putViewInAddress();
  refresh();
}

function banner() {
  const since = report ? `What follows is as of ${clock(report.at)}.` : "";
  if (silence) return { key: "banner", severity: "critical", title: "The service is not answering", detail: `${silence} ${since}` };
  if (paused) return { key: "banner", severity: "warning", title: "This page is paused", detail: since };
}

function draw() {
  keepingPlace(() => {
    drawFindings(banner());
    if (report) drawReport();
  });
}

async function load(signal) {
  // Built from parts, since fetch refuses an address that holds a password.
  // Other parameters stay, in case a proxy in front needs them.
  const url = new URL(location.origin + location.pathname + location.search);
  const policy = report && policyShown === report.policy.since ? "no" : "yes";
  const { groups, methods, limits, places, replicas } = view.shown;
  for (const [name, value] of Object.entries({ format: "json", q: view.filter, groups, methods, limits, places, replicas, policy })) {
    url.searchParams.set(name, value);
  }
  const response = await fetch(url, { signal: AbortSignal.any([signal, AbortSignal.timeout(giveUpMillis)]) });
  if (!response.ok) throw new Error(`HTTP ${response.status}`);
  return response.json();
}

async function refresh() {
  if ($("filter").value !== view.filter) $("filter").value = view.filter;
  clearTimeout(nextTimer);
  pending?.abort();
  const { signal } = (pending = new AbortController());
  lateTimer ??= setTimeout(() => {
    silence ??= "Its report is late.";
    draw();
  }, lateMillis);
  try {
    report = await load(signal);
    silence = undefined;
    if (report.policy_text) {
      show("policy", report.policy_text);
      policyShown = report.policy.since;
    }
  } catch (error) {
    if (signal.aborted) return;
    silence = `${error.message}.`;
  }
  clearTimeout(lateTimer);
  lateTimer = undefined;
  if (!paused) nextTimer = setTimeout(refresh, everyMillis);
  draw();
}

$("filter").addEventListener("input", () => filterBy($("filter").value));
$("pause").addEventListener("click", () => {
  paused = !paused;
  show("pause", paused ? "Resume" : "Pause");
  if (!paused) return refresh();
  clearTimeout(nextTimer);
  draw();
});
addEventListener("hashchange", () => {
  view = viewInAddress();
  refresh();
});
// A browser slows the timers of a tab that is out of sight.
addEventListener("visibilitychange", () => paused || document.hidden || refresh());
refresh();
