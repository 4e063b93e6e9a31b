//! The table of verdicts: what each trust mode makes of each event.

use std::sync::Arc;

use foldhash::HashMap;

use super::keys::{KeySet, Keys};
use super::token::{Messages, Token};
use super::verify::{Check, PublicKey, verify};
use super::{Mode, Policy, SigningRules, Verdict};
use crate::record::{Event, Origin};
use crate::record::{Reason, Unfit};
use crate::text::clip;

type Named<'k> = (&'k Arc<str>, &'k PublicKey);

/// The verdict or rejection of each event, in order.
///
/// Signed data that nests too deep to be digested is `too_large`. Every other error is one of the four rejections.
pub(crate) fn judge(keys: Option<&Keys>, policy: &Policy, events: &[(&Event, Origin)]) -> Vec<Result<Verdict, Unfit>> {
    let mut verdicts = vec![Ok(Verdict::UNVERIFIED); events.len()];
    if policy.mode == Mode::None {
        return verdicts;
    }
    let set = keys.map(Keys::snapshot).unwrap_or_default();
    // A signer's protected header is the same on all its events.
    let mut by_header: HashMap<&str, Result<Named, Unfit>> = HashMap::default();
    let (mut builder, mut messages, mut signed) = (Messages::default(), Vec::new(), Vec::new());
    for (index, (event, origin)) in events.iter().enumerate() {
        let Some(token) = event.attribute("signature") else {
            verdicts[index] = unsigned(policy, event, origin);
            continue;
        };
        if messages.is_empty() {
            messages.reserve((events.len() - index) * 768);
        }
        let prepared = Token::parse(token).and_then(|token| {
            let named = by_header.entry(token.protected).or_insert_with(|| find_key(&set, &token)).clone()?;
            let start = messages.len();
            builder.append(token.protected, event, &mut messages)?;
            Ok((index, named, token.signature, start..messages.len()))
        });
        match prepared {
            Ok(prepared) => signed.push(prepared),
            Err(unfit) => verdicts[index] = Err(unfit),
        }
    }
    let checks: Vec<Check> = (signed.iter())
        .map(|(_, (_, key), signature, span)| Check { key, signature: *signature, message: &messages[span.clone()] })
        .collect();
    for (&(index, (kid, _), ..), holds) in signed.iter().zip(verify(&checks)) {
        verdicts[index] = match holds {
            false => Err(Unfit::new(Reason::BadSignature, format!("the signature does not hold for key {kid:?}"))),
            true => check_roles(keys, &policy.rules, events[index].0, kid).map(|()| Verdict::signed(kid.clone())),
        };
    }
    verdicts
}

/// Holds an event that a step has made to its source's rules, so that no step lends a key a role, or makes more of an
/// unsigned frame than a frame.
pub(crate) fn judge_derived(
    keys: Option<&Keys>,
    rules: &SigningRules,
    event: &Event,
    verdict: &Verdict,
    is_of_unsigned_frame: bool,
) -> Result<(), Unfit> {
    if is_of_unsigned_frame && !rules.frames.iter().any(|is_frame| is_frame(event)) {
        return Err(Unfit::new(Reason::Unsigned, "it is made of an unsigned frame, and is no frame itself"));
    }
    verdict.kid().map_or(Ok(()), |kid| check_roles(keys, rules, event, kid))
}

fn check_roles(keys: Option<&Keys>, rules: &SigningRules, event: &Event, kid: &str) -> Result<(), Unfit> {
    let mut roles = rules.roles.iter().filter(|(_, covers)| covers(event)).map(|(role, _)| role);
    match roles.find(|role| keys.is_some_and(|keys| !keys.permits(role, kid))) {
        Some(role) => Err(Unfit::new(Reason::WrongRole, format!("key {kid:?} is not in the role {role}"))),
        None => Ok(()),
    }
}

fn unsigned(policy: &Policy, event: &Event, origin: &Origin) -> Result<Verdict, Unfit> {
    if policy.mode == Mode::Prefer
        || policy.rules.frames.iter().any(|is_frame| is_frame(event))
        || policy.is_history(origin)
    {
        return Ok(Verdict::UNVERIFIED);
    }
    Err(Unfit::new(Reason::Unsigned, "the source requires a signature, and the event has none"))
}

fn find_key<'k>(set: &'k KeySet, token: &Token) -> Result<Named<'k>, Unfit> {
    let found = match token.kid()? {
        Some(kid) => set.get_key_value(&*kid).ok_or_else(|| format!("the key file has no key {:?}", clip(&kid, 128))),
        None => (set.first_key_value().filter(|_| set.len() == 1))
            .ok_or_else(|| format!("the signature names no key, and the key file has {}", set.len())),
    };
    found.map_err(|detail| Unfit::new(Reason::UnknownKey, detail))
}
