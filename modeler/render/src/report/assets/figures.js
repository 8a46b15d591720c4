// Brings each <figure> to life: its choice of views, its legend, and drawing it once it is near the screen.

const MOST_TABS = 3;

// The page's choice of one blob hides the others in every figure.
const blobChoice = document.querySelector("nav select");
const blobNames = [...(blobChoice?.options ?? [])].slice(1).map((option) => option.value);

class Figure {
  constructor(node) {
    this.node = node;
    this.box = node.querySelector(".plots");
    this.views = JSON.parse(node.querySelector("script").textContent);
    this.view = 0;
    this.hidden = new Set();
    this.width = 0;
    this.drawing = Promise.resolve();
    if (this.views.length > 1) this.offerViews();
  }

  offerViews() {
    const choose = (view) => {
      this.view = view;
      this.draw();
    };
    const asTabs = this.views.length <= MOST_TABS && this.views.every(([name]) => name.length < 14);
    const control = this.node.querySelector(".top").appendChild(document.createElement(asTabs ? "div" : "select"));
    if (asTabs) {
      control.className = "tabs";
      this.views.forEach(([name], view) =>
        button(control, name, view === 0, (pressed) => {
          for (const tab of control.children) tab.setAttribute("aria-pressed", tab === pressed);
          choose(view);
        }),
      );
    } else {
      control.setAttribute("aria-label", "What to show");
      control.append(...this.views.map(([name]) => new Option(name)));
      control.addEventListener("change", () => choose(control.selectedIndex));
    }
  }

  showLegend(chart) {
    const legend = this.node.querySelector(".legend");
    const entries = new Map((chart.series ?? chart.parts ?? chart.clouds ?? chart.nodes ?? []).map(({ name, paint }) => [name, paint]));
    legend.replaceChildren();
    for (const [name, paint] of entries.size > 1 ? entries : []) {
      const entry = button(legend, name, !this.hidden.has(name), () => {
        if (!this.hidden.delete(name)) this.hidden.add(name);
        this.draw();
      });
      entry.style.setProperty("--paint", colour(paint));
      entry.prepend(document.createElement("i"));
    }
  }

  draw() {
    this.width = this.box.clientWidth;
    this.node.dataset.state = "drawing";
    const work = async () => {
      const [, chart] = this.views[this.view];
      // Holding the height keeps the page from jumping meanwhile.
      this.box.style.minHeight = `${this.box.clientHeight}px`;
      for (const old of this.box.querySelectorAll(".js-plotly-plot")) Plotly.purge(old);
      this.box.replaceChildren();
      this.showLegend(chart);
      await charts[chart.kind](this.box, chart, ({ name }) => !this.hidden.has(name));
      this.box.style.minHeight = "";
      this.node.dataset.state = "drawn";
    };
    this.drawing = this.drawing.then(work).catch(console.error);
  }

  drawIfStale() {
    if (this.box.clientWidth > 0 && this.box.clientWidth !== this.width) this.draw();
  }
}

const figures = [...document.querySelectorAll("figure")].map((node) => new Figure(node));
for (const figure of figures) {
  let [isNear, timer] = [false, null];
  figure.refresh = () => isNear && figure.drawIfStale();
  const approach = (entries) => {
    isNear = entries.at(-1).isIntersecting;
    figure.refresh();
  };
  const resize = () => {
    clearTimeout(timer);
    timer = setTimeout(figure.refresh, 150);
  };
  new IntersectionObserver(approach, { rootMargin: "600px" }).observe(figure.node);
  new ResizeObserver(resize).observe(figure.box);
}
darkTheme.addEventListener("change", () => {
  for (const figure of figures) {
    figure.width = 0;
    figure.refresh();
  }
});
blobChoice?.addEventListener("change", () => {
  for (const figure of figures) {
    figure.hidden = new Set(blobNames.filter((name) => blobChoice.selectedIndex > 0 && name !== blobChoice.value));
    figure.width = 0;
    figure.refresh();
  }
});
addEventListener("beforeprint", () => figures.forEach((figure) => figure.drawIfStale()));
