// Draws a report.

const groupID = (g) => JSON.stringify([g.direction, g.rule, g.target]);
const total = (rates) => callLayers.reduce((sum, { key }) => sum + (rates[key] ?? 0), 0);
const chip = (tone, text) => el("span", { class: `chip ${tone}` }, text);
const toned = (tone, value) => el("span", value ? { class: `toned ${tone}` } : {}, number(value));
const plural = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
const latency = (ns) => (ns ? millis(ns / 1e6) : "–");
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

function shedding({ level, waiting }) {
  const chips = [level >= 0.005 && chip("critical", `refusing ${share(level)}`), waiting > 0 && chip("notice", `${number(waiting)} waiting`)];
  return chips.some(Boolean) ? chips : "Not shedding";
}

// A long path keeps only the name of its file.
const shortPath = (path) => (path.length > 40 ? path.replace(/^.*[/\\]/, "…/") : path);

function drawTiles() {
  const tile = (title, value, detail, extra) => el("div", { class: "card tile", "data-key": title },
    el("h3", {}, title), el("div", { class: "value" }, value), el("div", { class: "dim" }, detail), extra);
  const { policy, shedder, store } = report;
  const switches = Object.entries(report.switches ?? {}).map(([name, on]) => chip(on ? "ok" : "warning", `${name} ${on ? "on" : "off"}`));
  show("tiles",
    tile("Policy", [`${policy.version} `, policy.error && chip("warning", `reload refused ${ago(policy.error_at)}`)],
      el("span", { title: policy.source }, `${shortPath(policy.source)}, applied ${ago(policy.since)}`)),
    tile("Load shedding", shedding(shedder),
      shedder.limit ? `allows ${plural(shedder.limit, "call")} in flight` : shedder.waiting ? "the limit is rising" : "no call is held back",
      plot({ level: report.shedder_level }, [{ key: "level", color: "#d9363c" }], { top: 1 }).svg),
    tile("Cluster store", !store ? "None" : store.error ? chip("critical", "away") : chip("ok", "healthy"),
      !store ? "every limit is local" : store.error || plural(store.instances, "instance")),
    tile("Switches", switches.length ? switches : "None", report.read_only ? chip("warning", "read-only") : "writes are allowed"));
}

// A meter shows what is left. It is red only while its limit refuses.
function meter(left, size, refusing) {
  const tone = refusing ? "critical" : left < 0.2 * size ? "warning" : "ok";
  return shape("svg", { class: `meter ${tone}`, role: "meter", "aria-label": "Left", "aria-valuenow": left, "aria-valuemax": size },
    shape("rect", { width: `${(100 * left) / size}%`, height: "100%" }));
}

function refusalChip({ refusing, refused_at: at, shadow }) {
  if (refusing) return shadow ? chip("notice", "would refuse") : chip("critical", "refusing");
  return Date.parse(report.at) - Date.parse(at) < 60000 && chip("notice", `${shadow ? "would have refused" : "refused"} ${ago(at)}`);
}

function limitRow(limit) {
  const { room, label, keyed, refusing, shadow, used_per_second: used } = limit;
  const left = room ? `${number(room.left)} of ${number(room.size)} left${keyed ? " for the busiest key" : ""}` : `${number(used)}/s from this instance`;
  return el("div", { class: "limit", title: limit.name },
    room && meter(room.left, room.size, refusing && !shadow), el("b", {}, label), ` ${left} `, refusalChip(limit));
}

function limitsOf({ limits = [], bulkhead, concurrency, waiting }) {
  const rows = limits.map(limitRow);
  if (bulkhead) {
    const left = Math.max(0, bulkhead.max - bulkhead.in_use);
    rows.push(el("div", { class: "limit" }, meter(left, bulkhead.max, left === 0),
      el("b", {}, bulkhead.pool ? `pool ${bulkhead.pool}` : "bulkhead"), ` ${left} of ${bulkhead.max} left`));
  }
  if (concurrency) {
    rows.push(el("div", {}, el("b", {}, "concurrency limit"), ` ${concurrency.limit || "rising"} `,
      concurrency.refused >= 0.005 && chip("critical", `refusing ${share(concurrency.refused)}`)));
  }
  if (waiting) rows.push(el("div", {}, `${number(waiting)} waiting`));
  return rows;
}

function groupBody(g) {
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

// A group that opened by itself must not close under someone who is reading its table.
function isBeingRead(id) {
  const methods = [...$("groups").children].find((card) => card.dataset.key === id)?.querySelector(".scroll");
  return Boolean(methods?.scrollLeft || methods?.contains(document.activeElement));
}

function groupCard(g, index) {
  const id = groupID(g);
  const open = view.toggled.get(id) ?? (index === 0 || (index < 4 && g.severity === "critical") || isBeingRead(id));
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

function tableCard(key, title, about, headings, rows, footer) {
  return el("div", { class: "card", "data-key": key },
    el("h3", { class: "note" }, title, el("span", { class: "dim" }, ` ${about}`)), table(headings, rows), footer);
}

function limitKeys(limit) {
  const others = limit.methods > 1 ? ` and ${plural(limit.methods - 1, "other method")}` : "";
  return tableCard(limit.name, [refusalChip(limit), limit.label], limit.covers + others, [limit.keyed ? "Key" : "Caller", "Share of calls", limit.shadow ? "Would be refused" : "Refused"],
    limit.keys.map((k) => ({ key: k.name, cells: [k.name, share(k.share), el("span", k.refused ? { class: "toned warning" } : {}, share(k.refused))] })));
}

function tenantsCard(tenants) {
  return tableCard("fair queue", "The fair queue", "while calls are held back", ["Caller", "Demand", "Served", "Waiting", "Refused/s"],
    tenants.map((t) => ({ key: t.name, cells: [t.name, share(t.wanted), share(t.used), number(t.waiting), toned("warning", t.refused_per_second)] })));
}

function drawKeys() {
  const { tenants } = report.shedder;
  const cards = [tenants && tenantsCard(tenants), ...report.limits.map(limitKeys)].filter(Boolean);
  $("who").hidden = cards.length === 0;
  show("keys", cards, more("limits", report.limit_count));
}

function replicaChip(state) {
  return chip({ serving: "ok", warming: "notice", slow: "warning" }[state] ?? "critical", state);
}

function placeCard({ target, place, state, states, replicas }) {
  const about = Object.entries(states).map(([name, count]) => `${count} ${name}`).join(", ");
  return tableCard(`${target} ${place}`, [replicaChip(state), place], place === target ? about : `failover for ${target}; ${about}`,
    ["Replica", "State", "Latency", "In flight", "Calls", "Failures", "Ejections"],
    replicas.map((r) => ({ key: r.address, cells: [
      r.address, replicaChip(r.state), latency(r.latency_ns), number(r.in_flight), number(r.calls), number(r.failures), number(r.ejections),
    ] })),
    more("replicas", Object.values(states).reduce((sum, count) => sum + count)));
}

function drawReplicas() {
  $("where").hidden = report.place_count === 0;
  show("replicas", report.replicas.map(placeCard), more("places", report.place_count));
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
  drawReplicas();
  drawKeys();
  drawTrips();
}
