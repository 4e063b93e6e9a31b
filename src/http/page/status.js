// Keeps the page up to date: what needs attention, the totals, the steps' times, the flagged keys, the instances and the tasks.
/* global byId, element, data, pill, number, count, period, table, show, ask, Refusal, explain, session */
/* global drawGraph, linkTo, startLookup, refreshLookup */

/**
 * @typedef {object} Task
 * @property {string} topic
 * @property {number} partition
 * @property {string} stage
 * @property {string} state
 * @property {number | null} epoch
 * @property {number | null} offset
 * @property {number | null} lag
 * @property {string[] | null} refusal
 * @property {string | null} detail
 * @property {{done: number, total: number} | null} restore
 * @property {number | null} barrier_wait
 * @property {number} pending
 * @property {string | null} pending_since
 * @property {string | null} time
 * @property {string | null} held_by
 * @property {string | null} paused_for
 */
/** @typedef {Task & {owner: string}} Owned */
/** @typedef {{instance: string, version: string, waiting: string[], phase: string, silent_for: number, tasks: Task[]}} Instance */
/**
 * @typedef {object} Cluster
 * @property {string} instance
 * @property {string} now
 * @property {Instance[]} instances
 * @property {string | null} incomplete
 * @property {number | null} expected_tasks
 * @property {string | null} kafka_away
 */
/** @typedef {{processor: string, key: string, held: number, since: string}} HeldKey */
/** @typedef {{held_total: number, keys_total: number, keys: HeldKey[], more: number, next: string | null}} Held */

const REFRESH_MS = 2000;
const MAX_PROBLEMS = 8;
const MAX_TASK_ROWS = 500;
const HELD_PAGE = 20;
/** An instance describes itself every second. After this long, what it said of its tasks is not believed. */
const SILENT_SECONDS = 3;
/** A timer always waits a moment for earlier stages. This long, it is stuck behind them. */
const LONG_BARRIER_SECONDS = 30;
/** The states, the most troubling first, with their tones. */
const STATES = new Map([
  ["failed", "bad"],
  ["refused", "bad"],
  ["stalled", "bad"],
  ["waiting", "warn"],
  ["restoring", "warn"],
  ["claiming", "warn"],
  ["running", "good"],
]);

const latest = { topology: /** @type {Topology | null} */ (null), tasks: /** @type {Owned[]} */ ([]) };

/** The `after` of each page of flagged keys up to the one that is shown, and that of the next. */
const heldPages = { trail: /** @type {string[]} */ ([]), next: /** @type {string | null} */ (null) };

/** @type {(tasks: Task[]) => number} */
const lagOf = (tasks) => tasks.reduce((sum, task) => sum + (task.lag ?? 0), 0);
/** @type {(word: string) => string} */
const capital = (word) => word.charAt(0).toUpperCase() + word.slice(1);
/** @type {(many: number, words: [string, string]) => string} */
const wordFor = (many, words) => words[many === 1 ? 0 : 1];
/** @type {(task: Task) => boolean} */
const isStuck = (task) => STATES.get(task.state) === "bad";
/** @type {(task: Task) => boolean} */
const isRunning = (task) => task.state === "running";

/**
 * @param {Task} task
 * @returns {string}
 */
function remarkOn(task) {
  if (task.detail) return task.detail;
  if (task.refusal?.length) return `violates ${task.refusal.join(", ")}`;
  if (task.paused_for) return `paused for ${task.paused_for}`;
  return task.barrier_wait ? `a timer has waited ${period(task.barrier_wait)} for earlier stages` : "";
}

/**
 * A source and a processor may have one name, and neither's topics follow from that.
 * @param {Topology} topology
 * @param {Topology["nodes"][number]} node
 * @param {Task[]} tasks
 * @returns {Task[]}
 */
function tasksAt(topology, node, tasks) {
  /** @type {(task: Task) => string} */
  const kindOf = ({ topic }) => (topic.startsWith(`${topology.application}-`) && topic.endsWith("-input") ? "processor" : "source");
  return tasks.filter((task) => task.stage === node.name && kindOf(task) === node.kind);
}

/**
 * Each task once, as its latest owner has it, unless that one has gone silent.
 * @param {Cluster} cluster
 * @returns {Owned[]}
 */
function tasksOf(cluster) {
  const heard = cluster.instances.filter(({ silent_for }) => silent_for <= SILENT_SECONDS);
  const all = heard.flatMap(({ instance, tasks }) => tasks.map((task) => ({ ...task, owner: instance })));
  all.sort((a, b) => (a.epoch ?? -1) - (b.epoch ?? -1));
  return [...new Map(all.map((task) => [`${task.topic}/${task.partition}`, task])).values()];
}

/**
 * @param {Cluster} cluster
 * @param {Owned[]} tasks
 * @returns {Mark[]}
 */
function problemsOf(cluster, tasks) {
  /** @type {Mark[]} */
  const problems = [];
  if (cluster.incomplete) {
    problems.push({ tone: "bad", text: `Only ${cluster.instance} is shown: ${cluster.incomplete}` });
  }
  if (cluster.kafka_away) {
    problems.push({ tone: "bad", text: `Kafka is away, so nothing is processed: ${cluster.kafka_away}` });
  }
  const missing = (cluster.expected_tasks ?? 0) - tasks.length;
  if (missing > 0) {
    const text = `No instance reports ${number(missing)} of the ${count(tasks.length + missing, "task")}.`;
    problems.push({ tone: "warn", text: `${text} That is brief in a hand-off, and lasts about 20 s when an instance dies.` });
  }
  for (const { instance, waiting, phase } of cluster.instances) {
    const others = waiting.filter((why) => why !== cluster.kafka_away);
    if (phase === "standing_by") others.push("it stands by, since its topology was replaced");
    problems.push(...others.map((why) => ({ tone: "warn", text: `${instance}: ${why}` })));
  }
  for (const task of tasks) {
    const name = `${task.topic}/${task.partition} on ${task.owner}`;
    if (isStuck(task)) {
      problems.push({ tone: "bad", text: `${name} ${task.state}: ${remarkOn(task)}` });
    } else if ((task.barrier_wait ?? 0) > LONG_BARRIER_SECONDS) {
      problems.push({ tone: "warn", text: `${name}: ${remarkOn(task)}` });
    }
  }
  return problems.sort((a, b) => Number(b.tone === "bad") - Number(a.tone === "bad"));
}

/**
 * @param {Mark[]} problems
 * @returns {void}
 */
function showProblems(problems) {
  const items = problems.slice(0, MAX_PROBLEMS).map(({ tone, text }) => element("li", tone, text));
  if (problems.length > items.length) items.push(element("li", "warn", `and ${problems.length - items.length} more`));
  show("problems", ...items);
}

/** @returns {void} */
function showTasks() {
  const words = byId("filter", HTMLInputElement).value.toLowerCase().split(/\s+/);
  const order = [...STATES.keys()];
  const tasks = latest.tasks
    .filter((task) => {
      const text = `${task.stage} ${task.topic}/${task.partition} ${task.owner} ${task.state}`.toLowerCase();
      return words.every((word) => text.includes(word));
    })
    .sort((a, b) => {
      const trouble = order.indexOf(a.state) - order.indexOf(b.state);
      return trouble || a.topic.localeCompare(b.topic) || a.partition - b.partition;
    });
  const rows = tasks.slice(0, MAX_TASK_ROWS).map((task) => {
    const bar = task.restore && element("progress", "");
    if (bar && task.restore) bar.value = task.restore.done / Math.max(task.restore.total, 1);
    const progress = task.restore ? `${number(task.restore.done)} of ${number(task.restore.total)} ` : "";
    const remark = element("span", "quiet", bar, progress, remarkOn(task));
    const state = pill(task.state, STATES.get(task.state) ?? "warn");
    const figures = [task.epoch, task.offset, task.lag].map(number);
    return [task.stage, data(task.topic), number(task.partition), data(task.owner), state, ...figures, remark];
  });
  const heads = ["Stage", "Topic", "Partition", "Owner", "State", "Epoch", "Offset", "Lag", "Remark"];
  const left = tasks.length - rows.length;
  const note = !rows.length ? "No task to show." : left ? `${count(left, "more task")}: narrow the filter.` : "";
  show("tasks", table(heads, rows, ["Partition", "Epoch", "Offset", "Lag"]), element("p", "quiet", note));
}

/**
 * A step's time is that of its slowest task.
 * @param {Topology} topology
 * @param {Task[]} tasks
 * @returns {void}
 */
function showTimes(topology, tasks) {
  const rows = topology.nodes.flatMap((node) => {
    const own = node.kind === "processor" ? tasksAt(topology, node, tasks) : [];
    const heldBy = own.find((task) => task.held_by)?.held_by;
    if (!heldBy && !own.some((task) => task.time)) return [];
    const time = own.map((task) => task.time ?? "").sort()[0];
    const holder = tasks.find((task) => `${task.topic}/${task.partition}` === heldBy);
    const about = holder ? ` at ${holder.time ?? "no time yet"}, lag ${number(holder.lag)}` : "";
    const why = heldBy ? element("span", "", data(heldBy), element("span", "quiet", about)) : "nothing: all is idle";
    return [[node.name, time || "none yet", why]];
  });
  byId("times-panel", HTMLElement).hidden = !rows.length;
  show("times", table(["Step", "Time", "Held back by"], rows, []));
}

/**
 * @param {Held} held
 * @param {Words} words
 * @param {(since: string) => string} age
 * @param {boolean} whole Whether every task has been heard from.
 * @returns {void}
 */
function showHeld(held, { keys, things }, age, whole) {
  byId("held-title", HTMLElement).textContent = `${capital(keys[1])} that hold ${things[1]}`;
  const rows = held.keys.map((at) => [linkTo(at.processor, at.key), at.processor, number(at.held), age(at.since)]);
  const notes = [];
  if (held.more) notes.push(`${number(held.more)} more ${wordFor(held.more, keys)}, held for less long.`);
  if (!whole) notes.push("Not every task is running and in view, so more may be held.");
  else if (!held.keys_total) notes.push(`No ${keys[0]} holds any ${things[0]}.`);
  const heads = [capital(keys[0]), "Processor", "Held", "Oldest"];
  const list = rows.length ? [table(heads, rows, ["Held", "Oldest"])] : [];
  show("held", ...list, element("p", "quiet", notes.join(" ")));
  heldPages.next = held.next;
  byId("held-pages", HTMLElement).hidden = !held.next && !heldPages.trail.length;
  // A button that is really disabled would lose the focus.
  byId("held-previous", HTMLButtonElement).ariaDisabled = String(!heldPages.trail.length);
  byId("held-next", HTMLButtonElement).ariaDisabled = String(!held.next);
}

/**
 * @param {Topology} topology
 * @param {Cluster} cluster
 * @param {Held} held The first page.
 * @param {Held} heldPage The one that is shown.
 * @returns {void}
 */
function showAll(topology, cluster, held, heldPage) {
  const tasks = tasksOf(cluster);
  const [running, expected] = [tasks.filter(isRunning).length, Math.max(cluster.expected_tasks ?? 0, tasks.length)];
  const problems = problemsOf(cluster, tasks);
  /** @type {(since: string) => string} By the server's clock: the browser's may be off. */
  const age = (since) => period((Date.parse(cluster.now) - Date.parse(since)) / 1000);
  const { keys, things } = topology.held;
  latest.tasks = tasks;

  showProblems(problems);
  const settled = cluster.expected_tasks !== null && running === expected && !cluster.kafka_away;
  if (cluster.kafka_away) show("health", pill("Kafka is away", "bad"));
  else if (problems[0]) show("health", pill("needs attention", problems[0].tone));
  else if (held.held_total) show("health", pill(`${things[1]} held`, "warn"));
  else show("health", settled ? pill("running", "good") : pill("settling", "warn"));

  /** @type {(label: string, value: string, tone: string, note: string) => HTMLElement} */
  const tile = (label, value, tone, note) =>
    element("div", "tile", element("span", "", label), element("strong", tone, value), element("span", "", note));
  const worst = tasks.reduce((most, task) => Math.max(most, task.lag ?? 0), 0);
  const versions = [...new Set(cluster.instances.map((instance) => instance.version))];
  const unsettled = running < expected ? `${number(expected - running)} not running` : "waiting for Kafka";
  const among = `in ${number(held.keys_total)} ${wordFor(held.keys_total, keys)}`;
  const none = settled ? `in no ${keys[0]}` : "in the tasks that report";
  const oldest = held.keys[0] ? `${among}, the oldest for ${age(held.keys[0].since)}` : none;
  const pending = tasks.reduce((sum, task) => sum + task.pending, 0);
  const since = tasks.flatMap((task) => task.pending_since ?? []).sort()[0];
  const pendingTile = tile(`Pending ${things[1]}`, number(pending), "", since ? `the oldest for ${age(since)}` : none);
  show(
    "tiles",
    tile("Instances", number(cluster.instances.length), "", `version ${versions.join(", ")}`),
    tile("Tasks", `${number(running)} / ${number(expected)}`, tasks.some(isStuck) ? "bad" : "", settled ? "all running" : unsettled),
    tile("Lag", number(lagOf(tasks)), "", `at most ${number(worst)} in one task`),
    ...(topology.processors.some((it) => it.pending) ? [pendingTile] : []),
    tile(`Held ${things[1]}`, number(held.held_total), held.held_total ? "warn" : "", oldest),
  );

  const graph = drawGraph(topology, (node) => {
    const own = tasksAt(topology, node, tasks);
    const stuck = own.filter(isStuck).length;
    if (stuck) return { text: `${stuck} stuck`, tone: "bad" };
    const lag = new Intl.NumberFormat("en", { notation: "compact" }).format(lagOf(own));
    return own.length ? { text: `lag ${lag}`, tone: own.every(isRunning) ? "quiet" : "warn" } : null;
  });
  show("graph", graph);
  showTimes(topology, tasks);
  showHeld(heldPage, topology.held, age, settled && !cluster.incomplete);

  const rows = cluster.instances.map(({ instance, version, waiting, phase, silent_for, tasks }) => {
    const name = element("span", "quiet", "", instance === cluster.instance ? " (this one)" : "");
    const calm = waiting.length || !tasks.every(isRunning) ? pill("waiting", "warn") : pill("running", "good");
    const heard = tasks.some(isStuck) ? pill("stuck", "bad") : phase === "standing_by" ? pill("standing by", "warn") : calm;
    const state = silent_for > SILENT_SECONDS ? pill("silent", "bad") : heard;
    return [element("span", "", data(instance), name), state, version, number(tasks.length), number(lagOf(tasks))];
  });
  show("instances", table(["Instance", "State", "Version", "Tasks", "Lag"], rows, ["Tasks", "Lag"]));
  showTasks();
}

/**
 * Shows the status, or asks for the token, or says that what is shown is old.
 * @returns {Promise<void>}
 */
async function refresh() {
  const [main, gate] = [byId("main", HTMLElement), byId("gate", HTMLFormElement)];
  try {
    const [first, after] = [`v1/held?limit=${HELD_PAGE}`, heldPages.trail.at(-1)];
    const answers = await Promise.all(["v1/topology", "v1/instances", first].map((path) => ask(path, 10)));
    const [topology, cluster, held] = /** @type {[Topology, Cluster, Held]} */ (answers);
    // Later pages are read from Redis, and the rest is to be shown when that is away too.
    const later = after ? await ask(`${first}&${new URLSearchParams({ after })}`, 10).catch(() => null) : null;
    if (after !== heldPages.trail.at(-1)) return;
    if (!later) heldPages.trail = [];
    main.hidden = false;
    gate.hidden = true;
    main.classList.remove("stale");
    document.title = `${topology.application} · tidemark`;
    byId("application", HTMLElement).textContent = topology.application;
    byId("freshness", HTMLElement).textContent = `as of ${cluster.now.slice(11, 19)} UTC`;
    showAll(topology, cluster, held, /** @type {Held | null} */ (later) ?? held);
    if (JSON.stringify(topology) !== JSON.stringify(latest.topology)) startLookup(topology.processors);
    else refreshLookup();
    latest.topology = topology;
  } catch (error) {
    if (error instanceof Refusal && [401, 403].includes(error.status)) {
      main.hidden = true;
      gate.hidden = false;
      show("problems");
      show("health");
      const wrong = error.status === 403 ? "That token reaches only its own keys, and not the status." : "That is not the token.";
      byId("gate-error", HTMLElement).textContent = session.get("token") ? wrong : "";
      byId("token", HTMLInputElement).focus();
      return;
    }
    main.classList.add("stale");
    show("health", pill("no answer", "bad"));
    showProblems([{ tone: "bad", text: `This instance does not answer, so what is shown is old. ${explain(error)}` }]);
  }
}

/** @returns {Promise<void>} */
async function keepFresh() {
  const paused = byId("pause", HTMLButtonElement).ariaPressed === "true";
  if (!paused && !document.hidden && byId("gate", HTMLFormElement).hidden) await refresh();
  setTimeout(keepFresh, REFRESH_MS);
}

/**
 * @param {string} theme
 * @returns {void}
 */
function setTheme(theme) {
  session.set("theme", theme);
  document.documentElement.dataset.theme = theme;
  byId("theme", HTMLButtonElement).textContent = `Theme: ${theme}`;
}

byId("theme", HTMLButtonElement).addEventListener("click", () => {
  const themes = ["auto", "dark", "light"];
  setTheme(themes[themes.indexOf(session.get("theme") ?? "auto") + 1] ?? "auto");
});
byId("pause", HTMLButtonElement).addEventListener("click", function () {
  const pausing = this.ariaPressed !== "true";
  this.ariaPressed = String(pausing);
  this.textContent = pausing ? "Paused" : "Pause";
});
byId("gate", HTMLFormElement).addEventListener("submit", (event) => {
  event.preventDefault();
  const input = byId("token", HTMLInputElement);
  session.set("token", input.value.trim());
  input.value = "";
  refresh();
});
byId("held-next", HTMLButtonElement).addEventListener("click", () => {
  if (heldPages.next) heldPages.trail.push(heldPages.next);
  heldPages.next = null;
  refresh();
});
byId("held-previous", HTMLButtonElement).addEventListener("click", () => {
  heldPages.trail.pop();
  refresh();
});
byId("filter", HTMLInputElement).addEventListener("input", showTasks);
setTheme(session.get("theme") ?? "auto");
refresh().then(() => setTimeout(keepFresh, REFRESH_MS));
