// The photograph: a click zooms in or out at that spot, and a drag moves it.
const $ = id => document.getElementById(id);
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
