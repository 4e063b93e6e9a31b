// Keeps the page up to date: what needs attention, the totals, the steps' times, the flagged keys, the instances and the tasks.
/* global byId, element, data, pill, number, count, period, table, show, ask, Refusal, session */
/* global drawGraph, linkTo, startLookup */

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
 * @property {string | null} time
 * @property {string | null} held_by
 * @property {string | null} paused_for
 */
/** @typedef {Task & {owner: string}} Owned */
/** @typedef {{instance: string, version: string, waiting: string[], tasks: Task[]}} Instance */
/** @typedef {{instance: string, now: string, instances: Instance[], incomplete: string | null}} Cluster */
/** @typedef {{processor: string, key: string, held: number, since: string}} HeldKey */
/** @typedef {{held_total: number, keys: HeldKey[], more: number}} Held */

const REFRESH_MS = 2000;
const MAX_PROBLEMS = 8;
const MAX_TASK_ROWS = 500;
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
  for (const { instance, waiting } of cluster.instances) {
    problems.push(...waiting.map((why) => ({ tone: "warn", text: `${instance}: ${why}` })));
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
    const own = tasks.filter((task) => node.kind === "processor" && task.topic === node.topic);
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
  else if (!rows.length) notes.push(`No ${keys[0]} holds any ${things[0]}.`);
  const heads = [capital(keys[0]), "Processor", "Held", "Oldest"];
  const list = rows.length ? [table(heads, rows, ["Held", "Oldest"])] : [];
  show("held", ...list, element("p", "quiet", notes.join(" ")));
}

/**
 * @param {Topology} topology
 * @param {Cluster} cluster
 * @param {Held} held
 * @returns {void}
 */
function showAll(topology, cluster, held) {
  const tasks = cluster.instances.flatMap(({ instance, tasks }) => tasks.map((task) => ({ ...task, owner: instance })));
  const running = tasks.filter(isRunning).length;
  const problems = problemsOf(cluster, tasks);
  /** @type {(since: string) => string} By the server's clock: the browser's may be off. */
  const age = (since) => period((Date.parse(cluster.now) - Date.parse(since)) / 1000);
  const { keys, things } = topology.held;
  latest.tasks = tasks;

  showProblems(problems);
  const settled = tasks.length > 0 && running === tasks.length;
  if (problems[0]) show("health", pill("needs attention", problems[0].tone));
  else if (held.held_total) show("health", pill(`${things[1]} held`, "warn"));
  else show("health", settled ? pill("running", "good") : pill("settling", "warn"));

  /** @type {(label: string, value: string, tone: string, note: string) => HTMLElement} */
  const tile = (label, value, tone, note) =>
    element("div", "tile", element("span", "", label), element("strong", tone, value), element("span", "", note));
  const worst = tasks.reduce((most, task) => Math.max(most, task.lag ?? 0), 0);
  const versions = [...new Set(cluster.instances.map((instance) => instance.version))];
  const others = settled ? "all running" : `${number(tasks.length - running)} not running`;
  const flagged = held.keys.length + held.more;
  const among = `in ${number(flagged)} ${wordFor(flagged, keys)}`;
  const oldest = held.keys[0] ? `${among}, the oldest for ${age(held.keys[0].since)}` : `in no ${keys[0]}`;
  show(
    "tiles",
    tile("Instances", number(cluster.instances.length), "", `version ${versions.join(", ")}`),
    tile("Tasks", `${number(running)} / ${number(tasks.length)}`, tasks.some(isStuck) ? "bad" : "", others),
    tile("Lag", number(lagOf(tasks)), "", `at most ${number(worst)} in one task`),
    tile(`Held ${things[1]}`, number(held.held_total), held.held_total ? "warn" : "", oldest),
  );

  const graph = drawGraph(topology, (node) => {
    const own = tasks.filter((task) => node.kind !== "sink" && task.topic === node.topic);
    const stuck = own.filter(isStuck).length;
    if (stuck) return { text: `${stuck} stuck`, tone: "bad" };
    const lag = new Intl.NumberFormat("en", { notation: "compact" }).format(lagOf(own));
    return own.length ? { text: `lag ${lag}`, tone: own.every(isRunning) ? "quiet" : "warn" } : null;
  });
  show("graph", graph);
  showTimes(topology, tasks);
  showHeld(held, topology.held, age, settled && !cluster.incomplete);

  const rows = cluster.instances.map(({ instance, version, waiting, tasks }) => {
    const name = element("span", "quiet", "", instance === cluster.instance ? " (this one)" : "");
    const calm = waiting.length || !tasks.every(isRunning) ? pill("waiting", "warn") : pill("running", "good");
    const state = tasks.some(isStuck) ? pill("stuck", "bad") : calm;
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
    const answers = await Promise.all(["v1/topology", "v1/instances", "v1/held"].map((path) => ask(path, 10)));
    const [topology, cluster, held] = /** @type {[Topology, Cluster, Held]} */ (answers);
    main.hidden = false;
    gate.hidden = true;
    main.classList.remove("stale");
    document.title = `${topology.application} · tidemark`;
    byId("application", HTMLElement).textContent = topology.application;
    byId("freshness", HTMLElement).textContent = `as of ${cluster.now.slice(11, 19)} UTC`;
    showAll(topology, cluster, held);
    if (JSON.stringify(topology) !== JSON.stringify(latest.topology)) startLookup(topology.processors);
    latest.topology = topology;
  } catch (error) {
    if (error instanceof Refusal && error.status === 401) {
      main.hidden = true;
      gate.hidden = false;
      show("problems");
      show("health");
      byId("gate-error", HTMLElement).textContent = session.get("token") ? "That is not the token." : "";
      byId("token", HTMLInputElement).focus();
      return;
    }
    main.classList.add("stale");
    show("health", pill("no answer", "bad"));
    showProblems([{ tone: "bad", text: `This instance does not answer, so what is shown is old. ${error}` }]);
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
byId("filter", HTMLInputElement).addEventListener("input", showTasks);
setTheme(session.get("theme") ?? "auto");
refresh().then(() => setTimeout(keepFresh, REFRESH_MS));
