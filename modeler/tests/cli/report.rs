//! The reports, in a real browser.

use super::{browser::Browser, *};

const HOSTILE: &str = "</script><img src=x>";

/// Scrolls to each figure as a reader would, and shows each of its views. Gives the
/// figures' titles, the views that drew nothing, and the text of every chart.
const TOUR: &str = r#"(async () => {
  const until = async (isSo) => { while (!isSo()) await new Promise((go) => setTimeout(go, 10)); };
  const seen = { titles: [], blank: [], text: "" };
  for (const details of document.querySelectorAll("section details")) details.open = true;
  for (const figure of document.querySelectorAll("figure")) {
    const title = figure.querySelector("h3").textContent;
    const look = async (view) => {
      await until(() => figure.dataset.state == "drawn");
      const marks = ".point, .js-line, .hm image, .gl-container canvas";
      const plots = [...figure.querySelectorAll(".js-plotly-plot")];
      if (!plots.length || !plots.every((plot) => plot.querySelector(marks))) seen.blank.push(`${title}: ${view}`);
      seen.text += figure.querySelector(".plots").textContent;
    };
    figure.scrollIntoView();
    seen.titles.push(title);
    await look("first");
    for (const tab of [...figure.querySelectorAll(".tabs button")].slice(1)) {
      tab.click();
      await look(tab.textContent);
    }
    for (const select of figure.querySelectorAll("select")) {
      select.selectedIndex = select.length - 1;
      select.dispatchEvent(new Event("change"));
      await look(select.value);
    }
  }
  return seen;
})()"#;

/// Gives the text of the charts.
fn tour(browser: &mut Browser, titles: &[&str]) -> String {
    let seen = browser.eval(TOUR);
    assert_eq!(seen["blank"], json!([]));
    for &title in titles {
        assert!(
            seen["titles"].as_array().unwrap().contains(&title.into()),
            "{title}: {}",
            seen["titles"]
        );
    }
    assert_eq!(browser.complaints(), [&Value::Null; 0]);
    assert_eq!(
        browser.eval("document.querySelectorAll('img, svg a, iframe').length"),
        0
    );
    assert_eq!(
        browser.eval("document.documentElement.scrollWidth <= innerWidth"),
        true
    );
    seen["text"].as_str().unwrap().to_owned()
}

/// The demo's rows, with hostile names for the process and the host of those that were shaped.
fn hostile_recording(folder: &Folder) {
    folder.run("export RECORDING -o rows.jsonl");
    let rename = |line: &str| {
        let mut row: Value = serde_json::from_str(line).unwrap();
        if row["host"] == "web2" {
            row["process"] = HOSTILE.into();
        } else if row["remote_addr"] == "198.18.3.1" {
            row["host"] = "<a href='x'>%{x}</a>".into();
        }
        format!("{row}\n")
    };
    folder.write(
        "rows.jsonl",
        folder
            .read("rows.jsonl")
            .lines()
            .map(rename)
            .collect::<String>(),
    );
}

#[test]
fn a_models_report_draws_every_figure_links_its_plots_and_keeps_names_as_text() {
    let Some(mut browser) = Browser::start() else {
        return;
    };
    let folder = Folder::new();
    hostile_recording(&folder);
    folder.run("model rows.jsonl -o m --categories process,host");
    browser.open(&folder.path("m/report.html"), 1366, "light");

    let cards = browser.eval("[...document.querySelectorAll('.card')].map((card) => [card.innerText, card.getBoundingClientRect().bottom])");
    let model = folder.json("m/model.json");
    assert_eq!(
        cards.as_array().unwrap().len(),
        model["findings"].as_array().unwrap().len() + shares(&model).len()
    );
    let shaped = cards
        .as_array()
        .unwrap()
        .iter()
        .find(|card| card[0].as_str().unwrap().contains(HOSTILE))
        .unwrap();
    assert!(
        shaped[0].as_str().unwrap().contains("shaper") && shaped[1].as_f64() < Some(800.0),
        "{shaped}"
    );

    let titles = [
        "Latency",
        "Delay breakdown",
        "Time budget",
        "Linked scatter plots",
        "The blobs in three dimensions",
        "Composition",
        "From source to destination",
        "Blobs over time",
        "Metrics over time",
        "How many Gaussians",
        "Q-Q plots",
    ];
    let text = tour(&mut browser, &titles);
    for expected in [HOSTILE, "<a href='x'>%{x}</a>", "100 ms", "Mbit/s"] {
        assert!(text.contains(expected), "{expected}");
    }

    // Select all that took over 10 ms in the first plot.
    let corners = browser.eval(
        "window.linked = [...document.querySelectorAll('figure')].find((figure) => figure.querySelector('[role=status]'));
        window.plots = [...linked.querySelectorAll('.js-plotly-plot')];
        linked.scrollIntoView({ block: 'center' });
        const box = plots[0].querySelector('.nsewdrag').getBoundingClientRect();
        const [low, high] = plots[0].layout.xaxis.range;
        [[box.left + box.width * (4.4 - low) / (high - low), box.top + 2], [box.right - 1, box.bottom - 2]]",
    );
    let [from, to] = serde_json::from_value(corners).unwrap();
    browser.drag(from, to);
    browser.wait_for("plots.slice(1).every((plot) => plot.data[0].selectedpoints?.length > 0)");
    let is_right = "plots.every((plot) => plot.data.every((trace, blob) => {
        const slow = plots[0].data[blob].x.flatMap((duration, point) => duration > 10 ** 4.4 ? [point] : []);
        return String(trace.selectedpoints ?? []) == String(slow);
    }))";
    assert_eq!(browser.eval(is_right), true);
    let slow = folder
        .read("rows.jsonl")
        .matches("\"remote_addr\":\"198.18.")
        .count()
        - folder
            .read("rows.jsonl")
            .matches("\"remote_addr\":\"198.18.2.1\"")
            .count();
    let status = browser.eval("linked.querySelector('[role=status]').textContent");
    assert!(
        status
            .as_str()
            .unwrap()
            .starts_with(&format!("Selected about {slow}:")),
        "{status}"
    );

    // A blob has its card's colour in every chart, in either theme.
    let is_one_colour = "(() => {
        const card = getComputedStyle(document.querySelector('#part-2 .card')).boxShadow.match(/rgb\\(.*?\\)/)[0];
        const point = linked.querySelector('.point');
        return linked.dataset.state == 'drawn' && getComputedStyle(point).fill == card;
    })()";
    browser.wait_for(is_one_colour);
    let light = browser.eval("getComputedStyle(document.body).backgroundColor");
    browser.set_theme("dark");
    assert_ne!(
        browser.eval("getComputedStyle(document.body).backgroundColor"),
        light
    );
    browser.wait_for(is_one_colour);
    assert_eq!(browser.complaints(), [&Value::Null; 0]);
}

#[test]
fn the_other_reports_draw_on_a_phone() {
    let Some(mut browser) = Browser::start() else {
        return;
    };
    let folder = Folder::new();
    folder.write("a.csv", table(1, &[FAST, SLOW]));
    folder.write("b.csv", table(2, &[FAST, (HOSTILE, 0.3, 2e5, 60.0)]));
    folder.run("compare a.csv b.csv -o compare");
    folder.run("model a.csv -o <b>east");
    folder.run("model b.csv -o west");
    folder.run("fleet <b>east west -o fleet");
    folder.run(&format!("explain {CAPTURE} -o explain"));
    let reports: [(&str, &[&str], &str); 3] = [
        (
            "compare",
            &["The mix of blobs", "All together", "Blob by blob"],
            HOSTILE,
        ),
        ("fleet", &["Which blobs are alike"], "<b>east, blob 1"),
        (
            "explain",
            &[
                "Where its time went",
                "Time-sequence",
                "Bytes in flight",
                "RTT",
            ],
            "response",
        ),
    ];
    for (name, titles, expected) in reports {
        browser.open(&folder.path(&format!("{name}/report.html")), 390, "dark");
        let text = tour(&mut browser, titles);
        assert!(text.contains(expected), "{name}: {text}");
    }
}

#[test]
fn a_causal_map_is_explored_by_picking_a_metric() {
    let Some(mut browser) = Browser::start() else {
        return;
    };
    let folder = Folder::new();
    let names = [HOSTILE, "user", "latency_ms", "noise", "constant"];
    folder.write("host.csv", causal::wide_table(names, 600, causal::date));
    folder.run("causal host.csv -o map --target latency");
    for (width, theme) in [(390, "dark"), (1366, "light")] {
        browser.open(&folder.path("map/report.html"), width, theme);
        assert!(
            tour(&mut browser, &["Likely causes", "Over time", "Causal map"]).contains(HOSTILE)
        );
    }
    assert_eq!(
        browser.eval("document.body.innerText.includes('no hidden causes')"),
        true
    );
    // The tour left the last metric chosen.
    let status = "document.querySelector('[aria-live]').textContent";
    browser.wait_for(&format!("{status}.startsWith('Drives: latency_ms')"));
    let place = browser.eval(
        "(() => { const { x, y, width } = [...document.querySelectorAll('figure')].at(-1)
            .querySelector('.trace:last-child .point:nth-child(2)').getBoundingClientRect(); return [x + width / 2, y + width / 2]; })()",
    );
    browser.click(serde_json::from_value(place).unwrap());
    browser.wait_for(&format!("{status}.startsWith('Driven by: {HOSTILE} (+0.')"));
}

#[test]
fn the_map_of_services_and_a_requests_tree_are_drawn_with_names_as_text() {
    let Some(mut browser) = Browser::start() else {
        return;
    };
    let folder = Folder::new();
    folder.run(&format!("export {STACK} --join -o rows.jsonl"));
    folder.write(
        "rows.jsonl",
        folder
            .read("rows.jsonl")
            .replace("\"redis\"", &json!(HOSTILE).to_string()),
    );
    for (line, title) in [
        ("services rows.jsonl -o out", "Who calls whom"),
        (
            "explain rows.jsonl --where service=gunicorn -o out",
            "The whole request",
        ),
    ] {
        folder.run(line);
        browser.open(&folder.path("out/report.html"), 1366, "light");
        let text = tour(&mut browser, &[title]);
        assert!(
            text.contains("postgresql:5432") && text.contains(HOSTILE),
            "{text}"
        );
    }
}
