// How an image looks in the strip, the grid and the list.
const LINES = Math.max(3, FIELDS.length), LEAD = 20;  // of text in a card; characters before a hit

function thumbnail(one) {
  const image = Object.assign(thumbnailOf(one), { alt: one.name || "No name" });
  return listItem(element("button", { title: one.name, onclick: reporting(() => go(one.id)) }, image));
}

// Whose its text is, or why to look at it, with the class for that.
function stateOf(one, inFull) {
  const cells = cellsOf(one), drafted = cells.filter(cell => !cell.texts.length && cell.drafts.length);
  if (one.skipped) return ["Skipped", ""];
  if (one.missing) return ["Image gone", "bad"];
  if (one.maybe) return ["Same picture?", "bad"];
  if (cells.some(cell => cell.other_versions.length)) return ["Two versions", "bad"];
  if (cells.some(cell => cell.false_parts.length)) return ["Judged false", "bad"];
  if (drafted.some(cell => cell.out_of_shape)) return ["Not in your shape", "bad"];
  if (isWritten(one)) return ["Yours", "yours"];
  if (isCaptioned(one)) return ["Partly yours", ""];
  if (!drafted.length) return ["No draft", ""];
  return [inFull && drafted[0].author ? `Draft by ${drafted[0].author}` : "Draft", ""];
}

function pathOf(name, search) {
  const cut = name.lastIndexOf("/") + 1;
  const part = (className, text) => element("span", { className }, ...withHits(text, search, anywhere));
  return element("bdi", { className: "path", title: name }, part("folder", name.slice(0, cut)), part("file", name.slice(cut)));
}

// It begins late enough for the first hit to be in sight.
function excerpt(cell, search, room) {
  const text = textsOf(cell).join(" / ");
  if (!text) return [element("small", {}, cell.problem ?? "")];
  const hits = hitsIn(text, search);
  const doubtful = phrasesIn(text, cell.texts.length ? [] : cell.drafts[0].doubtful, "doubtful");
  const untrue = phrasesIn(text, cell.false_parts.map(([part]) => part), "false");
  const [first] = hits.toSorted((a, b) => a.start - b.start);
  const before = room > 2 * LEAD ? LEAD : 0;
  const from = first?.end > room ? text.indexOf(" ", first.start - before - 1) + 1 : 0;
  const start = Math.min(from, first?.start ?? 0);
  return [start ? "…" : "", ...marked(text, [...hits, ...doubtful, ...untrue], start)];
}

function cardOf(one, search, onclick, isWide = false) {
  const [whose, kind] = stateOf(one, isWide), lines = Math.floor(LINES / FIELDS.length);
  const texts = cellsOf(one).map(cell => element("span", { className: "text", dir: "auto", style: `--lines: ${lines}` },
    ...excerpt(cell, search, lines * (isWide ? 90 : 18))));
  const head = element("span", { className: "line" }, pathOf(one.name, search), element("span", { className: `state ${kind}` }, whose));
  return element("button", { className: "card", onclick: reporting(onclick) },
    Object.assign(thumbnailOf(one), { alt: "" }), element("span", { className: "about" }, head, ...texts));
}

function card(one) {
  const made = listItem(cardOf(one, filter.search, () => go(one.id), isWideList()));
  if ($("many")) made.append(element("input", { type: "checkbox", ariaLabel: `Select ${one.name}`, onclick: event => select(one.id, event) }));
  return made;
}

const isWideList = () => mode === "list" && innerWidth > 760;

// Elements that have not changed stay, with their pictures and their focus.
function fillWith(parent, items, make) {
  const old = new Map([...parent.children].map(child => [child.key, child]));
  const children = items.map(one => {
    const looks = make === card ? [one.cells, one.skipped, one.maybe?.id, filter.search, isWideList()] : [];
    const key = JSON.stringify([one.id, one.name, one.stamp, ...looks]);
    const child = old.get(key) ?? (one.cells ? make(one) : listItem());
    child.key = key;
    child.classList.toggle("current", one.id === item?.id);
    child.classList.toggle("yours", !!one.cells && isWritten(one));
    for (const check of child.querySelectorAll("input")) check.checked = selected.has(one.id);
    return child;
  });
  for (const child of [...parent.children]) if (!children.includes(child)) child.remove();
  children.forEach((child, i) => { if (parent.children[i] !== child) parent.insertBefore(child, parent.children[i] ?? null); });
}
