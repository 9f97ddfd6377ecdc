// What all the scripts use. In all of them, users' text only ever becomes text nodes.
const $ = id => document.getElementById(id);
const given = JSON.parse($("data").textContent);
const FIELDS = given.fields, SEVERAL = FIELDS.length > 1;  // a lone field has the name ""
const actions = {};  // by the id of their button

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const listItem = (...children) => element("li", {}, ...children);

// Only when it differs, or a screen reader would read it again.
function say(where, text) {
  const node = typeof where === "string" ? $(where) : where;
  if (node.textContent !== text) node.textContent = text;
}

// Children are made anew only when their data changes, so that they keep the focus.
function draw(parent, data, make) {
  const key = JSON.stringify(data);
  if (parent.drawnFrom !== key) parent.replaceChildren(...make(data));
  parent.drawnFrom = key;
}

const counted = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
const unique = () => `${Date.now()}:${Math.random()}`;

// An action whose failure the person is told of.
const reporting = action => async (...values) => {
  try {
    await action(...values);
  } catch (error) {
    if (!("status" in error)) throw error;
    const place = document.querySelector("dialog[open] [role=status]") ?? "notice";
    say(place, error.status ? `That failed: ${error.message}.` : "The server does not answer, so that was not done.");
  }
};

// Each tab has its own Undo. Its name is stored only during a reload, or a duplicate would copy it.
const tab = (() => {
  try {
    const name = sessionStorage.getItem("fsic-tab") ?? unique();
    onpageshow = () => sessionStorage.removeItem("fsic-tab");
    onpagehide = () => sessionStorage.setItem("fsic-tab", name);
    return name;
  } catch {
    return unique();
  }
})();

// Of an item, and of the cell that it has for each field.
const cellsOf = one => FIELDS.map(field => one.cells[field]);
const textsOf = cell => cell.texts.length ? cell.texts : cell.drafts.slice(0, 1).map(draft => draft.text);
const isWritten = one => cellsOf(one).every(cell => cell.texts.length);
const isCaptioned = one => cellsOf(one).some(cell => cell.texts.length);
const ownTexts = one => FIELDS.flatMap(field => one.cells[field].texts.map(text => field ? `${field}: ${text}` : text)).join("\n");

// As the store would keep them, but for line breaks.
const plain = text => text.normalize().trim().replace(/\s+/g, " ");
const sameTexts = (first, second) => first.map(plain).join("\n") === second.map(plain).join("\n");

// An edit has `cells`, each with its new `texts`, and perhaps `skipped`.
function applyEdit(one, edit) {
  for (const [field, { texts, settles, accepts, rejects }] of Object.entries(edit.cells)) {
    const cell = one.cells[field];
    if (settles) cell.other_versions = [];
    if (rejects) cell.drafts = [];
    if (accepts || !sameTexts(cell.texts, texts)) cell.false_parts = [];
    cell.texts = texts;
  }
  one.skipped = edit.skipped ?? one.skipped;
}
