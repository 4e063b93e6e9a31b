//! Headless Chromium, driven over WebDriver.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{call, list};
use crate::support::{Process, free_port, scratch, tool};

/// WebDriver's name for the id of an element.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

/// WebDriver's code for the Enter key.
const ENTER: char = '\u{e007}';

pub struct Browser {
    driver: Process,
    session: String,
    _profile: TempDir,
}

impl Browser {
    pub fn start() -> Self {
        let (port, profile) = (free_port(), scratch());
        let mut command = tool("chromedriver");
        command.arg(format!("--port={port}"));
        let driver = Process::spawn("chromedriver", command);
        driver.wait_until("it listens", || call("GET", &format!("http://127.0.0.1:{port}/status"), None).ok());

        let data_dir = format!("--user-data-dir={}", profile.path().display());
        let mut args = vec!["--headless", "--disable-gpu", "--window-size=1280,1000", "--no-first-run", &data_dir];
        // It talks to nothing but the instance, and ends with its driver.
        args.extend(["--disable-background-networking", "--disable-component-update", "--disable-sync"]);
        args.extend(["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]);
        args.extend(["--disable-quic", "--remote-debugging-pipe"]);
        if nix::unistd::geteuid().is_root() {
            args.push("--no-sandbox");
        }
        let options = json!({"binary": tool("chromium").get_program().to_str(), "args": args});
        let wanted = json!({"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "ALL"}});
        let url = format!("http://127.0.0.1:{port}/session");
        let session = call("POST", &url, Some(&json!({"capabilities": {"alwaysMatch": wanted}}))).unwrap();
        Self {
            driver,
            session: format!("{url}/{}", session["value"]["sessionId"].as_str().unwrap()),
            _profile: profile,
        }
    }

    pub fn open(&self, url: &str) {
        self.post("url", json!({"url": url})).unwrap();
    }

    pub fn reload(&self) {
        self.post("refresh", json!({})).unwrap();
    }

    /// Shows the page as a phone of this width would.
    pub fn as_phone(&self, width: u32) {
        let params = json!({"width": width, "height": 740, "deviceScaleFactor": 1, "mobile": true});
        self.post("goog/cdp/execute", json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": params})).unwrap();
    }

    /// The whole page, as a PNG.
    pub fn picture(&self) -> Vec<u8> {
        let size = self.run("return [innerWidth, document.documentElement.scrollHeight]");
        let clip = json!({"x": 0, "y": 0, "width": size[0], "height": size[1], "scale": 1});
        let asked = json!({"cmd": "Page.captureScreenshot", "params": {"clip": clip, "captureBeyondViewport": true}});
        BASE64_STANDARD.decode(self.post("goog/cdp/execute", asked).unwrap()["data"].as_str().unwrap()).unwrap()
    }

    /// Waits until an expression is true in the page.
    #[track_caller]
    pub fn wait_until(&self, expression: &str) {
        self.driver
            .wait_until(expression, || (self.run(&format!("return Boolean({expression})")) == true).then_some(()));
    }

    /// Runs the body of a function in the page.
    #[track_caller]
    pub fn run(&self, script: &str) -> Value {
        self.post("execute/sync", json!({"script": script, "args": []})).unwrap()
    }

    /// Waits until an element shows a text, and returns all that it shows.
    #[track_caller]
    pub fn wait_for_text(&self, selector: &str, text: &str) -> String {
        self.driver.wait_until(&format!("{selector} shows {text:?}"), || {
            let shown = call("GET", &format!("{}/{}/text", self.session, self.find(selector)?), None).ok()?;
            Some(shown["value"].as_str()?.to_owned()).filter(|shown| shown.contains(text))
        })
    }

    /// It tries again if the page replaces the element just then.
    #[track_caller]
    pub fn click(&self, selector: &str) {
        let click = || self.post(&format!("{}/click", self.find(selector)?), json!({})).ok();
        self.driver.wait_until(&format!("{selector} takes a click"), click);
    }

    /// Types into a field in place of what it held, and presses Enter.
    #[track_caller]
    pub fn enter(&self, selector: &str, text: &str) {
        let field = self.find(selector).unwrap();
        self.post(&format!("{field}/clear"), json!({})).unwrap();
        self.post(&format!("{field}/value"), json!({"text": format!("{text}{ENTER}")})).unwrap();
    }

    /// What the console has been told since the last call: errors, and violations of the page's policy.
    pub fn console(&self) -> Vec<String> {
        let entries = self.post("se/log", json!({"type": "browser"})).unwrap();
        list(&entries).iter().map(|entry| entry["message"].as_str().unwrap().to_owned()).collect()
    }

    fn find(&self, selector: &str) -> Option<String> {
        let found = self.post("element", json!({"using": "css selector", "value": selector})).ok()?;
        Some(format!("element/{}", found[ELEMENT].as_str()?))
    }

    fn post(&self, path: &str, body: Value) -> Result<Value, String> {
        Ok(call("POST", &format!("{}/{path}", self.session), Some(&body))?["value"].take())
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = call("DELETE", &self.session, None);
    }
}
