// The store of `fsic suggest --out review.html`: the browser keeps each image's edits.
const given = JSON.parse(document.getElementById("data").textContent);
const unkept = new Map();  // where the browser allows no storage

function stored(item) {
  const blank = { caption: null, skipped: false, version: 0, edits: [] };
  try { return unkept.get(item) ?? JSON.parse(localStorage.getItem(`fsic:${item.key}`)) ?? blank; }
  catch { return blank; }
}

const store = {
  name: given.file,
  get saved() {
    return unkept.size ? "This browser forgets your work: save it before you leave" : "Kept in this browser";
  },

  async state({ view, current }) {
    const all = given.items.map(item => ({ ...item, ...stored(item) }));
    const views = {
      todo: all.filter(one => !one.caption && !one.skipped),
      done: all.filter(one => one.caption),
      skipped: all.filter(one => !one.caption && one.skipped),
    };
    const counts = Object.fromEntries(Object.entries(views).map(([name, some]) => [name, some.length]));
    return { counts, items: views[view], current: all[current - 1] };
  },

  async save(id, { caption, skipped, version }) {
    const item = given.items[id - 1], old = stored(item);
    caption = caption?.trim() || null;
    const edits = [...caption ? [{ at: new Date().toISOString(), caption }] : [], ...old.edits].slice(0, 50);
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
      item.name, stored(item).caption, item.drafts[0]?.text ?? "", "yes",
      ...columns.map(column => item.context?.[column] ?? ""),
    ]);
    const lines = [["image", "caption", "draft", "accepted", ...columns], ...rows].map(row => `${row.map(cell)}\r\n`);
    return { href: URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" })), download: given.file };
  },
};
