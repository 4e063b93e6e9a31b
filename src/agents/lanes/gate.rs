//! The gate: which locators are hard enough for someone to act on.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A form of hard locator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Form {
    /// `url`: http or https.
    Url,
    /// `repo` and a positive integer `issue`.
    Issue,
    /// `sha`: 40 or 64 hex digits.
    Sha,
    /// `path`: not blank.
    Path,
    /// `group`: not blank.
    Group,
}

impl Form {
    pub(super) const ALL: [Self; 5] = [Self::Url, Self::Issue, Self::Sha, Self::Path, Self::Group];

    /// The name in the option `gate`, which is also the locator's field.
    pub fn name(self) -> &'static str {
        match self {
            Self::Url => "url",
            Self::Issue => "issue",
            Self::Sha => "sha",
            Self::Path => "path",
            Self::Group => "group",
        }
    }

    fn fits(self, locator: &Value) -> bool {
        let text = |field| locator.get(field).and_then(Value::as_str).filter(|text| !text.trim().is_empty());
        match self {
            Self::Url => text("url").is_some_and(is_web_address),
            Self::Issue => text("repo").is_some() && locator["issue"].as_u64().is_some_and(|issue| issue > 0),
            Self::Sha => text("sha")
                .is_some_and(|sha| matches!(sha.len(), 40 | 64) && sha.bytes().all(|b| b.is_ascii_hexdigit())),
            Self::Path | Self::Group => text(self.name()).is_some(),
        }
    }
}

/// The URL parser mends spaces and missing slashes as a browser would, but whoever gets the text may not.
fn is_web_address(text: &str) -> bool {
    let Some((scheme, rest)) = text.split_once("://") else { return false };
    (scheme.eq_ignore_ascii_case("http") || scheme.eq_ignore_ascii_case("https"))
        && !rest.starts_with(['/', '\\'])
        && !text.chars().any(|c| c.is_whitespace() || c.is_control())
        && url::Url::parse(text).is_ok()
}

/// The forms that a locator has.
pub(crate) fn hard_locators(locator: &Value) -> impl Iterator<Item = Form> {
    Form::ALL.into_iter().filter(|form| form.fits(locator))
}

/// A set of forms. It is stored, so the order of [`Form`] is fixed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Gate(u8);

impl FromIterator<Form> for Gate {
    fn from_iter<I: IntoIterator<Item = Form>>(forms: I) -> Self {
        Self(forms.into_iter().fold(0, |bits, form| bits | 1 << form as u8))
    }
}

impl Gate {
    fn forms(self) -> impl Iterator<Item = Form> {
        Form::ALL.into_iter().filter(move |form| self.0 & 1 << *form as u8 != 0)
    }

    /// Lets a locator through, or says what it lacks.
    pub fn admit(self, locator: Option<&Value>) -> Result<(), String> {
        if locator.is_some_and(|locator| self.forms().any(|form| form.fits(locator))) {
            return Ok(());
        }
        let found = match locator.map(|locator| hard_locators(locator).next()) {
            None => "it has no locator".to_owned(),
            Some(None) => "its locator has no hard form".to_owned(),
            Some(Some(form)) => format!("its locator has the form {}", form.name()),
        };
        let wanted: Vec<_> = self.forms().map(Form::name).collect();
        let wanted = if wanted.is_empty() { "no form".to_owned() } else { wanted.join(", ") };
        Err(format!("{found}, and the gate takes {wanted}"))
    }
}
