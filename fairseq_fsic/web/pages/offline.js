// The store of `fsic suggest --out review.html`: the browser keeps each image's edits.
const given = JSON.parse(document.getElementById("data").textContent);
const unkept = new Map();  // where the browser allows no storage

function stored(item) {
  const blank = { caption: null, skipped: false, version: 0, edits: [] };
  try { return unkept.get(item) ?? JSON.parse(localStorage.getItem(`fsic:${item.key}`)) ?? blank; }
  catch { return blank; }
}

const whole = () => given.items.map(item => ({ ...item, ...stored(item) }));
const VIEWS = {
  todo: one => !one.caption && !one.skipped,
  done: one => one.caption,
  skipped: one => !one.caption && one.skipped,
  all: () => true,
};

const store = {
  name: given.file,
  get saved() {
    return unkept.size ? "This browser forgets your work: save it before you leave" : "Kept in this browser";
  },

  async state() {
    const count = name => [name, whole().filter(VIEWS[name]).length];
    return { counts: Object.fromEntries(Object.keys(VIEWS).map(count)) };
  },
  async ids({ view, search }) {
    const text = one => [one.name, one.caption ?? one.drafts[0]?.text, ...Object.values(one.context ?? {})].join("\n");
    return whole().filter(one => VIEWS[view](one) && text(one).toLowerCase().includes(search.toLowerCase())).map(one => one.id);
  },
  items: async ids => whole().filter(one => ids.includes(one.id)),
  async save(id, { caption, skipped, version, continues }) {
    const item = given.items[id - 1], old = stored(item);
    caption = caption?.trim() || null;
    const edits = [...caption ? [{ at: new Date().toISOString(), caption }] : [], ...old.edits.slice(+continues)].slice(0, 50);
    const now = { caption, skipped, version: old.version + 1, edits };
    try { localStorage.setItem(`fsic:${item.key}`, JSON.stringify(now)); unkept.delete(item); }
    catch { unkept.set(item, now); }
    return { version: now.version, replaced: old.version > version && old.caption !== caption ? old.caption : null };
  },

  history: async id => stored(given.items[id - 1]).edits,
  picture: item => item.picture ?? "data:,",

  table() {
    // A leading ' keeps a spreadsheet from running the text, and `prepare` takes it off again.
    const cell = text => `"${text.replace(/^'*[=+\-@]/, "'$&").replaceAll('"', '""')}"`;
    const columns = [...new Set(given.items.flatMap(item => Object.keys(item.context ?? {})))];
    const rows = given.items.filter(item => stored(item).caption).map(item => [
      item.name.replace(/^'*[=+\-@]/, "./$&"), stored(item).caption, item.drafts[0]?.text ?? "", "yes",
      ...columns.map(column => item.context?.[column] ?? ""),
    ]);
    const lines = [["image", "caption", "draft", "accepted", ...columns], ...rows].map(row => `${row.map(cell)}\r\n`);
    return { href: URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" })), download: given.file };
  },
};
