// Draws a report.

const groupID = (g) => JSON.stringify([g.direction, g.rule, g.target]);
const total = (rates) => callLayers.reduce((sum, { key }) => sum + (rates[key] ?? 0), 0);
const chip = (tone, text) => el("span", { class: `chip ${tone}` }, text);
const toned = (tone, value) => el("span", value ? { class: `toned ${tone}` } : {}, number(value));
const plural = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
const button = (click, attributes, ...children) => el("button", { type: "button", click, ...attributes }, children);
const clock = (time) => new Date(time).toLocaleTimeString([], { hourCycle: "h23", timeZoneName: "short" });

function ago(time) {
  const seconds = Math.max(0, (Date.parse(report.at) - Date.parse(time)) / 1000);
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.floor(seconds / size)} ${unit} ago`;
}

function more(kind, count) {
  const hidden = count - view.shown[kind];
  return hidden > 0 && button(() => showMore(kind), { class: "note", "data-key": "more" }, `Show more ${kind} (${hidden.toLocaleString("en")} hidden)`);
}

// A row's key is its identity from one report to the next.
function table(headings, rows) {
  return el("div", { class: "scroll", "data-key": headings[0], tabindex: 0 }, el("table", {},
    el("tr", {}, headings.map((heading) => el("th", {}, heading))),
    rows.map(({ key, cells }) => el("tr", { "data-key": key }, cells.map((cell) => el("td", {}, cell))))));
}

function breakerChip(state, forced) {
  const tone = { closed: "ok", ramping: "notice", half_open: "warning", open: "critical" }[state];
  return state ? chip(tone, (forced ? "forced " : "") + words(state)) : "";
}

function findingBox({ key, severity, title, detail, group }, headline) {
  return el("div", { class: `finding ${severity}${headline ? " headline" : ""}`, "data-key": key },
    el("h3", {}, group ? button(() => filterBy(`${group.rule} ${group.target ?? ""}`.trim(), group), {}, title) : title),
    el("p", {}, detail));
}

// allClear is the headline while no finding is a warning.
function allClear() {
  const { errors_per_second: errors, per_second: calls } = report.traffic;
  const verdict = (title, detail) => ({ key: "all clear", severity: "ok", title, detail });
  if (errors) return verdict("Few calls are failing", `${number(errors)} of ${number(calls)} calls a second failed in the last 10 seconds, and no method has had a run of errors.`);
  if (calls) return verdict("Nothing is failing", "No call has failed in the last 10 seconds.");
  return verdict(report.method_count || view.filter ? "No calls lately" : "No calls yet", "No call has ended in the last 10 seconds.");
}

function findingsToShow() {
  const findings = [...report.findings];
  if (findings.every((f) => f.severity === "notice")) findings.unshift(allClear());
  if (report.closed) findings.unshift({ key: "closed", severity: "warning", title: "The engine is closed", detail: "The charts have stopped." });
  return findings;
}

// drawFindings gives the largest text to the banner, if the page is out of date.
function drawFindings(banner) {
  const findings = report ? findingsToShow() : [];
  document.title = [(banner ?? findings[0])?.title, report?.service || "Spillway"].filter(Boolean).join(" · ");
  document.body.classList.toggle("stale", Boolean(silence));
  show("lost", banner && findingBox(banner, true));
  show("findings", findings.slice(0, view.shown.findings).map((f, i) => findingBox(f, i === 0 && !banner)), more("findings", findings.length));
}

function drawAlterations() {
  const { alterations } = report;
  show("alterations", alterations.length > 0 && el("h2", {}, "Protection is altered"),
    alterations.slice(0, view.shown.alterations).map(({ title, detail }) => chip("notice", detail ? `${title}, ${detail}` : title)),
    more("alterations", alterations.length));
}

function drawTiles() {
  const tile = (title, value, detail, extra) => el("div", { class: "card tile", "data-key": title },
    el("h3", {}, title), el("div", { class: "value" }, value), el("div", { class: "dim" }, detail), extra);
  const { policy, shedder, store } = report;
  const switches = Object.entries(report.switches ?? {}).map(([name, on]) => chip(on ? "ok" : "warning", `${name} ${on ? "on" : "off"}`));
  show("tiles",
    tile("Policy", [`${policy.version} `, policy.error && chip("warning", `reload refused ${ago(policy.error_at)}`)],
      `${policy.source}, applied ${ago(policy.since)}`),
    tile("Shedder", shedder.level >= 0.005 ? chip("critical", `refusing ${Math.round(100 * shedder.level)}%`) : "Not shedding",
      shedder.limit ? `allows ${plural(shedder.limit, "call")} in flight` : "no bound on calls in flight",
      plot({ level: report.shedder_level }, [{ key: "level", color: "#d9363c" }], { top: 1 }).svg),
    tile("Cluster store", !store ? "None" : store.error ? chip("critical", "away") : chip("ok", "healthy"),
      !store ? "every limit is local" : store.error || plural(store.instances, "instance")),
    tile("Switches", switches.length ? switches : "None", report.read_only ? chip("warning", "read-only") : "writes are allowed"));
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
      chart("Rejects a second, by reason", g.series, rejectLayers(report.reasons)),
      chart(g.method_count > 1 ? "Latency, slowest method" : "Latency", g.series, latencyLayers, { lines: true, format: millis }),
      chart("Calls in flight", g.series, inFlightLayers)),
    table(["Method", "Breaker", "Calls/s", "Errors/s", "Rejects/s", "Retries/s", "Fallbacks/s", "p50", "p99", "In flight", "Limits"],
      g.methods.map((m) => ({ key: m.name, cells: [
        button(() => filterBy(`"${m.name}"`, g), { title: "Chart this method alone" }, m.name),
        breakerChip(m.breaker, m.forced), number(total(m.per_second)),
        toned("critical", m.per_second.errors), toned("warning", m.per_second.rejected),
        number(m.per_second.retries), number(m.per_second.fallbacks),
        latency(m.p50_ns), latency(m.p99_ns), number(m.in_flight), limitsOf(m),
      ] }))),
    more("methods", g.method_count),
  ];
}

function groupCard(g, index) {
  const id = groupID(g);
  const open = view.toggled.get(id) ?? (index === 0 || (index < 4 && g.severity === "critical"));
  const figure = (value, unit) => el("span", { class: "number" }, value, el("span", { class: "dim" }, ` ${unit}`));
  const about = [g.direction, g.target !== g.name && g.target, plural(g.method_count, "method")];
  return el("div", { class: `card group ${g.severity}`, "data-key": id },
    button(() => toggle(id, !open), { class: "head", "aria-expanded": open },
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
  const empty = view.filter ? "Nothing matches the filter." : "Methods appear here with their first call.";
  show("groups", report.groups.length ? report.groups.map(groupCard) : el("p", { class: "card note dim" }, empty),
    more("groups", report.group_count));
}

function drawTrips() {
  const trips = report.trips ?? [];
  if (!trips.length) return show("trips", el("p", { class: "note dim" }, "No breaker has opened."));
  show("trips", table(["When", "Rule", "Target", "Method", "Cause", "Calls", "Failed", "Slow", "Open for"],
    trips.slice(0, view.shown.trips).map((t) => ({ key: t.at, cells: [
      el("span", { title: t.at }, ago(t.at)), t.rule, t.target, `${t.method} ${t.pattern ?? ""}`, t.cause,
      number(t.calls), number(t.failures), number(t.slow), millis(t.open_for_ns / 1e6),
    ] }))), more("trips", trips.length));
}

function drawReport() {
  show("service", report.service);
  show("host", report.host);
  show("clock", `as of ${clock(report.at)}`);
  drawAlterations();
  drawTiles();
  drawGroups();
  drawTrips();
}
