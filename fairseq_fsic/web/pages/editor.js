// One image with its fields.
const SETTLING = 450;  // milliseconds in which a draft that has just appeared is not accepted
const fields = FIELDS.map((name, number) => new Field(name, number));
let item = null;  // the one that is shown
let visit = null;  // all that is typed into an image while it is shown is one step of Undo
let appearedAt = 0;

$("fields").append(...fields.map(field => field.node));
if (!SEVERAL) {
  fields[0].part(".completions").after($("decide"));
  fields[0].part(".more").before($("about"));
}

const activeField = () => fields.find(field => field.node.contains(document.activeElement)) ?? fields[0];

function focusBox() {
  if (mode !== "one") return;
  const first = item ? (fields.find(field => !field.cell.texts.length) ?? fields[0]).boxes[0] : $("empty");
  first.focus({ preventScroll: true });
}

function show(found) {
  item = found ?? null;
  if (item) {
    showPhoto(item);
    $("editor").scrollTop = $("about").scrollTop = 0;
    fillFields();
    appearedAt = Date.now();
  }
  showOverview();
}

function fillFields() {
  visit = unique();
  for (const field of fields) field.fill();
  drawItem();
}

// The store has answered about the image that is shown.
function update(before) {
  if (item.stamp !== before.stamp || item.missing !== before.missing) showPhoto(item);
  if (fields.filter(field => field.update()).length) {
    visit = unique();
    appearedAt = Date.now();
  }
  drawItem();
}

function drawItem() {
  const { name, context, skipped, missing, maybe } = item, { search } = filter;
  draw($("name"), [name, search], () => withHits(name || "No name", search, anywhere));
  draw($("context"), [context, search], () => Object.entries(context).flatMap(([column, value]) => [
    element("dt", { dir: "auto" }, column), element("dd", { dir: "auto" }, ...withHits(value, search)),
  ]));
  $("is-skipped").hidden = !skipped;
  say("skip", skipped ? "Bring back" : "Skip");
  $("gone").hidden = !missing;
  $("doubt").hidden = !maybe;
  if (maybe) say("old-texts", ownTexts(maybe) || "It has no caption, but it has a row in your table.");
  showEarlierPhoto(item);
}

// Writing about a skipped image brings it back.
function edit(cells, wait) {
  change(item, { step: visit, cells, skipped: item.skipped ? false : undefined }, wait);
  drawItem();
}

// The second click of a double click would fall on an image that nobody has seen.
const isDeliberate = event => !(event?.detail > 1) && !moving;
const hasBeenSeen = () => Date.now() - appearedAt >= SETTLING;
// They would keep the focus after it, and a space would press them again.
for (const id of ["accept", "skip"]) $(id).onmousedown = event => event.preventDefault();

Object.assign(actions, {
  accept(event) {
    if (!isDeliberate(event) || fields.some(field => field.isTooLong)) return;
    if (!hasBeenSeen() && !fields.some(field => field.touched)) return;
    if (!fields.some(field => field.texts.length)) return say("notice", "Write a caption first, or skip the image.");
    const cells = Object.assign({}, ...fields.map(field => field.accepted()));
    if (Object.keys(cells).length || item.skipped) edit(cells);
    return moveOn();
  },
  skip(event) {
    if (!isDeliberate(event)) return;
    change(item, { skipped: !item.skipped });
    drawItem();
    return item.skipped ? moveOn() : send().then(refresh);
  },
});
