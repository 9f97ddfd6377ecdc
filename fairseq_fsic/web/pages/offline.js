// The store of `fsic suggest --out review.html`: the browser keeps each image's edits.
const KEPT_VERSIONS = 50, KEPT_STEPS = 200;
const unkept = new Map();  // where the browser allows no storage

function kept(storage, key) {
  try {
    return JSON.parse(unkept.get(key) ?? window[storage].getItem(key));
  } catch {
    return null;
  }
}

function keep(storage, key, value) {
  try {
    window[storage].setItem(key, JSON.stringify(value));
    unkept.delete(key);
  } catch {
    unkept.set(key, JSON.stringify(value));
  }
}

// An image's record has `now`, which is all that the person has done as one edit, and `history`.
const recordKey = id => `fsic-record:${given.items[id - 1].key}`;
const recordOf = id => kept("localStorage", recordKey(id)) ?? { now: { cells: {}, skipped: false }, history: [] };
const STEPS = `fsic-steps:${given.file}:${tab}`;
const stepsOfTab = () => kept("sessionStorage", STEPS) ?? { undo: [], redo: [] };
const sameJson = (first, second) => JSON.stringify(first) === JSON.stringify(second);

function edited(id) {
  const { picture, ...rest } = given.items[id - 1], one = structuredClone(rest);
  applyEdit(one, recordOf(id).now);
  return one;
}

const allItems = () => given.items.map(({ id }) => edited(id));
const VIEWS = {
  todo: one => !isWritten(one) && !one.skipped,
  done: one => isCaptioned(one) && !one.skipped,
  skipped: one => one.skipped,
  all: () => true,
};

function matching(items, search) {
  const terms = termsOf(search);
  const has = (one, term, inText, inName) => {
    const text = [...cellsOf(one).flatMap(textsOf), ...Object.values(one.context)].join("\n");
    return placesOf(term, wordsOf(text), inText).length || placesOf(term, wordsOf(one.name), inName).length;
  };
  const withAll = (some, wanted) => some.filter(one => wanted.every(term => has(one, term, orPlural, orPlural)));
  const found = withAll(items, terms);
  if (found.length || !terms.length || search.endsWith(" ")) return found;
  return withAll(items, terms.slice(0, -1)).filter(one => has(one, terms.at(-1), byItsStart, anywhere));
}

function addVersion(history, field, text, continues) {
  const last = history.findIndex(version => version.field === field);
  if (last >= 0 && (history[last].text === text || (continues && text.startsWith(history[last].text)))) history.splice(last, 1);
  history.unshift({ at: new Date().toISOString(), field, text });
  history.splice(KEPT_VERSIONS);
}

function addStep(id, name, before, after) {
  const { undo } = stepsOfTab(), last = undo.at(-1);
  const start = last?.name === name && sameJson(last.after, before) ? undo.pop().before : before;
  if (!sameJson(start, after)) undo.push({ id, name, before: start, after });
  keep("sessionStorage", STEPS, { undo: undo.slice(-KEPT_STEPS), redo: [] });
}

const store = {
  name: given.file,
  get saved() {
    return unkept.size ? "This browser forgets your work: save it before you leave" : "Kept in this browser";
  },

  async state() {
    const items = allItems(), { undo, redo } = stepsOfTab();
    const counts = Object.entries(VIEWS).map(([name, has]) => [name, items.filter(has).length]);
    return { counts: Object.fromEntries(counts), undo: undo.length > 0, redo: redo.length > 0 };
  },
  ids: async ({ view, search }) => matching(allItems().filter(VIEWS[view] ?? VIEWS.all), search).map(one => one.id),
  items: async ids => ids.filter(id => given.items[id - 1]).map(edited),

  async save({ id, step, cells, skipped }) {
    const { now: before, history } = recordOf(id), now = structuredClone(before), replaced = [];
    for (const [field, { texts, seen, continues, accepts, rejects }] of Object.entries(cells)) {
      const there = before.cells[field]?.texts ?? [], own = texts.map(text => text.trim());
      if (!sameTexts(there, seen) && !sameTexts(there, own)) replaced.push(...there);
      now.cells[field] = { texts: own, accepts, rejects };
      for (const text of own) addVersion(history, field, text, continues);
    }
    now.skipped = skipped ?? now.skipped;
    keep("localStorage", recordKey(id), { now, history });
    addStep(id, step, before, now);
    return { replaced };
  },

  async travel(direction) {
    const steps = stepsOfTab(), step = steps[direction].pop();
    if (!step) return { count: 0, left: 0 };
    steps[direction === "undo" ? "redo" : "undo"].push(step);
    keep("sessionStorage", STEPS, steps);
    const [expected, wanted] = direction === "undo" ? [step.after, step.before] : [step.before, step.after];
    const { now, history } = recordOf(step.id);
    if (!sameJson(now, expected)) return { count: 0, left: 1 };
    keep("localStorage", recordKey(step.id), { now: wanted, history });
    return { count: 1, left: 0, first: step.id };
  },

  history: async (id, field) => recordOf(id).history.filter(version => version.field === field),
  picture: one => given.items[one.id - 1].picture,

  // The page comes with each image's row. The person's texts go into it.
  table() {
    const rows = [given.header];
    for (const one of allItems().filter(VIEWS.done)) {
      const row = [...one.row];
      for (const [field, { texts }] of Object.entries(recordOf(one.id).now.cells)) {
        const { text, accepted } = given.columns[field];
        if (texts.length) [row[text], row[accepted]] = [texts[0], "yes"];
      }
      rows.push(row);
    }
    // A leading ' keeps a spreadsheet from running the text, and our readers take it off again.
    const quoted = cell => `"${cell.replace(/^'*[=+\-@]/, "'$&").replaceAll('"', '""')}"`;
    const lines = rows.map(row => `${row.map(quoted)}\r\n`);
    return { href: URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" })), download: given.file };
  },
};
