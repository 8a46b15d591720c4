// The theme, numbers with their units, and axes whose ticks carry those units.

const darkTheme = matchMedia("(prefers-color-scheme: dark)");
const colour = (paint) => (darkTheme.matches ? paint.dark : paint.light);
const tint = (paint, opacity) => `rgba(${colour(paint).match(/\w\w/g).map((hex) => parseInt(hex, 16))},${opacity})`;
const theme = () =>
  darkTheme.matches
    ? { ink: "#e6e9ed", faint: "#9ba5b0", line: "#2b323c", panel: "#171b22" }
    : { ink: "#1b2129", faint: "#59636e", line: "#e8ebef", panel: "#ffffff" };

// Plotly reads some HTML in its labels, and names come from the data.
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function shortened(text, most) {
  const letters = [...text];
  return letters.length <= most ? text : `${letters.slice(0, most - 1).join("")}…`;
}

const UNITS = {
  micros: [" µs", " ms", " s"],
  rate: [" bit/s", " kbit/s", " Mbit/s", " Gbit/s", " Tbit/s"],
  bytes: [" B", " kB", " MB", " GB", " TB"],
};

function quantity(value, unit, digits = 3) {
  const rounded = (number) => Number(number.toPrecision(digits));
  if (value === null) return "";
  if (unit === "share") return `${rounded(100 * value)}%`;
  if (value === 0) return "0";
  const names = UNITS[unit] ?? ["", "k", "M", "G", "T"];
  const step = Math.max(0, Math.min(names.length - 1, Math.floor(Math.log10(Math.abs(rounded(value))) / 3)));
  return `${rounded(value / 1000 ** step)}${names[step]}`;
}

// The least and the greatest of some lists of values, gaps aside.
function extent(lists, isLog) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of lists.flat()) {
    if (value !== null && (value > 0 || !isLog)) [low, high] = [Math.min(low, value), Math.max(high, value)];
  }
  return low <= high ? [low, high] : [1, 1];
}

// Round values for about `most` ticks.
function evenTicks(low, high, most) {
  const rough = (high - low) / most || 1;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 2.5, 5, 10].find((factor) => factor * power >= rough * 0.999);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step);
}

function logTicks(low, high, most) {
  const decades = high - low;
  if (decades < 0.7) return evenTicks(10 ** low, 10 ** high, most);
  const factors = [[1, 2, 5], [1, 3], [1]].find((set) => set.length * decades <= most) ?? [1];
  const stride = Math.ceil(decades / most);
  const ticks = [];
  for (let power = stride * Math.floor(low / stride); power <= high; power += stride) {
    ticks.push(...factors.map((factor) => factor * 10 ** power));
  }
  return ticks;
}

// `range` is as Plotly has it: in powers of ten on a logarithmic axis.
function ticks(axis, [low, high], most) {
  const tickvals = (axis.log ? logTicks : evenTicks)(low, high, most);
  return { tickvals, ticktext: tickvals.map((value) => quantity(value, axis.unit, 6)) };
}

const isClock = (axis) => axis.origin_ms !== null;
const placed = (axis, values) =>
  isClock(axis) ? values.map((seconds) => new Date(axis.origin_ms + 1000 * seconds).toISOString().slice(0, -1)) : values;
const spoken = (axis, value) =>
  isClock(axis) ? placed(axis, [value])[0].replace("T", " ") : `${plain(axis.title)}: ${quantity(value, axis.unit)}`;

// Plotly's layout for an axis that must show `lists` of values.
function scale(axis, lists, most) {
  const { line } = theme();
  const title = { text: plain(shortened(axis.title, 44)), standoff: 8 };
  const common = { title, gridcolor: line, zeroline: false, automargin: true, tickangle: 0 };
  if (isClock(axis)) return { ...common, type: "date", nticks: most + 1, showgrid: false };
  let [low, high] = extent(lists, axis.log);
  if (axis.log) [low, high] = [Math.log10(low), Math.log10(high)];
  else if (axis.unit !== null) low = Math.min(low, 0);
  const margin = 0.03 * (high - low) || (axis.log ? 0.3 : Math.abs(high) / 10 || 1);
  const range = [low - margin, high + margin];
  return { ...common, type: axis.log ? "log" : "linear", range, ...ticks(axis, range, most), retick: (shown) => ticks(axis, shown, most) };
}
