//! What a report shows, against the rows behind it.

use super::{browser::Browser, *};

fn texts(browser: &mut Browser, script: &str) -> Vec<String> {
    serde_json::from_value(browser.eval(script)).unwrap()
}

const HOVERS: &str = "chart.data.flatMap((trace) => trace.hovertext)";

/// The number that follows `label` in a hover.
fn hovered(text: &str, label: &str) -> f64 {
    let rest = text.split_once(label).expect(text).1;
    rest.split([' ', '<'])
        .next()
        .unwrap()
        .replace(',', "")
        .parse()
        .unwrap()
}

#[test]
fn zeros_and_strays_keep_their_values_and_a_short_last_step_its_rate() {
    let Some(mut browser) = Browser::start() else {
        return;
    };
    let folder = Folder::new();
    // A hundred rows a second for 30.3 s. Two rows lie far below all others, and `lost` is mostly zero.
    let mut text = "start,latency,rate,lost\n".to_owned();
    let mut latencies = Vec::new();
    for row in 0..3_030_u32 {
        let (is_slow, spread) = (row % 4 == 0, row * 7_919 % 1_000);
        let usual = (150_001 + 97 * spread) * if is_slow { 60 } else { 1 };
        latencies.push([0, 2_891].get(row as usize).copied().unwrap_or(usual));
        let (rate, lost) = (
            if is_slow { 50 } else { 900 } + row * 31 % 40,
            if row % 12 == 0 { 1 + spread } else { 0 },
        );
        writeln!(
            text,
            "2026-03-01T12:00:{:02}.{:02}Z,{},{rate},{lost}",
            row / 100,
            row % 100,
            latencies[row as usize]
        )
        .unwrap();
    }
    folder.write("t.csv", text);
    folder.run("model t.csv -o m");
    browser.open(&folder.path("m/report.html"), 1366, "light");

    browser.show("Linked scatter plots", "");
    let shown = Vec::from_iter(
        texts(&mut browser, HOVERS)
            .iter()
            .map(|text| hovered(text, "latency: ") as u32),
    );
    assert!(shown.iter().all(|latency| latencies.contains(latency)));
    assert!(shown.contains(&0) && shown.contains(&2_891));
    let places = "(() => { const { tickvals, ticktext } = chart.layout.xaxis;
        return [ticktext[0], ...chart.data.flatMap((trace) => trace.x).sort((one, other) => one - other).slice(0, 2).map((x) => x == tickvals[0] || x)]; })()";
    assert_eq!(browser.eval(places), json!(["0", true, 2_891]));

    browser.show("Blobs over time", "Rate");
    let rates: Vec<Option<f64>> =
        serde_json::from_value(browser.eval("chart.data[0].y.map((first, step) => first && chart.data.reduce((sum, trace) => sum + trace.y[step], 0))")).unwrap();
    assert!(
        rates.len() == 31
            && rates[..30].iter().all(|&rate| rate == Some(100.0))
            && rates[30].is_none(),
        "{rates:?}"
    );

    let cells = "[...document.querySelectorAll('[data-head=Here]')].map((cell) => cell.textContent != cell.nextElementSibling.textContent)";
    let differ: Vec<bool> = serde_json::from_value(browser.eval(cells)).unwrap();
    assert!(!differ.is_empty() && differ.iter().all(|&differs| differs));
    assert_eq!(browser.complaints(), [&Value::Null; 0]);
}

#[test]
fn cards_have_the_terminals_evidence_and_cards_and_points_lead_to_real_rpcs() {
    let Some(mut browser) = Browser::start() else {
        return;
    };
    let folder = Folder::new();
    folder.run("model RECORDING -o m");
    let (model, rows) = (folder.json("m/model.json"), folder.rows("m/labels.parquet"));
    browser.open(&folder.path("m/report.html"), 1366, "light");
    let cards = texts(
        &mut browser,
        "[...document.querySelectorAll('#part-2 .card')].map((card) => card.textContent)",
    );
    for (card, blob) in cards.iter().zip(model["blobs"].as_array().unwrap()) {
        for evidence in blob["evidence"].as_array().unwrap() {
            assert!(card.contains(evidence.as_str().unwrap()), "{card}");
        }
        let own = || rows.iter().filter(|row| row["blob"] == blob["id"]);
        let first = own().filter_map(|row| row["start"].as_str()).min().unwrap();
        assert!(
            card.contains(&format!("Began at {}", &first[11..21])),
            "{first}: {card}"
        );
        let slowest = own().max_by_key(|row| row["latency_us"].as_i64()).unwrap();
        assert!(
            card.contains(&format!("{} (", slowest["id"].as_str().unwrap())),
            "{card}"
        );
    }

    // The path is a veth pair. Only the time until the ACK may show the client that is late with it.
    browser.show("Delay breakdown", "");
    let delays = texts(&mut browser, HOVERS);
    assert!(
        delays.iter().all(|text| !text.contains("Network")),
        "{delays:?}"
    );
    assert!(
        delays
            .iter()
            .any(|text| text.contains("Until the ACK") && text.ends_with(" ms")),
        "{delays:?}"
    );

    browser.show("Linked scatter plots", "");
    for text in texts(&mut browser, HOVERS).iter().step_by(50) {
        let id = text
            .split("<br>")
            .nth(1)
            .unwrap()
            .strip_prefix("RPC ")
            .unwrap();
        let row = rows.iter().find(|row| row["id"] == id).unwrap();
        let mut units = [("µs", 1.0), ("ms", 1e3), ("s", 1e6)].into_iter();
        let line = text.split("<br>").nth(2).unwrap();
        let scale = units.find(|(unit, _)| line.ends_with(unit)).unwrap().1;
        assert_eq!(
            row["latency_us"],
            (scale * hovered(line, "Latency: ")).round() as i64,
            "{text}"
        );
    }
    let place = "(() => { const { x, y, width } = chart.querySelector('.point').getBoundingClientRect(); return [x + width / 2, y + width / 2]; })()";
    let place = serde_json::from_value(browser.eval(place)).unwrap();
    browser.click(place);
    let status = "figure.querySelector('[role=status]').textContent";
    browser.wait_for(&format!("{status}.startsWith('narrows explain')"));
    let command = browser.eval(status);
    folder.run(
        &command
            .as_str()
            .unwrap()
            .replace("narrows explain INPUT", "explain RECORDING"),
    );
}

#[test]
fn a_comparisons_curves_and_a_fleets_count_are_of_the_rpcs_in_their_headlines() {
    let Some(mut browser) = Browser::start() else {
        return;
    };
    let folder = Folder::new();
    folder.run(&format!("compare {STACK} -o c"));
    let comparison = folder.json("c/compare.json");
    assert!(comparison["before"]["rpcs"].as_f64() < comparison["before"]["weight"].as_f64());
    browser.open(&folder.path("c/report.html"), 1366, "light");
    browser.show("All together", "");
    for (trace, side) in ["before", "after"].into_iter().enumerate() {
        for (name, share) in [("p50", 0.5), ("p99", 0.99)] {
            let drawn = browser.eval(&format!(
                "chart.data[{trace}].x[chart.data[{trace}].y.indexOf({share})]"
            ));
            assert_eq!(
                drawn.as_f64(),
                comparison[side]["latency"][name].as_f64(),
                "{side} {name}"
            );
        }
        assert_eq!(
            browser.eval(&format!(
                "chart.data[{trace}].hovertext[0].includes(', {side}')"
            )),
            true
        );
    }
    browser.show("Blobs over time", "");
    let marked = browser
        .eval("Date.parse(chart.layout.shapes[0].x0 + 'Z')")
        .as_i64()
        .unwrap();
    let began: jiff::Timestamp = comparison["onset"]["began"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    assert!((marked - began.as_millisecond()).abs() < 100);

    folder.run(&format!("model {STACK} -o m"));
    folder.run("fleet m -o f");
    let is_rpc = |row: &&Value| row["kind"] == "rpc" && !row["flags"].to_string().contains("setup");
    let rpcs = folder
        .rows(&format!("{STACK} --join"))
        .iter()
        .filter(is_rpc)
        .count();
    browser.open(&folder.path("f/report.html"), 390, "light");
    let facts = texts(
        &mut browser,
        "[...document.querySelectorAll('header .numbers div')].map((fact) => fact.textContent.replace(',', ''))",
    );
    assert!(facts.contains(&format!("{rpcs}RPCs")), "{facts:?}");
}

#[test]
fn on_a_phone_many_blobs_are_told_apart_nothing_is_cut_off_and_a_finger_zooms() {
    let Some(mut browser) = Browser::start() else {
        return;
    };
    let folder = Folder::new();
    folder.run(&format!("model {STACK} -o m"));
    folder.run("fleet m -o f");
    let blobs = shares(&folder.json("m/model.json")).len();
    assert!(blobs > 8, "{blobs}");
    let cut_off = "[...document.querySelectorAll('nav, .scroll, .warning')].filter((box) => box.scrollWidth > box.clientWidth + 1).length";
    browser.use_touch();
    browser.open(&folder.path("f/report.html"), 390, "light");
    browser.show("Which blobs are alike", "");
    assert_eq!(browser.eval(cut_off), 0);
    assert_eq!(browser.eval("chart.textContent.includes('…')"), false);

    browser.open(&folder.path("m/report.html"), 390, "light");
    assert_eq!(browser.eval(cut_off), 0);
    assert_eq!(
        browser.eval("document.querySelectorAll('#part-2 > .blocks > .cards .card').length"),
        5
    );
    browser.show("Latency", "CDF");
    assert_eq!(
        browser.eval("new Set(chart.data.map((trace) => trace.line.color)).size"),
        blobs
    );
    browser.eval("const choice = document.querySelector('nav select'); choice.selectedIndex = 2; choice.dispatchEvent(new Event('change'))");
    browser.show("Latency", "");
    assert!(
        texts(&mut browser, HOVERS)
            .iter()
            .all(|text| text.starts_with("<b>Blob 2:"))
    );

    let width = "(([low, high]) => high - low)(chart.layout.xaxis.range)";
    let whole = browser.eval(width).as_f64().unwrap();
    browser.eval("figure.querySelector('.zoom').click()");
    browser.wait_for("chart.layout.dragmode == 'zoom'");
    let path = "(() => { const { x, y } = chart.querySelector('.nsewdrag').getBoundingClientRect(); return [20, 50, 80].map((step) => [x + step, y + step]); })()";
    let path: Vec<[f64; 2]> = serde_json::from_value(browser.eval(path)).unwrap();
    browser.touch(&path);
    browser.wait_for(&format!("{width} < {whole} / 2"));
    browser.eval("figure.querySelector('.zoom').click()");
    browser.wait_for(&format!("{width} == {whole}"));
    assert_eq!(browser.complaints(), [&Value::Null; 0]);
}

#[test]
fn a_causal_node_is_picked_by_a_tap_keeps_its_hidden_causes_and_is_clear_of_other_edges() {
    let Some(mut browser) = Browser::start() else {
        return;
    };
    let folder = Folder::new();
    let names = ["disk_busy", "cpu_user", "latency_ms", "noise", "constant"];
    folder.write("host.csv", causal::wide_table(names, 600, causal::date));
    folder.run("causal host.csv -o map");
    browser.use_touch();
    browser.open(&folder.path("map/report.html"), 390, "light");
    browser.show("Causal map", "");
    let node = "(() => { const dots = chart.data.at(-1).hovertext.findIndex((text) => text.includes('latency_ms'));
        const { x, y, width } = chart.querySelectorAll('.trace:last-child .point')[dots].getBoundingClientRect(); return [x + width / 2, y + width / 2]; })()";
    let place = serde_json::from_value(browser.eval(node)).unwrap();
    browser.touch(&[place]);
    let status = "figure.querySelector('[aria-live]').textContent";
    browser.wait_for(&format!("{status}.includes('disk_busy')"));
    browser.eval("[...figure.querySelectorAll('.legend button')].find((entry) => /disk/i.test(entry.textContent)).click()");
    browser.show("Causal map", "");
    assert_eq!(
        browser.eval(&format!("/disk_busy[^)]*hidden in the map/.test({status})")),
        true
    );

    let nearest = "Math.min(...route([0, 0], [200, 0], [[100, 2]]).map(([x, y]) => Math.hypot(x - 100, y - 2)))";
    assert!(browser.eval(nearest).as_f64() >= Some(13.0));
}
