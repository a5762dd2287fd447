// Polls /status and draws it. Names reach the page only as `textContent`, never as markup.

/**
 * @typedef {{secs: number, nanos: number}} Duration
 * @typedef {{name: string, address: string, role: string, owned: number, backed: number,
 *   leaving: boolean, silent: boolean}} Member
 * @typedef {{name: string, entries: number, bytes: number, hits: number, misses: number,
 *   near_hits: number, writes: number, evictions: number, expirations: number,
 *   settings: {ttl: Duration?, idle: Duration?, max_size: number?}}} CacheStats
 * @typedef {{moving: number, under_copied: number, lost: number, owners: (number | null)[],
 *   states: string, losses: {at: number, partitions: number, cause: string}[]}} Partitions
 * @typedef {{cluster: string, node: string, version: string, epoch: number, settled: boolean,
 *   trouble: string?, obstacles: {address: string, reason: string}[], members: Member[],
 *   warnings: string[], clients: number, partitions: Partitions, memory: {used: number, limit: number},
 *   caches: CacheStats[], latency: {buckets: [Duration, number][], count: number}}} Status
 * @typedef {{hits: number, misses: number, near_hits: number, writes: number}} Rates
 */

const POLL_MS = 1000;
const POINTS = 60;
const MAP_ROWS = 16;
const SERIES = /** @type {const} */ (["hits", "misses", "writes"]);
const NO_CALLS = { hits: 0, misses: 0, near_hits: 0, writes: 0 };
const HUES = [272, 180, 75, 350, 135, 230, 35, 310, 205, 100];

/** @type {Map<string, {card: HTMLElement, history: Rates[]}>} */
const charts = new Map();
/** Each member keeps its place in the palette while others come and go. @type {Map<string, number>} */
const palette = new Map();
/** The answers of the last few seconds, oldest first. @type {{at: number, status: Status}[]} */
let recent = [];

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @type {(value: number) => string} */
const count = (value) => compact.format(Math.round(value));

/** @type {(part: number, whole: number) => string} */
const percent = (part, whole) => (whole > 0 ? `${((100 * part) / whole).toFixed(1)}%` : "–");

/** @type {(value: number, units: Record<string, number>) => string} */
function inUnits(value, units) {
  const all = Object.entries(units);
  const [name, size] = all.findLast(([, size]) => size <= value) ?? all[0];
  return `${Number((value / size).toPrecision(3))} ${name}`;
}

/** @type {(bytes: number) => string} */
const size = (bytes) => inUnits(bytes, { B: 1, KiB: 2 ** 10, MiB: 2 ** 20, GiB: 2 ** 30 });

/** @type {(duration: Duration) => string} */
const time = ({ secs, nanos }) =>
  inUnits(secs * 1e6 + nanos / 1e3, { µs: 1, ms: 1e3, s: 1e6, min: 6e7, h: 3.6e9, d: 8.64e10 });

/** @type {(selector: string, within?: ParentNode) => HTMLElement} */
const find = (selector, within = document) =>
  /** @type {HTMLElement} */ (within.querySelector(selector));

/** @type {(id: string) => HTMLElement} */
function fromTemplate(id) {
  const template = /** @type {HTMLTemplateElement} */ (find(`template#${id}`));
  return find("*", document.importNode(template.content, true));
}

/** Fills the `data-show` elements. @type {(within: ParentNode, texts: Record<string, string>) => void} */
function show(within, texts) {
  for (const [name, text] of Object.entries(texts)) {
    const element = find(`[data-show=${name}]`, within);
    // Writing the same text again would end the user's selection.
    if (element.textContent !== text) element.textContent = text;
  }
}

/** @type {(state: string, tone: string, trouble: string) => void} */
function showState(state, tone, trouble) {
  show(document, { state, trouble });
  find("#state").className = tone;
  find("#trouble").className = tone === "bad" ? "bad" : "warn";
}

/** @type {(members: Member[]) => void} */
function assignColours(members) {
  for (const address of palette.keys()) {
    if (!members.some((member) => member.address === address)) palette.delete(address);
  }
  for (const { address } of members) {
    const taken = new Set(palette.values());
    let free = 0;
    while (taken.has(free)) free += 1;
    if (!palette.has(address)) palette.set(address, free);
  }
}

/** @type {(member: Member) => string} */
function colourOf({ address }) {
  const place = palette.get(address) ?? 0;
  const round = Math.floor(place / HUES.length);
  return `oklch(${[0.7, 0.52, 0.84][round % 3]} 0.13 ${HUES[place % HUES.length] + 7 * round})`;
}

/** @type {(member: Member) => [string, string]} */
function stateOf(member) {
  if (member.silent) return ["silent", "bad"];
  if (member.leaving) return ["leaving", "warn"];
  return [member.role === "witness" ? "witness" : "up", "good"];
}

/** @type {(members: Member[]) => void} */
function drawMembers(members) {
  const rows = /** @type {HTMLTableSectionElement} */ (find("#members")).rows;
  while (rows.length > members.length) rows[members.length].remove();
  members.forEach((member, index) => {
    const row = rows[index] ?? find("#members").appendChild(fromTemplate("member"));
    const { name, address, owned, backed } = member;
    const [state, tone] = stateOf(member);
    show(row, { name, address, state, owned: `${owned}`, backed: `${backed}` });
    row.className = tone;
    row.style.setProperty("--colour", colourOf(member));
  });
}

/**
 * Groups the cells by owner, so that a partition slides across the map when its owner changes.
 * @type {(status: Status, byName: Member[]) => void}
 */
function drawPartitions({ members, partitions }, byName) {
  const map = find("#partitions");
  const cells = map.getElementsByTagName("i");
  if (cells.length > partitions.owners.length) map.replaceChildren();
  while (cells.length < partitions.owners.length) map.append(document.createElement("i"));

  const all = partitions.owners.map((owner, index) => ({ index, owner: members[owner ?? -1] }));
  all.sort((a, b) => byName.indexOf(a.owner) - byName.indexOf(b.owner));
  all.forEach(({ index, owner }, place) => {
    const cell = cells[index];
    const title = `Partition ${index}: ${owner?.name ?? "no owner"}`;
    // A small partition can move between two polls.
    const hasMoved = cell.title !== "" && cell.title !== title;
    const state = { m: "moving", u: "under" }[partitions.states[index]];
    cell.className = state ?? (hasMoved ? "moving" : "");
    cell.title = title;
    cell.style.setProperty("--colour", owner ? colourOf(owner) : null);
    cell.style.left = `${(100 * Math.floor(place / MAP_ROWS) * MAP_ROWS) / all.length}%`;
    cell.style.top = `${(100 * (place % MAP_ROWS)) / MAP_ROWS}%`;
  });
  const { moving, under_copied, lost } = partitions;
  show(document, { partitionsNote: `${moving} moving · ${under_copied} short · ${lost} lost` });
}

/** @type {(cache: CacheStats) => string} */
function settingsOf({ settings: { ttl, idle, max_size } }) {
  const never = 1e18;
  const words = [
    ttl && ttl.secs < never && `ttl ${time(ttl)}`,
    idle && idle.secs < never && `idle ${time(idle)}`,
    max_size && `max ${size(max_size)}`,
  ];
  return words.filter(Boolean).join(" · ");
}

/** @type {(cache: CacheStats, rates: Rates) => void} */
function drawCache(cache, rates) {
  const { card, history } = charts.get(cache.name) ?? {
    card: find("#caches").appendChild(fromTemplate("cache")),
    history: [],
  };
  charts.set(cache.name, { card, history });
  if (recent.length > 1 && history.push(rates) > POINTS) history.shift();

  const peak = Math.max(10, ...history.flatMap((point) => SERIES.map((name) => point[name])));
  const step = 10 ** Math.floor(Math.log10(peak));
  const top = Math.ceil(peak / step) * step;
  const start = POINTS - history.length;
  for (const name of SERIES) {
    const line = history.map((point, x) => `${start + x},${100 - (100 * point[name]) / top}`);
    const area = [`${start},100`, ...line, `${POINTS - 1},100`];
    find(`.${name} polyline`, card).setAttribute("points", line.join(" "));
    find(`.${name} polygon`, card).setAttribute("points", area.join(" "));
    show(card, { [name]: count(rates[name]) });
  }
  show(card, {
    name: cache.name || "Undeclared caches",
    settings: settingsOf(cache),
    scale: `${count(top)}/s`,
    entries: count(cache.entries),
    bytes: size(cache.bytes),
    evictions: count(cache.evictions),
    expirations: count(cache.expirations),
  });
  const isUnused = cache.entries + cache.hits + cache.misses + cache.writes === 0;
  card.hidden = cache.name === "" && isUnused && charts.size > 1;
}

/** Draws each cache, and returns the sum of their rates. @type {(status: Status) => Rates} */
function drawCaches({ caches }) {
  const [last, now] = [recent.at(-2) ?? recent[0], recent[recent.length - 1]];
  const before = new Map(last.status.caches.map((cache) => [cache.name, cache]));
  const total = { ...NO_CALLS };
  // The undeclared caches come first in the list, and last on the page.
  for (const cache of [...caches.slice(1), ...caches.slice(0, 1)]) {
    const rates = { ...NO_CALLS };
    for (const name of [...SERIES, /** @type {const} */ ("near_hits")]) {
      // A restarted node counts from 0 again.
      const gain = Math.max(0, cache[name] - (before.get(cache.name) ?? cache)[name]);
      rates[name] = gain && (1000 * gain) / (now.at - last.at);
      total[name] += rates[name];
    }
    drawCache(cache, rates);
  }
  const names = new Set(caches.map((cache) => cache.name));
  for (const [name, { card }] of charts) {
    if (!names.has(name) && charts.delete(name)) card.remove();
  }
  return total;
}

/** The bucket that holds this share of the recent calls. @type {(status: Status, share: number) => string} */
function latency({ latency: now }, share) {
  const before = recent[0].status.latency;
  const calls = now.count - before.count;
  if (calls <= 0) return "–";
  const bucket = now.buckets.find(([, sum], i) => sum - before.buckets[i][1] >= share * calls);
  return bucket ? `≤ ${time(bucket[0])}` : `> ${time(now.buckets[now.buckets.length - 1][0])}`;
}

/** @type {(status: Status) => void} */
function draw(status) {
  recent = [...recent.slice(-10), { at: performance.now(), status }];
  const { cluster, node, epoch, version, members, clients, memory, trouble } = status;
  const notes = [
    ...status.obstacles.map(({ address, reason }) => `${address}: ${reason}`),
    ...status.warnings,
    ...status.partitions.losses.map(
      ({ at, partitions, cause }) =>
        `${new Date(1000 * at).toLocaleString()}: ${partitions} partitions were lost: ${cause}`,
    ),
  ];
  if (trouble) showState("Cannot serve", "bad", [trouble, ...notes].join("\n"));
  else if (status.settled) showState("Settled", "good", notes.join("\n"));
  else showState("Rebalancing", "warn", notes.join("\n"));

  const byName = members.toSorted((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));
  assignColours(byName);
  drawMembers(byName);
  drawPartitions(status, byName);
  const { hits, misses, near_hits, writes } = drawCaches(status);
  document.title = `${cluster} · Covey`;
  show(document, {
    cluster,
    source: `Seen from ${node} · epoch ${epoch} · Covey ${version}`,
    members: `${members.length}`,
    membersNote: `${clients} remote ${clients === 1 ? "client" : "clients"} here`,
    rate: count(hits + misses + writes),
    rateNote: `${count(writes)} of them writes`,
    ratio: percent(hits, hits + misses),
    ratioNote: `${percent(near_hits, hits + misses)} from near copies`,
    p99: latency(status, 0.99),
    p50: `median ${latency(status, 0.5)}`,
    memory: size(memory.used),
    memoryNote: `${percent(memory.used, memory.limit)} of ${size(memory.limit)}`,
  });
}

async function poll() {
  /** @type {Status | null} */
  const status = await fetch("status", { signal: AbortSignal.timeout(5 * POLL_MS) })
    .then((response) => response.json())
    .catch(() => null);
  setTimeout(poll, POLL_MS);
  find("main").classList.toggle("stale", !status);
  if (status) draw(status);
  else showState("No answer", "bad", "This node does not answer. What you see is out of date.");
}

poll();
