// Draws the traffic as a radar display does: a mark, a minute's flight ahead, dots behind, a label.
// Rectangles and short lines are drawn one by one, which a browser does far quicker than one large path.

const INK = { air: "#7fe0c3", ground: "#9fb0c3", trail: "#3f7a72", stale: "#ffc857", chosen: "#fff" };
const CELL_PX = 6;
const LABEL = { width: 66, height: 24, gap: 7 };
const CORNERS = [[1, -1], [1, 1], [-1, -1], [-1, 1]];
const MAX_LABELS = 300;
const DOT_GAP_PX = 5;
const MARGIN_PX = 150;

export function drawSky(pen, view, tracks, { labels, trails, chosen }) {
  const isNear = (place, size) => place > -MARGIN_PX && place < size + MARGIN_PX;
  const seen = [];
  for (const track of tracks) {
    [track.left, track.top] = [view.left(track.x), view.top(track.y)];
    track.isDoubtful = track.state.stale;
    if (isNear(track.left, view.width) && isNear(track.top, view.height)) seen.push(track);
  }
  pen.clearRect(0, 0, view.width, view.height);
  pen.fillStyle = INK.trail;
  if (trails) for (const track of seen) if (!track.isDoubtful) drawTrail(pen, view, track);
  const pixelsPerKnot = view.pixelsPerMile / 60;
  const inkOf = (track) => (track.isDoubtful ? "stale" : track.onGround ? "ground" : "air");
  for (const ink of ["ground", "air", "stale"]) {
    pen.fillStyle = pen.strokeStyle = INK[ink];
    for (const track of seen) if (inkOf(track) === ink) drawMark(pen, track, pixelsPerKnot);
  }

  pen.font = "11px system-ui, sans-serif";
  const space = new Space(view);
  for (const { left, top } of seen) space.take(left - 2, top - 2, 4, 4);
  if (seen.includes(chosen)) {
    pen.fillStyle = pen.strokeStyle = INK.chosen;
    pen.strokeRect(chosen.left - 7, chosen.top - 7, 14, 14);
    drawLabel(pen, space, chosen, CORNERS[0]);
  }
  let room = labels ? MAX_LABELS : 0;
  for (const track of seen) {
    if (!room) break;
    // A label keeps its corner while it can, or the picture would flicker.
    const fits = (corner) => corner && space.isFree(...labelBox(track, corner));
    const corner = track !== chosen && (fits(track.corner) ? track.corner : CORNERS.find(fits));
    if (!corner) continue;
    pen.fillStyle = track.isDoubtful ? INK.stale : "#c9d6e2";
    drawLabel(pen, space, track, (track.corner = corner));
    room -= 1;
  }
}

function drawTrail(pen, view, track) {
  let [x, y] = [track.left, track.top];
  for (let at = track.trail.length - 1; at >= 0; at--) {
    const left = view.left(track.trail[at].x);
    const top = view.top(track.trail[at].y);
    if (Math.abs(left - x) + Math.abs(top - y) < DOT_GAP_PX) continue;
    pen.fillRect(Math.round(left) - 1, Math.round(top) - 1, 2, 2);
    x = left;
    y = top;
  }
}

// A stale aircraft is a cross: nobody knows where it is going.
function drawMark(pen, { left, top, isDoubtful, east, north }, pixelsPerKnot) {
  pen.beginPath();
  if (isDoubtful) {
    for (const side of [4, -4]) {
      pen.moveTo(left - 4, top - side);
      pen.lineTo(left + 4, top + side);
    }
  } else {
    pen.fillRect(Math.round(left) - 2, Math.round(top) - 2, 5, 5);
    const length = Math.min(pixelsPerKnot, 0.15);
    pen.moveTo(left, top);
    pen.lineTo(left + east * length, top - north * length);
  }
  pen.stroke();
}

function labelBox({ left, top }, [side, level]) {
  const { width, height, gap } = LABEL;
  return [side > 0 ? left + gap + 2 : left - gap - 2 - width, level > 0 ? top + 2 : top - height, width, height];
}

function drawLabel(pen, space, track, corner) {
  const [left, top, width, height] = labelBox(track, corner);
  space.take(left, top, width, height);
  pen.textAlign = corner[0] > 0 ? "left" : "right";
  const x = Math.round(corner[0] > 0 ? left : left + width);
  pen.fillText(track.name, x, Math.round(top) + 10);
  pen.fillText(track.isDoubtful ? "STALE" : track.motion, x, Math.round(top) + 22);
}

// Which cells of the canvas have something in them.
class Space {
  constructor({ width, height }) {
    this.columns = Math.ceil(width / CELL_PX);
    this.rows = Math.ceil(height / CELL_PX);
    this.cells = new Uint8Array(this.columns * this.rows);
  }

  isFree(left, top, width, height) {
    const [west, east, north, south] = this.#span(left, top, width, height);
    if (west < 0 || north < 0 || east >= this.columns || south >= this.rows) return false;
    for (let row = north; row <= south; row++) {
      for (let column = west; column <= east; column++) {
        if (this.cells[row * this.columns + column]) return false;
      }
    }
    return true;
  }

  take(left, top, width, height) {
    const [west, east, north, south] = this.#span(left, top, width, height);
    if (east < 0 || west >= this.columns) return;
    for (let row = Math.max(0, north); row <= Math.min(south, this.rows - 1); row++) {
      const start = row * this.columns;
      this.cells.fill(1, start + Math.max(0, west), start + Math.min(east + 1, this.columns));
    }
  }

  #span(left, top, width, height) {
    return [left, left + width, top, top + height].map((edge) => Math.floor(edge / CELL_PX));
  }
}
