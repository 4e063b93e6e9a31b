//! The status page, in a real browser.

use serde_json::json;

use super::browser::Browser;
use super::{TOKEN, app, run_guarded, wake};
use crate::support::Event;

const LANE: &str = r#"<img src=x onerror="window.owned=1">/../%2F?a=b&key=c#d"#;
const SUMMARY: &str = "</script><script>window.owned=2</script><a href=\"javascript:window.owned=3\">click</a>";

#[test]
fn the_page_shows_the_whole_application_and_hostile_text_stays_text() {
    let app = app();
    let (first, _second) = (run_guarded(&app, &["--instance", "a"]), run_guarded(&app, &["--instance", "b"]));
    let locator = json!({"url": "https://example.com/\"><svg/onload=window.owned=4>", "path": "<b>plan</b>"});
    app.send(
        "wakes",
        [
            wake(LANE, "<h1>1</h1>", &format!("{SUMMARY}\u{202e}\n{}", "W".repeat(900)), Some(locator)),
            wake(LANE, "2", "held <marquee>", None),
            wake("..", "1", "a lane of dots", None),
        ],
    );
    let members = (0..101).map(|n| Event::frame("nightly", &format!("m-{n:03}")));
    app.send("responses", members.chain([Event::terminal("nightly", "<i>forged</i>", false)]));
    app.wait_for("ledger", "the group", |ledger| ledger["running"] == 101 && ledger["rejected"] == 1);
    app.wait_for("digests", "the hostile lane", |digest| digest["lane"] == LANE && digest["held_total"] == 1);

    let browser = Browser::start();
    browser.open(&format!("http://{}/", first.address()));
    browser.wait_for_text("#gate", "needs its token");
    browser.enter("#token", "a guess");
    browser.wait_for_text("#gate", "That is not the token");
    browser.enter("#token", TOKEN);

    browser.wait_for_text("#tiles", "16 / 16");
    browser.wait_for_text("#instances", "a (this one)");
    let picture = "return ['.node', '.edge'].map((part) => document.querySelectorAll(`#graph ${part}`).length)";
    assert_eq!(browser.run(picture), json!([9, 8]));
    browser.wait_for_text("#tasks", " b running");
    browser.enter("#filter", "lanes-input");
    browser.wait_for_text("#tasks", &format!("{}-lanes-input", app.name));
    assert_eq!(browser.run("return document.querySelectorAll('#tasks tbody tr').length"), 2);

    browser.wait_for_text("#held", LANE);
    browser.click("#held a[href*=onerror]");
    let lane = browser.wait_for_text("#found", &format!("{SUMMARY}\\u{{202e}}\\n"));
    assert!(
        ["<h1>1</h1>", "held <marquee>", "no_locator", "<b>plan</b>"].iter().all(|text| lane.contains(text)),
        "{lane}"
    );
    let acted =
        "return [window.owned ?? null, document.querySelectorAll('main :is(img, script, h1, b, marquee)').length,
        document.querySelectorAll('#found a:not([href^=\"#\"])').length, document.documentElement.scrollWidth > innerWidth]";
    assert_eq!(browser.run(acted), json!([null, 0, 0, false]));
    browser.enter("#key", "..");
    browser.wait_for_text("#found", "a lane of dots");
    browser.enter("#key", "nobody");
    browser.wait_for_text("#found", "has nothing under");

    browser.click("#processor option[value=groups]");
    browser.enter("#key", "nightly");
    assert!(!browser.wait_for_text("#found", "<i>forged</i>").contains("m-100"));
    browser.click("#found a[rel=next]");
    browser.wait_for_text("#found", "m-100");
    // The token and the look-up outlast a reload.
    browser.reload();
    browser.wait_for_text("#found", "m-100");

    let background = || {
        browser.click("#theme");
        browser.run("return getComputedStyle(document.body).backgroundColor")
    };
    assert_ne!(background(), background(), "dark, then light");
    let outside = "return performance.getEntriesByType('resource').filter((r) => !r.name.startsWith(origin)).length";
    assert_eq!(browser.run(outside), 0);
    let mut console = browser.console();
    console.retain(|line| !line.contains("status of 401") && !line.contains("status of 404"));
    assert_eq!(console, [""; 0]);
    let markup = "try { document.body.innerHTML = '<b>x</b>'; } catch (error) { return error.name; }";
    assert_eq!(browser.run(markup), "TypeError", "the policy forbids markup from strings");

    first.kill();
    let problem = browser.wait_for_text("#problems", "does not answer");
    assert!(problem.contains("The connection is lost") && !problem.contains("TypeError"), "{problem}");
}
