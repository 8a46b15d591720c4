//! Headless Chromium, driven by the DevTools protocol over a pipe. It can resolve no name.

use std::{
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{Child, ChildStdin, Command, Stdio},
    sync::mpsc::{self, Receiver},
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

const PATIENCE: Duration = Duration::from_secs(180);

pub struct Browser {
    process: Child,
    input: ChildStdin,
    messages: Receiver<Value>,
    session: Option<Value>,
    calls: u64,
    events: Vec<Value>,
    _profile: tempfile::TempDir,
}

impl Browser {
    pub fn start() -> Option<Self> {
        if Command::new("chromium").arg("--version").output().is_err() {
            return super::skip("chromium is not installed");
        }
        let profile = tempfile::tempdir().unwrap();
        // It reads commands from descriptor 3 and answers on 4. Its sandbox cannot run as root.
        let mut process = Command::new("sh")
            .args(["-c", r#"exec chromium "$@" 3<&0 4>&1 >/dev/null 2>&1"#, "-"])
            .args(["--headless", "--no-sandbox", "--remote-debugging-pipe"])
            .args([
                "--disable-background-networking",
                "--host-resolver-rules=MAP * ~NOTFOUND",
            ])
            .args(["--use-angle=swiftshader", "--enable-unsafe-swiftshader"])
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let output = BufReader::new(process.stdout.take().unwrap());
        let (sender, messages) = mpsc::channel();
        thread::spawn(move || {
            let messages = output.split(0).map_while(Result::ok);
            messages
                .map(|bytes| serde_json::from_slice(&bytes).unwrap())
                .try_for_each(|message| sender.send(message))
        });
        let mut browser = Self {
            input: process.stdin.take().unwrap(),
            process,
            messages,
            session: None,
            calls: 0,
            events: Vec::new(),
            _profile: profile,
        };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let attach = json!({"targetId": target["targetId"], "flatten": true});
        browser.session = Some(browser.call("Target.attachToTarget", attach)["sessionId"].take());
        for domain in ["Runtime", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        Some(browser)
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut request = json!({"id": self.calls, "method": method, "params": params});
        if let Some(session) = &self.session {
            request["sessionId"] = session.clone();
        }
        self.input
            .write_all(format!("{request}\0").as_bytes())
            .unwrap();
        loop {
            let mut message = self.messages.recv_timeout(PATIENCE).expect(method);
            if message["id"] == self.calls {
                assert!(message["error"].is_null(), "{message}");
                return message["result"].take();
            }
            self.events.push(message);
        }
    }

    pub fn eval(&mut self, script: &str) -> Value {
        let params = json!({"expression": script, "awaitPromise": true, "returnByValue": true});
        let mut result = self.call("Runtime.evaluate", params);
        assert!(result["exceptionDetails"].is_null(), "{result}");
        result["result"]["value"].take()
    }

    pub fn wait_for(&mut self, condition: &str) {
        let deadline = Instant::now() + PATIENCE;
        while self.eval(condition) != true {
            assert!(
                Instant::now() < deadline,
                "never true: {condition}\n{:?}",
                self.complaints()
            );
            thread::sleep(Duration::from_millis(50));
        }
    }

    pub fn open(&mut self, page: &Path, width: u32, theme: &str) {
        let screen =
            json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", screen);
        self.set_theme(theme);
        let url = json!(format!("file://{}", page.display()));
        self.call("Page.navigate", json!({"url": url}));
        self.wait_for(&format!(
            "location.href == {url} && document.readyState == 'complete'"
        ));
    }

    /// From the next page on.
    pub fn use_touch(&mut self) {
        self.call(
            "Emulation.setTouchEmulationEnabled",
            json!({"enabled": true}),
        );
    }

    /// One finger, through these places. One place is a tap.
    pub fn touch(&mut self, places: &[[f64; 2]]) {
        for (index, [x, y]) in places.iter().enumerate() {
            let kind = if index == 0 {
                "touchStart"
            } else {
                "touchMove"
            };
            self.call(
                "Input.dispatchTouchEvent",
                json!({"type": kind, "touchPoints": [{"x": x, "y": y}]}),
            );
        }
        self.call(
            "Input.dispatchTouchEvent",
            json!({"type": "touchEnd", "touchPoints": []}),
        );
    }

    /// Scrolls to the figure of this title, shows one of its tabs if that is not empty, and
    /// leaves it in `figure` and its first chart in `chart`.
    pub fn show(&mut self, title: &str, tab: &str) {
        let (title, tab) = (json!(title), json!(tab));
        self.eval(&format!(
            "window.figure = [...document.querySelectorAll('figure')].find((one) => one.querySelector('h3').textContent == {title});
            figure.scrollIntoView({{ block: 'center' }});
            [...figure.querySelectorAll('.tabs button')].find((one) => one.textContent == {tab})?.click()"
        ));
        self.wait_for("figure.dataset.state == 'drawn' && !!(window.chart = figure.querySelector('.js-plotly-plot'))");
    }

    pub fn set_theme(&mut self, theme: &str) {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": theme}]});
        self.call("Emulation.setEmulatedMedia", features);
    }

    /// A chart takes a click only on what the pointer has rested on.
    pub fn click(&mut self, [x, y]: [f64; 2]) {
        self.call(
            "Input.dispatchMouseEvent",
            json!({"type": "mouseMoved", "x": x, "y": y}),
        );
        self.wait_for("document.querySelector('.hovertext') != null");
        for kind in ["mousePressed", "mouseReleased"] {
            let event = json!({"type": kind, "x": x, "y": y, "button": "left", "clickCount": 1});
            self.call("Input.dispatchMouseEvent", event);
        }
    }

    pub fn drag(&mut self, from: [f64; 2], to: [f64; 2]) {
        let middle = [0, 1].map(|axis| from[axis].midpoint(to[axis]));
        let steps = [
            ("mousePressed", from),
            ("mouseMoved", middle),
            ("mouseMoved", to),
            ("mouseReleased", to),
        ];
        for (kind, [x, y]) in steps {
            let event = json!({"type": kind, "x": x, "y": y, "button": "left", "buttons": 1, "clickCount": 1});
            self.call("Input.dispatchMouseEvent", event);
        }
    }

    /// Errors, anything that a page wrote to its console, and requests for anything but a page.
    pub fn complaints(&self) -> Vec<&Value> {
        let is_complaint = |event: &&Value| {
            let params = &event["params"];
            match event["method"].as_str() {
                Some("Runtime.exceptionThrown" | "Runtime.consoleAPICalled") => true,
                Some("Log.entryAdded") => params["entry"]["level"] == "error",
                Some("Network.requestWillBeSent") => {
                    let url = params["request"]["url"].as_str().unwrap();
                    !(url.starts_with("data:")
                        || (url.starts_with("file:") && params["type"] == "Document"))
                }
                _ => false,
            }
        };
        self.events.iter().filter(is_complaint).collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        self.input
            .write_all(b"{\"id\":0,\"method\":\"Browser.close\"}\0")
            .ok();
        while self.messages.recv_timeout(Duration::from_secs(10)).is_ok() {}
        self.process.kill().ok();
        self.process.wait().ok();
    }
}
