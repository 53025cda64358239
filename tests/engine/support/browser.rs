//! Headless Chromium.

use std::{env, fs, io::Write, process::Command};

use super::*;

/// Loads a journal's report, runs `script` in it as the body of an async function, and gives what that returns.
pub(crate) fn in_browser(state: &StateDir, arguments: &[&str], script: &str) -> Option<Value> {
    let page = state.beside("report.html", "");
    operator(&[&["journal", "report", state.path(), "-o", &page], arguments].concat()).exits(0);
    let driver = format!(
        r#"<script>
        const texts = (selector) => [...document.querySelectorAll(selector)].map((node) => node.textContent);
        const type = (text) => {{ byId("search").value = text; byId("search").dispatchEvent(new Event("input")); }};
        const point = (kind, x, y, more) => {{
            const box = canvas.getBoundingClientRect();
            const Kind = kind === "wheel" ? WheelEvent : PointerEvent;
            canvas.dispatchEvent(new Kind(kind, {{ clientX: box.x + x, clientY: box.y + y, bubbles: true, ...more }}));
        }};
        loaded.then(async () => {{ {script} }}).catch((error) => String(error.stack))
            .then((result) => console.log(`RESULT ${{encodeURIComponent(JSON.stringify(result))}} END`));
        </script>"#
    );
    fs::OpenOptions::new().append(true).open(&page).unwrap().write_all(driver.as_bytes()).unwrap();

    let (profile, log) = (tempfile::tempdir().unwrap(), state.beside("browser.log", ""));
    let mut chromium = Command::new(env::var("CHROMIUM").unwrap_or("chromium".into()));
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-quic",
    ]);
    chromium.args(["--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND"]);
    chromium.args(["--enable-logging=stderr", "--window-size=1280,800"]);
    // It refuses to start as root otherwise.
    chromium.args((std::os::unix::fs::MetadataExt::uid(&fs::metadata(&page).unwrap()) == 0).then_some("--no-sandbox"));
    chromium.arg(format!("--user-data-dir={}", profile.path().display())).arg(format!("file://{page}"));
    let Ok(mut browser) = chromium.stderr(fs::File::create(&log).unwrap()).spawn() else {
        decklog_tests::skip("chromium is not on PATH, and CHROMIUM does not name it");
        return None;
    };
    let result = || Some(fs::read_to_string(&log).ok()?.split_once("RESULT ")?.1.split_once(" END")?.0.to_owned());
    let found = (0..1800).find_map(|_| {
        std::thread::sleep(Duration::from_millis(100));
        result()
    });
    browser.kill().and_then(|()| browser.wait()).unwrap();
    let encoded = found.unwrap_or_else(|| panic!("the page gave no result: {}", fs::read_to_string(&log).unwrap()));
    Some(serde_json::from_str(&form_urlencoded::parse(encoded.as_bytes()).next().unwrap().0).unwrap())
}
