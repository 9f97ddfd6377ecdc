// The photograph: a click zooms in or out at that spot, and a drag moves it.
const frame = $("frame");
let zoom = 1, drag = null;

function zoomTo(wanted, x = frame.clientWidth / 2, y = frame.clientHeight / 2) {
  const now = Math.min(8, Math.max(1, wanted)), grown = now / zoom;
  const [left, top] = [(frame.scrollLeft + x) * grown - x, (frame.scrollTop + y) * grown - y];
  frame.style.setProperty("--zoom", zoom = now);
  frame.classList.toggle("zoomed", zoom > 1);
  frame.scrollTo(left, top);
}

const toggleZoom = (...spot) => zoomTo(zoom > 1 ? 1 : 2.5, ...spot);

$("photo").onpointerdown = event => {
  drag = { x: event.clientX, y: event.clientY, left: frame.scrollLeft, top: frame.scrollTop };
  event.target.setPointerCapture(event.pointerId);
};
$("photo").onmousedown = event => event.preventDefault();  // the caret stays in the box
$("photo").onpointermove = event => {
  if (drag && event.buttons) frame.scrollTo(drag.left + drag.x - event.clientX, drag.top + drag.y - event.clientY);
};
$("photo").onclick = event => {
  const { left, top } = frame.getBoundingClientRect();
  const moved = drag && Math.hypot(drag.x - event.clientX, drag.y - event.clientY) > 4;
  if (!moved) toggleZoom(event.clientX - left, event.clientY - top);
};
$("zoom-in").onclick = () => zoomTo(zoom * 1.6);
$("zoom-out").onclick = () => zoomTo(zoom / 1.6);

// In place of a thumbnail that cannot be had.
const NO_PICTURE = `data:image/svg+xml,${encodeURIComponent(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="-18 -12 60 48"
  fill="none" stroke="#8892a0" stroke-width="1.5" stroke-linecap="round"><rect x="2" y="4" width="20" height="16" rx="2"/><path d="M1 1l22 22"/></svg>`)}`;

function thumbnailOf(one, image = new Image()) {
  image.onerror = () => { image.src = NO_PICTURE; };
  image.src = store.picture(one, "small") ?? NO_PICTURE;
  return image;
}

function showPhoto(one) {
  const source = store.picture(one, "large");
  const explain = reason => {
    if (one !== item) return;
    say("unreadable", `This image cannot be shown: ${reason}.`);
    $("unreadable").hidden = false;
    $("photo").hidden = true;
  };
  $("unreadable").hidden = true;
  zoomTo(1);
  if (!source) return explain("there is no such file");
  Object.assign($("photo"), { src: source, alt: `The photograph ${one.name}`, hidden: false });
  $("photo").onerror = async () => {
    const answer = await fetch(source).then(found => found.json()).catch(() => null);
    explain(answer?.error.message ?? "its file cannot be reached");
  };
}

// Beside a photograph that may be one that is gone.
function showEarlierPhoto({ maybe, missing, name }) {
  $("old").hidden = !maybe;
  say("new-name", maybe ? `Now: ${name}` : missing && !$("photo").hidden ? "A small copy of the image that is gone" : "");
  if (!maybe || $("old").shows === maybe.id) return;
  $("old").shows = maybe.id;
  say("old-name", `Before: ${maybe.name}`);
  thumbnailOf(maybe, $("old-photo"));
}
