// A graph that a reader explores: its layout, its labels, and the node that is chosen.

// Places nodes so that distances on the page follow distances in the graph (stress majorization,
// after Gansner, Koren and North, 2004). Parts that no path joins are kept a few edges apart.
function layOut(count, arrows) {
  const [APART, ROUNDS] = [5, 150];
  const all = [...Array(count).keys()];
  const hops = all.map((from) => all.map((to) => (from === to ? 0 : Infinity)));
  for (const { from, to } of arrows) hops[from][to] = hops[to][from] = 1;
  for (const via of all) for (const from of all) for (const to of all) hops[from][to] = Math.min(hops[from][to], hops[from][via] + hops[via][to]);
  const places = all.map((node) => [Math.cos, Math.sin].map((part) => Math.sqrt(node + 1) * part(2.4 * node)));
  for (let round = 0; round < ROUNDS; round++) {
    for (const node of all) {
      let [x, y, weights] = [0, 0, 0];
      for (const other of all.filter((other) => other !== node)) {
        const wanted = Number.isFinite(hops[node][other]) ? hops[node][other] : Math.min(APART, Math.sqrt(count));
        const [dx, dy] = [0, 1].map((axis) => places[node][axis] - places[other][axis]);
        const [stretch, weight] = [wanted / (Math.hypot(dx, dy) || 1), wanted ** -2];
        x += weight * (places[other][0] + stretch * dx);
        y += weight * (places[other][1] + stretch * dy);
        weights += weight;
      }
      places[node] = [x / weights, y / weights];
    }
  }
  return places;
}

// Labels for as many of the nodes as have room, the first first. `pixels` gives a node's place in the plot.
function fittingLabels(nodes, order, pixels, [width, height]) {
  const [LETTER, LINE] = [6.2, 15];
  const taken = [];
  const labels = [];
  for (const node of order) {
    const text = shortened(nodes[node].label, Math.min(48, Math.floor(width / 10)));
    const [[x, y], half] = [pixels(node), (LETTER * text.length) / 2];
    const middle = Math.max(half, Math.min(width - half, x));
    const isFree = (rise) => taken.every((other) => Math.abs(other.middle - middle) > other.half + half || Math.abs(other.y - y - rise) > LINE);
    const rise = [LINE, -LINE].find(isFree);
    if (rise === undefined || x < 0 || x > width || y < 0 || y > height) continue;
    taken.push({ middle, half, y: y + rise });
    labels.push({ node, text: plain(text), xshift: middle - x, yshift: rise });
  }
  return labels;
}

// The points of an edge, in pixels. It is straight, or else bent as little as clears the `others`.
function route([x0, y0], [x1, y1], others) {
  const [CLEAR, STEPS, BENDS] = [13, 24, [0, 18, -18, 32, -32, 50, -50, 75, -75]];
  const length = Math.hypot(x1 - x0, y1 - y0) || 1;
  const [ahead, aside] = [[(x1 - x0) / length, (y1 - y0) / length], [(y0 - y1) / length, (x1 - x0) / length]];
  const offsets = others.map(([x, y]) => [ahead, aside].map(([dx, dy]) => (x - x0) * dx + (y - y0) * dy));
  const rise = (bend, part) => 4 * bend * part * (1 - part);
  const between = offsets.filter(([along]) => along > 0 && along < length);
  const room = (bend) => Math.min(CLEAR, ...between.map(([along, off]) => Math.abs(off - rise(bend, along / length))));
  const bend = BENDS.reduce((best, bend) => (room(bend) > room(best) ? bend : best));
  const parts = bend ? Array.from({ length: STEPS + 1 }, (_, step) => step / STEPS) : [0, 1];
  return parts.map((part) => [x0, y0].map((start, axis) => start + part * length * ahead[axis] + rise(bend, part) * aside[axis]));
}

// Plotly reports no click on a touch screen unless a drag there would zoom.
function onTap(node, act) {
  node.addEventListener("pointerdown", (down) => {
    const lift = (up) => up.pointerId === down.pointerId && Math.hypot(up.clientX - down.clientX, up.clientY - down.clientY) < 8 && act(down);
    addEventListener("pointerup", lift, { once: true });
  });
}

// Every edge of a node, whether or not the legend shows its other end.
function neighbourhood({ nodes, arrows, words }, isShown, chosen) {
  if (chosen === null) return "";
  const list = (title, isMeant, end) => {
    const meant = arrows.filter(isMeant).map((arrow) => `${nodes[end(arrow)].label} (${arrow.note}${isShown(nodes[end(arrow)]) ? "" : "; hidden in the map"})`);
    return meant.length ? [`${title}: ${meant.join("; ")}`] : [];
  };
  return [
    ...list(words.sources, (arrow) => arrow.has_head && arrow.to === chosen, (arrow) => arrow.from),
    ...list(words.targets, (arrow) => arrow.has_head && arrow.from === chosen, (arrow) => arrow.to),
    ...list("Tied to, with no decided direction", (arrow) => !arrow.has_head && [arrow.from, arrow.to].includes(chosen), (arrow) => arrow.from + arrow.to - chosen),
  ].join("\n");
}

charts.graph = async (box, chart, isShown) => {
  const { nodes } = chart;
  const places = (chart.places ??= layOut(nodes.length, chart.arrows));
  const shown = [...nodes.keys()].filter((node) => isShown(nodes[node]));
  const arrows = chart.arrows.filter(({ from, to }) => isShown(nodes[from]) && isShown(nodes[to]));
  const touches = (node) => (arrow) => arrow.from === node || arrow.to === node;
  const degrees = nodes.map((_, node) => arrows.filter(touches(node)).length);
  const [picker, plotted, status] = ["select", "div", "p"].map((tag) => box.appendChild(document.createElement(tag)));
  picker.setAttribute("aria-label", `${chart.words.noun} to follow`);
  picker.append(new Option(chart.words.all, ""), ...shown.map((node) => new Option(nodes[node].label, node)));
  picker.value = shown.includes(chart.focus) ? chart.focus : "";
  status.setAttribute("aria-live", "polite");
  plotted.style.flexBasis = "100%";

  const size = [box.clientWidth, Math.min(680, 240 + 14 * nodes.length)];
  const side = (axis) => {
    const [low, high] = extent([places.map((place) => place[axis])]);
    const margin = (high - low || 1) * (axis ? 36 / size[1] : 0.08);
    return { visible: false, range: [low - margin, high + margin] };
  };
  const along = (list, axis) => list.map((node) => places[node][axis]);
  const dots = {
    mode: "markers",
    x: along(shown, 0),
    y: along(shown, 1),
    marker: { color: shown.map((node) => colour(nodes[node].paint)), line: { color: theme().panel, width: 1.5 } },
    ...hover(shown.map((node) => `<b>${plain(nodes[node].label)}</b><br>${nodes[node].name}`)),
  };
  const [xaxis, yaxis] = [side(0), side(1)];
  const whole = [[...xaxis.range], [...yaxis.range]];
  const toPixels = (ranges, node) => ranges.map(([low, high], axis) => (size[axis] * (places[node][axis] - low)) / (high - low));
  const line = ({ from, to, weight, has_head }) => {
    const others = shown.filter((node) => node !== from && node !== to).map((node) => toPixels(whole, node));
    const points = route(toPixels(whole, from), toPixels(whole, to), others);
    const [x, y] = whole.map(([low, high], axis) => points.map((point) => low + (point[axis] * (high - low)) / size[axis]));
    const heads = points.map((_, index) => (index === points.length - 1 ? 10 : 0));
    return {
      mode: has_head ? "lines+markers" : "lines",
      x,
      y,
      line: { color: theme().faint, width: 0.6 + 2 * weight, dash: has_head ? "solid" : "4px,4px" },
      marker: { color: theme().faint, symbol: "arrow", angleref: "previous", standoff: 7, size: heads, opacity: 1, line: { width: 0 } },
      hoverinfo: "skip",
    };
  };
  await plot(plotted, [...arrows.map(line), dots], { height: size[1], margin: { l: 0, r: 0, t: 0, b: 0 }, xaxis, yaxis });
  const pixels = (node) => toPixels([plotted.layout.xaxis.range, plotted.layout.yaxis.range], node);

  const show = () => {
    const chosen = (chart.focus = picker.value === "" ? null : Number(picker.value));
    const isLit = (arrow) => chosen === null || touches(chosen)(arrow);
    const isNear = (node) => chosen === null || node === chosen || arrows.filter(isLit).some(touches(node));
    const nearness = (node) => (node === chosen) + isNear(node);
    const order = shown.toSorted((one, other) => nearness(other) - nearness(one) || degrees[other] - degrees[one]);
    const annotations = fittingLabels(nodes, order, pixels, size).map(({ node, ...label }) => ({
      ...label,
      x: places[node][0],
      y: places[node][1],
      showarrow: false,
      opacity: isNear(node) ? 1 : 0.5,
      borderpad: 0,
      bgcolor: `${theme().panel}c0`,
      font: { color: theme().ink, weight: node === chosen ? 700 : 400 },
    }));
    arrows.forEach((arrow, index) => (plotted.data[index].opacity = isLit(arrow) ? 0.85 : 0.25));
    Object.assign(plotted.data.at(-1).marker, {
      size: shown.map((node) => (node === chosen ? 18 : 13)),
      opacity: shown.map((node) => (isNear(node) ? 1 : 0.4)),
    });
    status.textContent = neighbourhood(chart, isShown, chosen);
    return Plotly.react(plotted, plotted.data, { ...plotted.layout, annotations, datarevision: Math.random() });
  };
  picker.addEventListener("change", show);
  plotted.on("plotly_relayout", show);
  onTap(plotted, ({ clientX, clientY }) => {
    const REACH = 24;
    const { left, bottom } = plotted.getBoundingClientRect();
    const distance = (node) => Math.hypot(left + pixels(node)[0] - clientX, bottom - pixels(node)[1] - clientY);
    const [nearest] = shown.filter((node) => distance(node) < REACH).sort((one, other) => distance(one) - distance(other));
    if (nearest === undefined) return;
    picker.value = picker.value === String(nearest) ? "" : nearest;
    show();
  });
  await show();
};
