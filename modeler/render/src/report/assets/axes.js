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

// A text in lines of at most `most` letters, broken between words where it can be. Only a very long one is cut short.
function wrapped(text, most) {
  const MOST_LINES = 4;
  const lines = text.match(new RegExp(`.{1,${most}}$|.{0,${most - 1}}[ _/,]|.{1,${most}}`, "gsu")) ?? [""];
  return lines.length <= MOST_LINES ? lines : [...lines.slice(0, MOST_LINES - 1), `${lines[MOST_LINES - 1]}…`];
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

// With every digit that the page has, so that two points that a zoom tells apart read differently.
function exactly(value, unit) {
  if (value === null || unit === "share") return quantity(value, unit, 4);
  const digits = Number.isInteger(value) ? 15 : 7;
  return unit === null ? value.toLocaleString("en", { maximumSignificantDigits: digits }) : quantity(value, unit, digits);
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

// `range` is as Plotly has it: in powers of ten on a logarithmic axis. `zero` is as `zeroOf` gives it.
function ticks(axis, [low, high], most, zero) {
  const round = (axis.log ? logTicks : evenTicks)(low, high, most).filter((value) => !zero || value > zero.clear);
  const ticktext = round.map((value) => quantity(value, axis.unit, 12));
  return zero ? { tickvals: [zero.at, ...round], ticktext: [zero.text, ...ticktext] } : { tickvals: round, ticktext };
}

// A logarithmic axis has no place for zero, so it gets a tick of its own, well below every other value.
function zeroOf(axis, lists) {
  const [least] = extent(lists, false);
  if (!axis.log || least > 0) return null;
  const [low, high] = extent(lists, true);
  const gap = Math.max(2, (high / low) ** 0.2);
  return { at: low / gap, clear: low / gap ** 0.2, text: least < 0 ? "≤ 0" : "0" };
}

const isClock = (axis) => axis.origin_ms !== null;
const dated = (axis, seconds) => new Date(axis.origin_ms + 1000 * seconds).toISOString().slice(0, -1);
const spoken = (axis, value, say = exactly) =>
  isClock(axis) ? dated(axis, value).replace("T", " ") : `${plain(axis.title)}: ${say(value, axis.unit)}`;

// Plotly's layout for an axis that must show `lists` of values. Its `place` says where each value of a list is drawn.
function scale(axis, lists, most) {
  const { line } = theme();
  const title = { text: wrapped(axis.title, 44).map(plain).join("<br>"), standoff: 8 };
  const common = { title, gridcolor: line, zeroline: false, automargin: true, tickangle: 0 };
  if (isClock(axis)) return { ...common, type: "date", nticks: most + 1, showgrid: false, place: (values) => values.map((seconds) => dated(axis, seconds)) };
  const zero = zeroOf(axis, lists);
  const place = (values) => values.map((value) => (zero && value !== null && value <= 0 ? zero.at : value));
  let [low, high] = extent(lists.map(place), axis.log);
  if (axis.log) [low, high] = [Math.log10(low), Math.log10(high)];
  else if (axis.unit !== null) low = Math.min(low, 0);
  const margin = 0.03 * (high - low) || (axis.log ? 0.3 : Math.abs(high) / 10 || 1);
  const range = [low - margin, high + margin];
  const retick = (shown) => ticks(axis, shown, most, zero);
  return { ...common, type: axis.log ? "log" : "linear", range, ...retick(range), retick, place };
}
