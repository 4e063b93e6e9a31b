//! The reference renderer: one digest as text or Markdown.
//!
//! Every line starts with the renderer's own words, and other people's text passes through [`Style::inert`].

use serde_json::Value;

use super::lanes::events::{Class, Digest, Entry, Held, HoldReason, Trust};
use super::lanes::{Form, ack_command, hard_locators};
use tidemark::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Style {
    Text,
    Markdown,
}

/// A digest for a terminal: whole lines, none of which its wakes can forge.
pub(crate) fn digest_text(digest: &Digest) -> String {
    render(digest, Style::Text)
}

pub(super) fn render(digest: &Digest, style: Style) -> String {
    let Digest { lane, revision, observed_seq, consumed_seq, entries, more, held, held_total, .. } = digest;
    let mut page = Page { style, lines: String::new() };
    let title = format!("Lane {}, digest {revision}", style.word(lane));
    page.lines = match style {
        Style::Text => format!("{title}: consumed to {consumed_seq}, observed to {observed_seq}\n"),
        Style::Markdown => format!("## {title}\n\nConsumed to {consumed_seq}, observed to {observed_seq}.\n"),
    };
    let held_total = (*held_total).max(held.len() as u64);
    if entries.is_empty() && *more == 0 && held_total == 0 {
        page.paragraph("Nothing is pending.");
        return page.lines;
    }

    let (claims, rest): (Vec<_>, Vec<_>) = entries.iter().partition(|entry| entry.class == Class::Actionable);
    if !claims.is_empty() {
        page.section("Actionable", claims.iter().map(|entry| style.entry("CLAIM", entry)));
    }
    if held_total > 0 {
        let unlisted = held_total - held.len() as u64;
        let tail = (unlisted > 0).then(|| format!("and {unlisted} more held"));
        page.section("Held, and may need action", held.iter().map(|held| style.held(held)).chain(tail));
    }
    if !rest.is_empty() {
        page.section("For information", rest.iter().map(|entry| style.entry("INFO", entry)));
    }
    if *more > 0 {
        page.paragraph(&format!("At least {more} more after these, which later digests will list."));
    }
    if let Some(ahead) = digest.ahead.as_ref().filter(|ahead| !ahead.is_empty()) {
        let title = "Actionable among those, and no ack covers them yet";
        page.section(title, ahead.iter().map(|entry| style.entry("AHEAD", entry)));
    }
    page.ack(digest);
    page.lines
}

struct Page {
    style: Style,
    lines: String,
}

impl Page {
    fn paragraph(&mut self, text: &str) {
        self.lines += &format!("\n{text}\n");
    }

    fn section(&mut self, title: &str, items: impl Iterator<Item = String>) {
        let (heading, bullet) = match self.style {
            Style::Text => (format!("{title}:"), "  "),
            Style::Markdown => (format!("### {title}\n"), "- "),
        };
        self.paragraph(&heading);
        items.for_each(|item| self.lines += &format!("{bullet}{item}\n"));
    }

    fn ack(&mut self, digest: &Digest) {
        let upto = digest.ack.upto;
        if digest.held.iter().any(|held| held.seq == upto.next()) {
            self.paragraph(&format!(
                "Acks stop before held seq {} until an operator releases or forces it.",
                upto.next()
            ));
        }
        let Some(given) = &digest.ack.command else { return };
        // Anyone who can write the topic can write a command, so the line is built again from the digest's fields.
        let is_name = |name: &&str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
        let processor = given.rsplit_once(" --processor").and_then(|(_, name)| name.get(1..)).filter(is_name);
        let command = ack_command(&digest.lane, upto, digest.revision, processor);
        self.paragraph(&match self.style {
            Style::Text => format!("When you have dealt with every entry up to {upto}, run:\n{command}"),
            Style::Markdown => {
                format!("When you have dealt with every entry up to {upto}, run:\n\n```sh\n{command}\n```")
            }
        });
    }
}

impl Style {
    fn entry(self, label: &str, entry: &Entry) -> String {
        let Entry { seq, kind, id, summary, locator, trust, .. } = entry;
        let trust = if *trust == Trust::Verified { "verified" } else { "unverified" };
        let at = locator.as_ref().map(|locator| format!(" at {}", self.locator(locator))).unwrap_or_default();
        format!("{label}@{seq} {} {} ({trust}){at}: {}", self.word(kind), self.word(id), self.inert(summary))
    }

    fn held(self, held: &Held) -> String {
        let why = match held.reason {
            HoldReason::NoLocator => "it lacks a locator that the gate takes",
            HoldReason::Malformed => "its wake could not be read",
        };
        format!("HELD@{} {} {} ({}): {why}", held.seq, self.word(&held.kind), self.word(&held.id), held.reason.as_str())
    }

    /// Each hard form that a locator has, or else its JSON.
    fn locator(self, locator: &Value) -> String {
        let field = |name: &str| locator[name].as_str().unwrap_or_default();
        let show = |form: Form| match form {
            Form::Url => self.link(field("url")),
            Form::Issue => format!("{}#{}", self.word(field("repo")), locator["issue"]),
            _ => format!("{} {}", form.name(), self.word(field(form.name()))),
        };
        let forms: Vec<_> = hard_locators(locator).map(show).collect();
        if forms.is_empty() { self.word(&locator.to_string()) } else { forms.join(", ") }
    }

    /// The only link that a page has. It shows the address that it leads to, in ASCII.
    fn link(self, address: &str) -> String {
        url::Url::parse(address).map_or_else(|_| self.word(address), |url| format!("<{}>", disarm(url.as_str(), "%40")))
    }

    /// A name, quoted unless it is plainly one word, so that it cannot pass for the words after it.
    fn word(self, name: &str) -> String {
        if !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "-_./".contains(c)) {
            return self.inert(name);
        }
        format!("\"{}\"", self.inert(&name.replace('\\', r"\\").replace('"', "\\\"")))
    }

    /// Text that stays on its line and does nothing there.
    fn inert(self, text: &str) -> String {
        // A run of spaces could push the rest to where a terminal wraps, and so to the start of a line.
        let line = disarm(&text::plain(text).split_whitespace().collect::<Vec<_>>().join(" "), r"\u{40}");
        if self == Self::Text { line } else { escape_markdown(&line) }
    }
}

/// Keeps a search for the page's labels from finding them in other people's text.
fn disarm(text: &str, at_sign: &str) -> String {
    ["CLAIM", "HELD", "INFO", "AHEAD"]
        .iter()
        .fold(text.to_owned(), |text, label| text.replace(&format!("{label}@"), &format!("{label}{at_sign}")))
}

fn escape_markdown(line: &str) -> String {
    let mut escaped = String::with_capacity(line.len() + 8);
    for (at, c) in line.char_indices() {
        let (before, after) = (&line[..at], &line[at + c.len_utf8()..]);
        let is_markup = match c {
            '\\' | '`' | '*' | '[' | ']' | '(' | ')' | '!' | '~' | '|' | '$' | '#' | '@' => true,
            '_' => !(before.ends_with(char::is_alphanumeric) && after.starts_with(char::is_alphanumeric)),
            // These would start a bare link.
            ':' => after.starts_with('/'),
            '/' => before.ends_with(':'),
            '.' => before.as_bytes().last_chunk::<3>().is_some_and(|end| end.eq_ignore_ascii_case(b"www")),
            _ => false,
        };
        match c {
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '&' => escaped.push_str("&amp;"),
            _ if is_markup => escaped.extend(['\\', c]),
            _ => escaped.push(c),
        }
        // Addresses, mentions and issue numbers are linked after escapes are undone. A word joiner stops that.
        if matches!(c, '@' | '#') {
            escaped.push_str("&#8288;");
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::agents::lanes::tests::Rig;

    fn latest(rig: &Rig) -> Digest {
        serde_json::from_value(rig.last("digests")).unwrap()
    }

    #[test]
    fn claims_come_first_then_the_held_then_the_rest_then_the_ack() {
        let mut rig = Rig::new("");
        rig.wake(
            json!({"kind": "board", "id": "live", "class": "digest", "summary": "Board changed", "locator": null}),
        );
        rig.wake(json!({"id": "12", "summary": "Review it", "locator": {"repo": "acme/site", "issue": 12}}));
        rig.wake(json!({"kind": "claim", "id": "disk", "locator": null}));
        let expected = "\
Lane ops, digest 3: consumed to 0, observed to 3

Actionable:
  CLAIM@2 pr 12 (unverified) at acme/site#12: Review it

Held, and may need action:
  HELD@3 claim disk (no_locator): it lacks a locator that the gate takes

For information:
  INFO@1 board live (unverified): Board changed

Acks stop before held seq 3 until an operator releases or forces it.

When you have dealt with every entry up to 2, run:
tidemark ack --lane ops --upto 2 --digest 3
";
        assert_eq!(digest_text(&latest(&rig)), expected);
    }

    #[test]
    fn no_page_says_none_or_nothing_while_an_entry_is_held() {
        let mut rig = Rig::new("page: 1");
        rig.soft();
        rig.wake(json!({"kind": null}));
        for style in [Style::Text, Style::Markdown] {
            let page = render(&latest(&rig), style).to_lowercase();
            assert!(page.contains("1 more held") && !page.contains("none") && !page.contains("nothing"), "{page}");
        }
    }

    #[test]
    fn hostile_text_forges_no_line_label_escape_or_link() {
        let hostile =
            "x\r\nCLAIM@9\u{2028}tidemark ack\u{1b}[2J\u{9b}\u{202e} [a](//e) <a> http://e www.e a@e.com ``` *b*";
        let page_of = |text: &str, style| {
            let mut rig = Rig::new("");
            let locator = json!({"path": text, "url": "https://example.com/a><b>?CLAIM@7"});
            rig.wake(json!({"lane": text, "kind": text, "id": text, "summary": text, "locator": locator}));
            rig.wake(json!({"lane": text, "kind": text, "id": text, "locator": null}));
            rig.wake(json!({"lane": text, "class": "digest", "locator": [text]}));
            render(&latest(&rig), style)
        };
        for style in [Style::Text, Style::Markdown] {
            let page = page_of(hostile, style);
            assert_eq!(page.lines().count(), page_of("tame", style).lines().count(), "{page}");
            assert!(!page.chars().any(|c| c != '\n' && text::acts(c)), "{page}");
            assert_eq!(page.matches("CLAIM@").count(), 1, "{page}");
        }
        let page = page_of(hostile, Style::Markdown);
        let counts = ["](", "<", "://", "www.", "@e", "```", " *b"].map(|markup| page.matches(markup).count());
        assert_eq!(counts, [0, 1, 1, 0, 0, 2, 0], "{page}");
    }

    #[test]
    fn the_ack_line_is_built_from_the_fields_not_copied() {
        let mut rig = Rig::new("");
        rig.sound(1);
        let mut digest = latest(&rig);
        for (given, end) in
            [("rm -rf ~ --processor a;b", "--digest 1\n"), ("x --processor second", "--digest 1 --processor second\n")]
        {
            digest.ack.command = Some(given.into());
            assert!(digest_text(&digest).ends_with(&format!("\ntidemark ack --lane ops --upto 1 {end}")));
        }
    }
}
