// One function for each kind of chart in chart.rs. Each fills `box`, and leaves out the series that `isShown` refuses.

const SYMBOLS = ["circle", "diamond", "square", "cross", "x"];
const isTouch = matchMedia("(pointer: coarse)").matches;
const ticksAcross = (width) => Math.max(3, Math.floor(width / 75));
const marker = (paint, size) => ({ color: colour(paint), size, symbol: SYMBOLS[paint.shade % SYMBOLS.length] });
const hover = (hovertext) => ({ hovertext, hoverinfo: "text" });

function panel(box) {
  return box.appendChild(document.createElement("div"));
}

function button(parent, label, isPressed, act) {
  const made = parent.appendChild(document.createElement("button"));
  made.append(label);
  made.setAttribute("aria-pressed", isPressed);
  made.addEventListener("click", () => act(made));
  return made;
}

// On a touch screen a drag scrolls the page, until the reader asks to zoom.
function offerZoom(node) {
  const whole = Object.fromEntries(["xaxis", "yaxis"].map((name) => [`${name}.range`, [...node.layout[name].range]]));
  const line = document.createElement("p");
  node.after(line);
  button(line, "Zoom", false, (toggle) => {
    const isOn = toggle.getAttribute("aria-pressed") === "false";
    toggle.setAttribute("aria-pressed", isOn);
    toggle.textContent = isOn ? "Drag over the chart to zoom. Tap here to go back." : "Zoom";
    Plotly.relayout(node, isOn ? { dragmode: "zoom" } : { dragmode: false, ...structuredClone(whole) });
  }).className = "zoom";
}

async function plot(node, traces, layout) {
  const { ink, faint, line, panel: background } = theme();
  const axes = ["xaxis", "yaxis"].filter((name) => layout[name]?.retick).map((name) => [name, layout[name].retick]);
  const whole = {
    height: 270,
    margin: { l: 8, r: 18, t: 8, b: 8 },
    font: { family: "system-ui, sans-serif", size: 11, color: faint },
    hoverlabel: { bgcolor: background, bordercolor: line, font: { color: ink }, align: "left" },
    modebar: { bgcolor: background, color: faint, activecolor: ink },
    paper_bgcolor: background,
    plot_bgcolor: background,
    showlegend: false,
    hovermode: "closest",
    dragmode: isTouch ? false : "zoom",
    ...layout,
  };
  const options = { displaylogo: false, modeBarButtons: [["toImage"]], displayModeBar: matchMedia("(hover: hover)").matches && "hover", scrollZoom: false, showTips: false, doubleClick: "reset" };
  await Plotly.newPlot(node, traces, whole, options);
  if (isTouch && !("dragmode" in layout)) offerZoom(node);
  // Ticks are ours, so they must follow a zoom.
  node.on("plotly_relayout", (change) => {
    for (const [name, retick] of axes.filter(([name]) => Object.keys(change).some((key) => key.startsWith(`${name}.range`)))) {
      const { tickvals, ticktext } = retick(node.layout[name].range);
      Plotly.relayout(node, { [`${name}.tickvals`]: tickvals, [`${name}.ticktext`]: ticktext });
    }
  });
}

// An axis of names. They are placed by number, since two may be alike.
function names(labels, most) {
  return {
    tickvals: labels.map((_, index) => index),
    ticktext: labels.map((label) => wrapped(label, most).map((line) => `${plain(line)} `).join("<br>")),
    range: [labels.length - 0.5, -0.5],
    tickfont: { color: theme().ink },
    automargin: true,
    showgrid: false,
    zeroline: false,
    fixedrange: true,
    ticks: "",
  };
}
const lettersFor = (box) => Math.max(21, Math.floor(box.clientWidth / 15));
const heightFor = (labels, most, least) => labels.length * Math.max(least, ...labels.map((label) => 6 + 14 * wrapped(label, most).length));
const stackedSums = (lists) => (lists[0] ?? []).map((_, index) => lists.reduce((sum, list) => sum + list[index], 0));

function style(mark, paint) {
  const line = { color: colour(paint), width: 2 };
  return {
    line: { mode: "lines", line },
    dashes: { mode: "lines", line: { ...line, width: 1.5, dash: "dot" } },
    steps: { mode: "lines", line: { ...line, width: 1.5, shape: "hv" } },
    area: { mode: "lines", line, fill: "tozeroy", fillcolor: tint(paint, 0.14) },
    stack: { type: "bar", marker: { color: colour(paint), line: { width: 0 } } },
    dots: { mode: "markers", marker: marker(paint, 5) },
    beads: { mode: "lines+markers", line: { ...line, width: 1.5 }, marker: marker(paint, 5) },
    rings: { mode: "markers", cliponaxis: false, marker: { color: colour(paint), size: 14, symbol: "circle-open", line: { width: 2 } } },
    crosses: { mode: "markers", marker: { color: colour(paint), size: 9, symbol: "x" } },
  }[mark];
}

const charts = {
  xy(box, { x, y, series }, isShown) {
    const shown = series.filter(isShown);
    const stacks = shown.filter((one) => one.mark === "stack").map((one) => one.y);
    const xaxis = scale(x, shown.map((one) => one.x), ticksAcross(box.clientWidth));
    const yaxis = scale(y, [stackedSums(stacks), ...shown.map((one) => one.y)], 6);
    const trace = (one) => {
      const title = `<b>${plain(one.name)}</b>${one.note ? `, ${one.note}` : ""}`;
      // A density is smoothed, so further digits would mean nothing.
      const say = one.mark === "area" ? quantity : exactly;
      const texts = one.x.map((value, index) => `${title}<br>${spoken(x, value, say)}<br>${spoken(y, one.y[index], say)}`);
      return { x: xaxis.place(one.x), y: yaxis.place(one.y), ...style(one.mark, one.paint), ...hover(texts) };
    };
    const marks = x.marks.map(([at, text]) => [xaxis.place([at])[0], plain(text)]);
    return plot(panel(box), shown.map(trace), {
      barmode: "stack",
      bargap: 0.08,
      xaxis,
      yaxis,
      shapes: marks.map(([at]) => ({ type: "line", x0: at, x1: at, yref: "paper", y0: 0, y1: 1, line: { color: theme().ink, width: 1.5, dash: "dash" } })),
      annotations: marks.map(([at, text]) => ({ x: at, xanchor: "left", yref: "paper", y: 1, text, showarrow: false, font: { color: theme().ink }, bgcolor: theme().panel })),
    });
  },

  bars(box, { axis, labels, parts }, isShown) {
    const shown = parts.filter(isShown);
    const lists = shown.map((part) => part.values);
    const traces = shown.map((part, order) => ({
      x: part.values,
      ...hover(part.values.map((value, row) => `<b>${plain(part.name)}</b><br>${plain(labels[row])}: ${quantity(value, axis.unit)}`)),
      ...(axis.log
        ? { y: labels.map((_, row) => row + 0.5 * ((order + 0.5) / shown.length - 0.5)), mode: "markers", marker: marker(part.paint, 10), cliponaxis: false }
        : { y: labels.map((_, row) => row), type: "bar", orientation: "h", width: 0.66, marker: { color: colour(part.paint), line: { color: theme().panel, width: 1 } } }),
    }));
    return plot(panel(box), traces, {
      height: Math.max(200, 70 + heightFor(labels, lettersFor(box), 32)),
      barmode: "stack",
      xaxis: scale(axis, axis.log ? lists : [[0], stackedSums(lists)], ticksAcross(0.7 * box.clientWidth)),
      yaxis: { ...names(labels, lettersFor(box)), showgrid: axis.log, gridcolor: theme().line },
    });
  },

  matrix(box, { titles, rows, columns, cells, value, paint }) {
    const hasRoom = box.clientWidth / (columns.length + 2) > 56;
    const trace = {
      type: "heatmap",
      z: cells,
      zmin: 0,
      colorscale: [[0, tint(paint, 0.1)], [1, tint(paint, 0.62)]],
      showscale: false,
      xgap: 3,
      ygap: 3,
      text: cells.map((row) => row.map((cell) => quantity(cell, value.unit))),
      texttemplate: hasRoom ? "%{text}" : "",
      textfont: { color: theme().ink, size: 11 },
      hoverongaps: false,
      ...hover(cells.map((row, from) => row.map((cell, to) => `${plain(rows[from])} → ${plain(columns[to])}<br>${spoken(value, cell, quantity)}`))),
    };
    return plot(panel(box), [trace], {
      height: Math.max(200, 100 + heightFor(rows, lettersFor(box), 32)),
      dragmode: false,
      yaxis: { ...names(rows, lettersFor(box)), title: { text: plain(titles[0]), standoff: 8 } },
      xaxis: { ...names(columns, 22), range: [-0.5, columns.length - 0.5], title: { text: plain(titles[1]), standoff: 8 } },
    });
  },

  space(box, { axes, clouds }, isShown) {
    const probe = document.createElement("canvas").getContext("webgl");
    if (!probe) return void (box.appendChild(document.createElement("p")).textContent = "This chart needs WebGL, which this browser has turned off.");
    probe.getExtension("WEBGL_lose_context")?.loseContext();
    const shown = clouds.filter(isShown);
    const scales = axes.map((axis, index) => scale(axis, shown.map((cloud) => cloud.values[index]), 4));
    const traces = shown.map((cloud) => ({
      type: "scatter3d",
      mode: "markers",
      x: scales[0].place(cloud.values[0]),
      y: scales[1].place(cloud.values[1]),
      z: scales[2].place(cloud.values[2]),
      marker: { ...marker(cloud.paint, 3), opacity: 0.85 },
      ...hover(pointTexts(axes, cloud)),
    }));
    const side = (index) => {
      const { retick, place, automargin, tickangle, title, ...rest } = scales[index];
      return { ...rest, title: { text: title.text }, gridcolor: darkTheme.matches ? "#454e5a" : "#cdd3da", showspikes: false };
    };
    const isNarrow = box.clientWidth < 600;
    const [away, across] = isNarrow ? [1.65, 1] : [1.6, 1.6];
    const camera = { eye: { x: away, y: -1.1 * away, z: 0.6 }, center: { x: 0, y: 0, z: -0.25 } };
    return plot(panel(box), traces, {
      height: Math.min(480, box.clientWidth + 20),
      margin: { l: 0, r: 0, t: 0, b: 0 },
      dragmode: "turntable",
      scene: { xaxis: side(0), yaxis: side(1), zaxis: side(2), aspectratio: { x: across, y: across, z: 0.95 }, camera },
    });
  },

  async linked(box, { axes, pairs, clouds }, isShown) {
    const shown = clouds.filter(isShown);
    const nodes = pairs.map(() => panel(box));
    const status = box.appendChild(document.createElement("p"));
    status.setAttribute("role", "status");
    const select = (points) => {
      const chosen = shown.map((_, curve) => points && points.filter((point) => point.curveNumber === curve).map((point) => point.pointIndex));
      const orClick = clouds.some((cloud) => cloud.ids.some(Boolean)) ? " Click a point for the command that explains it." : "";
      status.textContent = points ? selection(shown, chosen) : `Drag over any plot to select points in all of them.${orClick}`;
      return chosen;
    };
    select(null);
    for (const [index, [across, up]] of pairs.entries()) {
      const node = nodes[index];
      const side = (axis, most) => scale(axes[axis], shown.map((cloud) => cloud.values[axis]), most);
      const [xaxis, yaxis] = [side(across, ticksAcross(node.clientWidth)), side(up, 6)];
      const traces = shown.map((cloud) => ({
        mode: "markers",
        x: xaxis.place(cloud.values[across]),
        y: yaxis.place(cloud.values[up]),
        marker: { ...marker(cloud.paint, 5), opacity: 0.7 },
        selected: { marker: { opacity: 0.9 } },
        unselected: { marker: { color: theme().faint, opacity: 0.1 } },
        ...hover(pointTexts(axes, cloud)),
      }));
      await plot(node, traces, { height: 310, dragmode: "select", xaxis, yaxis });
      const spread = (points) => {
        const selectedpoints = select(points);
        for (const other of nodes.filter((other) => other !== node)) Plotly.update(other, { selectedpoints }, { selections: [] });
      };
      node.on("plotly_selected", (event) => event?.range && spread(event.points));
      node.on("plotly_deselect", () => spread(null));
      node.on("plotly_click", ({ points: [{ curveNumber, pointIndex }] }) => {
        const id = shown[curveNumber].ids[pointIndex];
        if (id) status.textContent = `narrows explain INPUT --id=${shellWord(id)}`;
      });
    }
  },

  spans(box, { axis, spans }) {
    const [starts, lengths] = [0, 1].map((part) => spans.map((span) => span[2][part]));
    const colours = spans.map(([, paint]) => colour(paint));
    const text = lengths.map((length) => quantity(length, axis.unit));
    const labels = spans.map(([label], row) => `${label}, ${text[row]}`);
    const trace = {
      type: "bar",
      orientation: "h",
      y: spans.map((_, row) => row),
      base: starts,
      x: lengths,
      width: 0.6,
      // The outline keeps a brief span visible.
      marker: { color: colours, line: { color: colours, width: 1.5 } },
      ...hover(spans.map(([label], row) => `${plain(label)}: ${exactly(lengths[row], axis.unit)}`)),
    };
    return plot(panel(box), [trace], {
      height: 70 + Math.max(60, heightFor(labels, lettersFor(box), 30)),
      xaxis: scale(axis, [[0], stackedSums([starts, lengths])], ticksAcross(0.7 * box.clientWidth)),
      yaxis: names(labels, lettersFor(box)),
    });
  },

  tree(box, { axis, leaves, forks }) {
    const path = ([distance, [one, other]]) => [one, [distance, one[1]], [distance, other[1]], other, [null, null]];
    const corners = forks.flatMap(path);
    const labels = leaves.map(([label]) => label);
    const traces = [
      { mode: "lines", x: corners.map(([x]) => x), y: corners.map(([, y]) => y), line: { color: theme().faint, width: 1.3 }, hoverinfo: "skip" },
      { mode: "markers", x: leaves.map(() => 0), y: leaves.map((_, row) => row), marker: { size: 11, color: leaves.map(([, paint]) => colour(paint)) }, cliponaxis: false, ...hover(labels.map(plain)) },
    ];
    return plot(panel(box), traces, {
      height: 80 + heightFor(labels, lettersFor(box), 20),
      xaxis: scale(axis, [[0], forks.map(([distance]) => distance)], ticksAcross(0.6 * box.clientWidth)),
      yaxis: names(labels, lettersFor(box)),
    });
  },
};

function pointTexts(axes, cloud) {
  const text = (point) => axes.map((axis, index) => spoken(axis, cloud.values[index][point])).join("<br>");
  return cloud.ids.map((id, point) => `<b>${plain(cloud.name)}</b><br>${id ? `RPC ${plain(id)}<br>` : ""}${text(point)}`);
}

const shellWord = (text) => (/^[\w./:@-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);

// What some points of each cloud stand for, in words.
function selection(clouds, chosen) {
  const weights = clouds.map((cloud, curve) => chosen[curve].reduce((sum, point) => sum + cloud.weights[point], 0));
  const total = weights.reduce((sum, weight) => sum + weight, 0);
  const parts = clouds.map((cloud, curve) => [weights[curve], cloud.name]).filter(([weight]) => weight > 0).sort((one, other) => other[0] - one[0]);
  const shares = parts.map(([weight, name]) => `${quantity(weight / total, "share", 2)} ${name}`);
  return total > 0 ? `Selected about ${Math.round(total).toLocaleString("en")}: ${shares.join("; ")}. Double-click to clear.` : "Nothing is selected.";
}
