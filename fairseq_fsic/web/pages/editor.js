// One image with its caption.
const box = $("box"), SETTLING = 700;  // milliseconds in which a draft that has just changed is not accepted
let item = null;  // the one that is shown
let began = null;  // its caption and draft as it was shown, and what has happened since
let tagCounts = [];

const plain = text => text.trim().replace(/\s+/g, " ");

function show(found) {
  item = found ?? null;
  if (item) {
    $("unreadable").hidden = true;
    Object.assign($("photo"), { src: store.picture(item, "large"), alt: `The photograph ${item.name}`, hidden: false });
    zoomTo(1);
    $("history").open = false;
    $("editor").scrollTop = $("about").scrollTop = 0;
    fill();
  }
  showOverview();
}

$("photo").onerror = async () => {
  const shown = item, answer = await fetch($("photo").src).then(found => found.json()).catch(() => null);
  if (shown !== item) return;
  say("unreadable", `This image cannot be shown: ${answer?.error.message ?? "its file cannot be reached"}.`);
  [$("unreadable").hidden, $("photo").hidden] = [false, true];
};

function fill(changedAt = 0) {
  began = { caption: item.caption, skipped: item.skipped, draft: item.drafts[0], version: item.version, changedAt };
  box.value = item.caption ?? began.draft?.text ?? "";
  box.setSelectionRange(box.value.length, box.value.length);
  showBox();
}

function showBox() {
  const isDraft = box.value && plain(box.value) !== plain(item.caption ?? "");
  $("editor").classList.toggle("yours", !isDraft);
  say("name", item.name);
  say("whose", isDraft ? `Draft by ${item.author ?? "a model"}` : item.skipped ? "Skipped" : "Your caption");
  const words = began.caption ? [] : began.draft?.doubtful ?? [], parts = marked(box.value, words);
  $("marks").replaceChildren(...parts, " ");
  const left = new Set(parts.filter(part => part.textContent).map(part => part.textContent));
  say("doubts", left.size ? `The model is unsure of: ${[...left].join(", ")}` : !box.value && item.problem ? `No draft: ${item.problem}.` : "");
  const facts = [...Object.entries(item.context ?? {}), ...(item.others ?? []).map(text => ["Also", text])];
  $("context").replaceChildren(...facts.flatMap(([name, value]) => [
    element("dt", { dir: "auto" }, name), element("dd", { dir: "auto" }, value),
  ]));
  const others = item.drafts.filter(draft => draft.text !== box.value);
  $("offered").hidden = !others.length;
  $("drafts").replaceChildren(...others.map(draft => element("li", {},
    element("button", { dir: "auto", onclick: () => take(draft.text, draft) }, draft.text))));
  $("dispute").hidden = !item.other_version;
  say("other", item.other_version ?? "");
  showCompletions();
}

// The text in parts, with these words in <mark> elements.
function marked(text, words) {
  if (!words.length) return [text];
  const escaped = words.map(word => word.replace(/[.*+?^${}()|[\]\\]/g, "\\$&"));
  const letter = "[\\p{Script=Latin}\\p{Script=Cyrillic}\\p{Script=Greek}\\p{Script=Arabic}\\p{Script=Hebrew}\\d]";
  const parts = text.split(new RegExp(`(?<!${letter})(${escaped.join("|")})(?!${letter})`, "iu"));
  return parts.map((part, i) => i % 2 ? element("mark", {}, part) : part);
}

function take(text, draft) {
  began.draft = draft ?? began.draft;
  box.focus({ preventScroll: true });
  box.select();
  document.execCommand("insertText", false, text);  // unlike setting the value, Ctrl+Z undoes this
}

// All that is done to an image while it is shown is one step of Undo.
function edit(caption, skipped, options = {}) {
  const target = item, before = began, { other_version } = item;
  const same = plain(caption ?? "") === plain(item.caption ?? "") && skipped === !!item.skipped;
  if (same && caption === item.caption && !options.settles) return;
  if (!undoable.includes(before.undo)) undoable.push(before.undo = () => {
    change(target, before.caption, !!before.skipped);
    go(target.id);
    if (other_version) say("notice", `The other version was “${other_version}”.`);
  });
  change(item, caption, skipped, { continues: !!caption && !!before.edited, ...options });
  before.edited = !!caption;
}

box.oninput = ({ inputType }) => {
  // Undoing selects the text that is back, and the next key would replace it.
  if (inputType === "historyUndo") box.setSelectionRange(box.selectionEnd, box.selectionEnd);
  began.touched = true;
  say("notice", tooLong() ? `A caption can have ${MOST_CHARACTERS.toLocaleString()} characters, so this is not saved.` : "");
  // A draft becomes a person's only when they change its words, or accept it.
  const isDraft = item.drafts.concat(began.draft ?? []).some(one => plain(one.text) === plain(box.value));
  if (!tooLong()) edit(isDraft ? began.caption : box.value.trim() ? box.value : null, false, { wait: 400 });
  showBox();
};
const tooLong = () => box.value.length > MOST_CHARACTERS;

const typedTag = () => box.value.slice(0, box.selectionStart).match(/[^,\n]*$/)[0].trimStart();

function showCompletions() {
  const typed = began.touched ? typedTag().toLowerCase() : "";
  const fitting = typed ? tagCounts.filter(([tag]) => tag.toLowerCase().startsWith(typed) && tag.length > typed.length) : [];
  $("completions").hidden = !fitting.length;
  $("completions").replaceChildren(...fitting.slice(0, 5).map(([tag, count]) =>
    element("button", { onclick: () => complete(tag) }, tag, " ", element("small", {}, count))));
}

function complete(tag) {
  box.focus({ preventScroll: true });
  box.setSelectionRange(box.selectionStart - typedTag().length, box.selectionStart);
  document.execCommand("insertText", false, tag);
}

$("history").ontoggle = async () => {
  if (!$("history").open) return;
  await send();
  const edits = await store.history(item.id);
  $("versions").replaceChildren(...edits.map(({ at, caption }) => element("li", {},
    element("button", { dir: "auto", onclick: () => take(caption) }, element("time", {}, new Date(at).toLocaleString()), caption))));
  if (!edits.length) $("versions").append(element("li", {}, "None yet."));
};

// The store has other values for the image that is shown.
function update(before) {
  // The store trims a caption, which must not take the space that was just typed.
  const edited = plain(item.caption ?? "") !== plain(before.caption ?? "") || !item.skipped !== !before.skipped;
  const drafted = item.drafts[0]?.text !== before.drafts[0]?.text;
  if (edited || (drafted && !item.caption && !began.touched)) fill(Date.now());
  else if (drafted || item.name !== before.name || item.problem !== before.problem) showBox();
}

// The second click of a double click would fall on an image that nobody has seen.
const deliberate = event => !(event?.detail > 1) && !moving;
// They would keep the focus after it, and a space would press them again.
for (const id of ["accept", "skip"]) $(id).onmousedown = event => event.preventDefault();

Object.assign(actions, {
  accept(event) {
    if (!deliberate(event) || tooLong() || (!began.touched && Date.now() - began.changedAt < SETTLING)) return;
    if (!box.value.trim()) return say("notice", "Write a caption first, or skip the image.");
    edit(box.value, false);
    moveOn();
  },
  async skip(event) {
    if (!deliberate(event)) return;
    const { caption, name } = item;
    if (caption) began = { ...began, caption, undo: null };
    edit(null, true);
    await moveOn();
    if (caption) say("notice", `Skipping ${name} removed your caption. Undo brings it back.`);
  },
  "keep-mine": () => { edit(item.caption, false, { settles: true }); showBox(); },
  "take-other": () => { edit(item.other_version, false, { settles: true }); fill(); },
});
