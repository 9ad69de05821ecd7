// The page: fetches the report each second and draws it afresh.

const $ = (id) => document.getElementById(id);
const show = (id, ...children) => $(id).replaceChildren(...children.flat().filter(Boolean));

const shown = { groups: 20, methods: 8, findings: 4, trips: 5 };
// toggled holds the groups that the reader has opened or closed.
const toggled = new Map();
let report, policyShown, pending, timer;
let paused = false;
let pressing = false;

const groupID = (g) => JSON.stringify([g.direction, g.rule, g.target]);
const total = (rates) => callLayers.reduce((sum, { key }) => sum + (rates[key] ?? 0), 0);
const chip = (tone, text) => el("span", { class: `chip ${tone}` }, text);
const toned = (tone, value) => el("span", value ? { class: `toned ${tone}` } : {}, number(value));
const plural = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

function ago(time) {
  const seconds = Math.max(0, (Date.parse(report.at) - Date.parse(time)) / 1000);
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.floor(seconds / size)} ${unit} ago`;
}

// The key lets a button keep the keyboard's focus when it is drawn again.
const button = (key, click, attributes, ...children) =>
  el("button", { type: "button", "data-key": key, click, ...attributes }, ...children);

function more(kind, count, key = kind) {
  const hidden = count - shown[kind];
  const grow = () => { shown[kind] += 50; refresh(); };
  return hidden > 0 && button(`more ${key}`, grow, { class: "note" }, `Show more ${kind} (${hidden.toLocaleString("en")} hidden)`);
}

function filterBy(text, group) {
  $("filter").value = text;
  toggled.set(groupID(group), true);
  refresh();
}

function table(headings, rows) {
  return el("div", { class: "scroll" }, el("table", {},
    el("tr", {}, headings.map((heading) => el("th", {}, heading))),
    rows.map((cells) => el("tr", {}, cells.map((cell) => el("td", {}, cell))))));
}

function breakerChip(state, forced) {
  const tone = { closed: "ok", ramping: "notice", half_open: "warning", open: "critical" }[state];
  return state ? chip(tone, (forced ? "forced " : "") + words(state)) : "";
}

function drawFindings() {
  const findings = [...report.findings];
  if (findings.every((f) => f.severity === "notice")) {
    const title = report.method_count || $("filter").value ? "Nothing is failing" : "No calls yet";
    findings.unshift({ severity: "ok", title, detail: "No breaker is open, and no method has had a run of errors in the last 10 seconds." });
  }
  if (report.closed) findings.unshift({ severity: "warning", title: "The engine is closed", detail: "The charts have stopped." });
  document.title = `${findings[0].title} · ${report.service || "Spillway"}`;
  show("findings", findings.slice(0, shown.findings).map(({ severity, title, detail, group }) =>
    el("div", { class: `finding ${severity}` },
      el("h3", {}, group ? button(`finding ${groupID(group)}`, () => filterBy(`${group.rule} ${group.target ?? ""}`.trim(), group), {}, title) : title),
      el("p", {}, detail))),
  more("findings", findings.length));
}

function drawTiles() {
  const tile = (title, value, detail, extra) => el("div", { class: "card tile" },
    el("h3", {}, title), el("div", { class: "value" }, value), el("div", { class: "dim" }, detail), extra);
  const { policy, shedder, store } = report;
  const switches = Object.entries(report.switches ?? {}).map(([name, on]) => chip(on ? "ok" : "warning", `${name} ${on ? "on" : "off"}`));
  if (report.read_only) switches.push(chip("warning", "read-only"));
  show("tiles",
    tile("Policy", [`${policy.version || "No version"} `, policy.error && chip("warning", `reload refused ${ago(policy.error_at)}`)],
      `${policy.source}, applied ${ago(policy.since)}`),
    tile("Shedder", shedder.level >= 0.005 ? chip("critical", `refusing ${Math.round(100 * shedder.level)}%`) : "Not shedding",
      shedder.limit ? `allows ${plural(shedder.limit, "call")} in flight` : "no bound on calls in flight",
      plot({ level: report.shedder_level }, [{ key: "level", color: "#d9363c" }], { top: 1 }).svg),
    tile("Cluster store", !store ? "None" : store.error ? chip("critical", "away") : chip("ok", "healthy"),
      !store ? "every limit is local" : store.error || plural(store.instances, "instance")),
    tile("Switches and overrides", switches.length ? switches : "No switches",
      report.overrides?.length ? `in force: ${report.overrides.join(", ")}` : "no override in force"));
}

function use(used, max, text, title) {
  return el("div", { title }, max > 0 && el("meter", { value: used, max, low: 0.8 * max, high: 0.98 * max, optimum: 0 }), text);
}

function limitsOf({ limits = [], bulkhead, waiting }) {
  const rows = limits.map(({ name, keyed, scope, per_second: rate, used_per_second: used }) => {
    const [scale, unit] = rate < 1 ? [60, "/min"] : [1, "/s"];
    const allowed = number(scale * rate) + unit;
    const where = scope === "cluster" ? " across the cluster" : "";
    // What all clients use cannot be set against what each one is allowed.
    return keyed ? use(used, 0, `${number(used)}/s; ${allowed} per key${where}`, name) : use(used, rate, `${number(scale * used)} of ${allowed}${where}`, name);
  });
  if (bulkhead) rows.push(use(bulkhead.in_use, bulkhead.max, `${bulkhead.in_use} of ${bulkhead.max} in ${bulkhead.pool ? `pool ${bulkhead.pool}` : "bulkhead"}`, "bulkhead"));
  if (waiting) rows.push(`${waiting} waiting`);
  return rows;
}

function groupBody(g) {
  const latency = (ns) => (ns ? millis(ns / 1e6) : "–");
  return [
    el("div", { class: "charts" },
      chart("Calls and errors a second", g.series, callLayers),
      chart("Rejects a second, by reason", g.series, rejectLayers),
      chart(g.method_count > 1 ? "Latency, slowest method" : "Latency", g.series, latencyLayers, { lines: true, format: millis }),
      chart("Calls in flight", g.series, inFlightLayers)),
    table(["Method", "Breaker", "Calls/s", "Errors/s", "Rejects/s", "Retries/s", "Fallbacks/s", "p50", "p99", "In flight", "Limits"],
      g.methods.map((m) => [
        button(`method ${groupID(g)} ${m.name}`, () => filterBy(`"${m.name}"`, g), { title: "Chart this method alone" }, m.name),
        breakerChip(m.breaker, m.forced), number(total(m.per_second)),
        toned("critical", m.per_second.errors), toned("warning", m.per_second.rejected),
        number(m.per_second.retries), number(m.per_second.fallbacks),
        latency(m.p50_ns), latency(m.p99_ns), number(m.in_flight), limitsOf(m),
      ])),
    more("methods", g.method_count, groupID(g)),
  ];
}

function groupCard(g, index) {
  const id = groupID(g);
  const open = toggled.get(id) ?? (index === 0 || (index < 4 && g.severity === "critical"));
  const figure = (value, unit) => el("span", { class: "number" }, value, el("span", { class: "dim" }, ` ${unit}`));
  const about = [g.direction, g.target !== g.name && g.target, plural(g.method_count, "method")];
  return el("div", { class: `card group ${g.severity}` },
    button(id, () => { toggled.set(id, !open); draw(); }, { class: "head", "aria-expanded": open },
      el("span", { class: "name" }, el("strong", {}, g.name), el("span", { class: "dim" }, about.filter(Boolean).join(" · "))),
      el("span", {}, breakerChip(g.breaker)),
      figure(number(total(g.per_second)), "calls/s"),
      figure(toned("critical", g.per_second.errors), "errors/s"),
      figure(toned("warning", g.per_second.rejected), "rejects/s"),
      plot(g.series, callLayers).svg),
    open && groupBody(g));
}

function drawGroups() {
  const trimmed = report.trimmed ? "; charts keep each second's 1,000 worst or busiest" : "";
  show("count", `${plural(report.method_count, "method")}; rates are over the last 10 s${trimmed}`);
  const empty = $("filter").value ? "Nothing matches the filter." : "Methods appear here with their first call.";
  show("groups", report.groups.length ? report.groups.map(groupCard) : el("p", { class: "card note dim" }, empty),
    more("groups", report.group_count));
}

function drawTrips() {
  const trips = report.trips ?? [];
  if (!trips.length) return show("trips", el("p", { class: "note dim" }, "No breaker has opened."));
  show("trips", table(["When", "Rule", "Target", "Method", "Cause", "Calls", "Failed", "Slow", "Open for"],
    trips.slice(0, shown.trips).map((t) => [
      el("span", { title: t.at }, ago(t.at)), t.rule, t.target, `${t.method} ${t.pattern ?? ""}`, t.cause,
      number(t.calls), number(t.failures), number(t.slow), millis(t.open_for_ns / 1e6),
    ])), more("trips", trips.length));
}

function draw() {
  const focused = document.activeElement.dataset.key;
  show("service", report.service);
  show("clock", `as of ${new Date(report.at).toLocaleTimeString([], { hour12: false, timeZoneName: "short" })}`);
  drawFindings();
  drawTiles();
  drawGroups();
  drawTrips();
  if (focused) document.querySelector(`[data-key="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
}

async function load(signal) {
  // Built from parts, since fetch refuses an address that holds a password.
  // Other parameters stay, in case a proxy in front needs them.
  const url = new URL(location.origin + location.pathname + location.search);
  const policy = report && policyShown === report.policy.since ? "no" : "yes";
  for (const [name, value] of Object.entries({ format: "json", q: $("filter").value, groups: shown.groups, methods: shown.methods, policy })) {
    url.searchParams.set(name, value);
  }
  const response = await fetch(url, { signal: AbortSignal.any([signal, AbortSignal.timeout(10000)]) });
  if (!response.ok) throw new Error(`HTTP ${response.status}`);
  return response.json();
}

async function refresh({ asked = true } = {}) {
  clearTimeout(timer);
  pending?.abort();
  const { signal } = (pending = new AbortController());
  let failure;
  try {
    report = await load(signal);
    if (report.policy_text) {
      show("policy", report.policy_text);
      policyShown = report.policy.since;
    }
    // Drawing would swallow a click that is under way, or a selection.
    if (asked || !(pressing || getSelection().toString() && document.activeElement !== $("filter"))) draw();
  } catch (error) {
    if (signal.aborted) return;
    failure = `The service is not answering (${error.message}). What follows is out of date.`;
    document.title = "Not answering · Spillway";
  }
  show("lost", failure);
  $("lost").hidden = !failure;
  document.body.classList.toggle("stale", Boolean(failure));
  if (!paused) timer = setTimeout(refresh, 1000, { asked: false });
}

$("filter").addEventListener("input", () => refresh());
$("pause").addEventListener("click", () => {
  paused = !paused;
  show("pause", paused ? "Resume" : "Pause");
  refresh();
});
addEventListener("pointerdown", (event) => { pressing = event.button === 0; });
for (const type of ["pointerup", "pointercancel"]) addEventListener(type, () => { pressing = false; });
refresh();
