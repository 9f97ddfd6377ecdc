// One field of the image that is shown: a box for each of its texts, and what is known about them.
const MOST_CHARACTERS = 20000, PAUSE = 400;  // milliseconds without a key, after which typing is saved
const tagCounts = new Map();  // for each field of tags, the commonest first

class Field {
  constructor(name, number) {
    this.name = name;
    this.node = $("field").content.firstElementChild.cloneNode(true);
    this.node.ariaLabel = name || "Caption";
    this.part(".whose").id = `whose-${number}`;
    this.part(".doubts").id = `doubts-${number}`;
    this.part(".name")?.append(name);
    this.part(".keep").onclick = () => this.settle(this.cell.texts);
    this.part(".history").ontoggle = reporting(() => this.showHistory());
    this.boxes = [];
    this.addBox();
  }

  part(selector) { return this.node.querySelector(selector); }
  get cell() { return item.cells[this.name]; }
  get box() { return this.boxes.includes(document.activeElement) ? document.activeElement : this.boxes[0]; }
  get texts() { return this.boxes.map(box => box.value.toWellFormed()).filter(text => text.trim()); }
  get isDraft() { return this.texts.length > 0 && !sameTexts(this.texts, this.cell.texts); }
  get isTooLong() { return this.texts.some(text => text.length > MOST_CHARACTERS); }

  addBox() {
    const box = element("textarea", {
      className: "box", dir: "auto", lang: "", rows: 1, autocomplete: "off",
      ariaLabel: `${this.node.ariaLabel} ${this.boxes.length ? this.boxes.length + 1 : ""}`.trim(),
      placeholder: SEVERAL ? "" : "Write a caption", oninput: event => this.typed(event),
    });
    box.setAttribute("aria-describedby", `${this.part(".whose").id} ${this.part(".doubts").id}`);
    const marks = element("div", { className: "marks", dir: "auto", ariaHidden: true });
    this.part(".boxes").append(element("div", { className: "growing" }, marks, box));
    this.boxes.push(box);
  }

  // Begin anew, from what the store has.
  fill() {
    const { texts, drafts, false_parts } = this.cell, shown = textsOf(this.cell);
    this.began = this.saved = texts;
    this.firstDraft = drafts[0]?.text;
    this.offered = texts.length ? [] : drafts.slice(0, 1);  // drafts that have been in the box, the latest last
    this.falseParts = false_parts;
    this.touched = this.continues = false;
    while (this.boxes.length < shown.length) this.addBox();
    for (const box of this.boxes.splice(Math.max(1, shown.length))) box.parentNode.remove();
    this.boxes.forEach((box, i) => {
      box.value = shown[i] ?? "";
      box.setSelectionRange(box.value.length, box.value.length);
    });
    this.part(".history").open = false;
    this.draw();
  }

  // The store has answered. It says whether the box had to change.
  update() {
    const hasNewDraft = !this.touched && !this.cell.texts.length && this.cell.drafts[0]?.text !== this.firstDraft;
    if (hasNewDraft || !sameTexts(this.cell.texts, this.saved)) {
      this.fill();
      return true;
    }
    if (!this.touched) this.falseParts = this.cell.false_parts;
    this.draw();
    return false;
  }

  typed({ inputType, target }) {
    // Undoing selects the text that is back, and the next key would replace it.
    if (inputType === "historyUndo") target.setSelectionRange(target.selectionEnd, target.selectionEnd);
    this.touched = true;
    say("notice", this.isTooLong ? `A caption can have ${MOST_CHARACTERS.toLocaleString()} characters, so this is not saved.` : "");
    // A draft becomes a person's only when they change its words, or accept it.
    const isOffered = this.offered.some(draft => plain(draft.text) === plain(this.boxes[0].value));
    const texts = isOffered ? this.began : this.texts;
    if (!this.isTooLong && (texts.length || this.cell.texts.length)) edit({ [this.name]: this.edited(texts) }, PAUSE);
    this.draw();
  }

  // Its part of an edit.
  edited(texts, more = {}) {
    const cell = { texts, continues: this.continues, ...more };
    this.saved = texts;
    this.continues = texts.length > 0 && texts !== this.began;
    return cell;
  }

  // The same for Accept, or nothing if that changes nothing.
  accepted() {
    if (!this.texts.length && this.cell.drafts.length) return { [this.name]: this.edited([], { rejects: true }) };
    const isNews = this.isDraft || (this.texts.length && this.cell.false_parts.length);
    return isNews ? { [this.name]: this.edited(this.texts, { accepts: true }) } : {};
  }

  settle(texts) {
    change(item, { cells: { [this.name]: { texts, settles: true } } });
    fillFields();
    focusBox();
  }

  take(text, draft) {
    if (draft) this.offered.push(draft);
    this.continues = false;
    visit = unique();  // so that Undo brings back what was typed before
    this.boxes[0].focus({ preventScroll: true });
    this.boxes[0].select();
    document.execCommand("insertText", false, text);  // unlike setting the value, Ctrl+Z undoes this
  }

  draw() {
    const { cell, isDraft } = this, text = this.boxes[0].value;
    this.node.classList.toggle("yours", !isDraft);
    this.node.classList.toggle("blank", !this.texts.length);
    say(this.part(".whose"), this.whose());
    const doubtful = this.began.length && !isDraft ? [] : this.offered.at(-1)?.doubtful ?? [];
    const unsure = phrasesIn(text, doubtful, "doubtful");
    const falseParts = this.falseParts.filter(([part]) => text.includes(part));
    const doubts = [...unsure, ...phrasesIn(text, falseParts.map(([part]) => part), "false")];
    this.boxes.forEach((box, i) => {
      const places = [...hitsIn(box.value, filter.search), ...i ? [] : doubts];
      box.previousSibling.replaceChildren(...marked(box.value, places), " ");
    });
    this.drawDoubts(falseParts, new Set(unsure.map(({ start, end }) => text.slice(start, end))));

    const others = cell.drafts.filter(draft => draft.text !== text);
    this.part(".drafts").hidden = !others.length;
    draw(this.part(".drafts ol"), others, () => others.map(draft =>
      listItem(element("button", { dir: "auto", onclick: () => this.take(draft.text, draft) }, draft.text))));

    this.part(".dispute").hidden = !cell.other_versions.length;
    draw(this.part(".dispute ul"), cell.other_versions, versions => versions.map(texts => listItem(
      ...texts.map(one => element("blockquote", { dir: "auto" }, one)),
      element("button", { className: "take", onclick: () => this.settle(texts) }, "Take this one"))));
    this.drawCompletions();
  }

  whose() {
    const { author, mended } = this.cell;
    if (!this.isDraft) return !SEVERAL ? "Your caption" : this.texts.length ? "Yours" : "Empty";
    if (this.isTooLong) return "Not saved";
    if (mended && !author) return "Draft with the tags that you added";
    return `Draft by ${author ?? "a model"}${mended ? ", changed by you" : ""}`;
  }

  drawDoubts(falseParts, unsureWords) {
    const { texts, drafts, problem, out_of_shape } = this.cell;
    const faults = falseParts.map(([part, reason]) => `A judge finds this false: “${part}”${reason ? ` (${reason})` : ""}`);
    if (out_of_shape && this.isDraft && this.boxes[0].value === this.firstDraft) faults.push("This draft lacks the shape of your examples.");
    if (problem && !texts.length) faults.push(`No ${drafts.length ? "new " : ""}draft: ${problem.replace(/\.$/, "")}.`);
    const notes = unsureWords.size ? [`The model is unsure of: ${[...unsureWords].join(", ")}`] : [];
    draw(this.part(".doubts"), [faults, notes], () => [
      ...faults.map(fault => element("li", { className: "bad" }, fault)), ...notes.map(note => listItem(note)),
    ]);
  }

  get typedTag() { return this.box.value.slice(0, this.box.selectionStart).match(/[^,;、\n]*$/)[0].trimStart(); }

  drawCompletions() {
    const typed = this.touched && tagCounts.has(this.name) ? folded(this.typedTag) : "";
    const tags = typed ? tagCounts.get(this.name).filter(([tag]) => folded(tag).startsWith(typed)) : [];
    // Tab must not make "car" into "carrot" when both are tags.
    const isWhole = tags.some(([tag]) => tag === this.typedTag);
    const fitting = isWhole ? [] : tags.slice(0, 5);
    this.part(".completions").hidden = !fitting.length;
    draw(this.part(".completions"), fitting, () => fitting.map(([tag, count]) => element("button",
      { onmousedown: event => event.preventDefault(), onclick: () => this.complete(tag) }, tag, " ", element("small", {}, count))));
  }

  complete(tag) {
    const { box, typedTag } = this;
    box.focus({ preventScroll: true });
    box.setSelectionRange(box.selectionStart - typedTag.length, box.selectionStart);
    document.execCommand("insertText", false, tag);
  }

  async showHistory() {
    const list = this.part(".history ul"), shown = item;
    list.replaceChildren();
    if (!this.part(".history").open) return;
    await send();
    const versions = await store.history(shown.id, this.name);
    if (shown !== item) return;
    list.replaceChildren(...versions.map(({ at, text }) => listItem(
      element("button", { dir: "auto", onclick: () => this.take(text) }, element("time", {}, new Date(at).toLocaleString()), text))));
    if (!versions.length) list.append(listItem("None yet."));
  }
}
