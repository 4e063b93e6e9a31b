//! Checks Ed25519 signatures in batches, with the verdicts of `ed25519-zebra`.
//!
//! A signature `(R, s)` by key `A` holds if `R = sB - hA`. A few keys sign nearly everything, so the multiples of
//! `B` and of each busy key are worked out once, which leaves 46 point additions a signature and no
//! doubling. One shared inversion then encodes the whole batch's points. Where the encoding equals `R`, zebra's
//! equation holds too. Zebra itself decides every other case.
//!
//! Unlike a random linear combination, this gives each signature its own answer, so a forgery does not make its
//! batch be checked again. Nothing here is secret, so nothing needs to run in constant time.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, OnceLock};

use curve25519_dalek::constants::ED25519_BASEPOINT_POINT;
use curve25519_dalek::edwards::CompressedEdwardsY;
use curve25519_dalek::{EdwardsPoint, Scalar};
use ed25519_zebra::{Signature, VerificationKey};

use super::curve::{self, Table};
use super::sha512;

/// A key gets a table after this many good signatures, which cost about as much as building it.
const BUSY: usize = 64;

/// Unoptimised, the tables are forty times as slow as zebra.
const USES_TABLES: bool = cfg!(any(test, not(debug_assertions)));

/// 3 MB.
static BASEPOINT: LazyLock<Table> = LazyLock::new(|| Table::new(ED25519_BASEPOINT_POINT, TIERS[0].width));

/// The tables that a process may hold for keys: 8 of 3 MB, then 128 of 110 kB. Further keys go without.
static TIERS: [Tier; 2] =
    [Tier { width: 11, free: AtomicUsize::new(8) }, Tier { width: 5, free: AtomicUsize::new(128) }];

struct Tier {
    width: usize,
    free: AtomicUsize,
}

/// A key that signatures are checked against.
pub(crate) struct PublicKey {
    key: VerificationKey,
    negated: EdwardsPoint,
    good: AtomicUsize,
    table: OnceLock<(Table, &'static Tier)>,
}

impl PublicKey {
    /// Refuses bytes that are no point, and the points for which anyone can make a signature.
    pub fn new(bytes: [u8; 32]) -> Result<Self, &'static str> {
        let both = CompressedEdwardsY(bytes).decompress().zip(VerificationKey::try_from(bytes).ok());
        let (point, key) = both.ok_or("is not an Ed25519 public key")?;
        if point.is_small_order() {
            return Err("has small order, so anyone could sign with it");
        }
        Ok(Self { key, negated: -point, good: AtomicUsize::new(0), table: OnceLock::new() })
    }

    pub fn bytes(&self) -> [u8; 32] {
        self.key.into()
    }

    /// Only good signatures count, so a forger cannot spend the tables on idle keys.
    fn count_good(&self) {
        let is_busy = (self.good.fetch_add(1, Ordering::Relaxed) + 1).is_multiple_of(BUSY);
        if !USES_TABLES || !is_busy || self.table.get().is_some() {
            return;
        }
        let take = |free: usize| free.checked_sub(1);
        let tier = TIERS.iter().find(|tier| tier.free.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).is_ok());
        if let Some(tier) = tier
            && self.table.set((Table::new(self.negated, tier.width), tier)).is_err()
        {
            tier.free.fetch_add(1, Ordering::Relaxed);
        }
    }
}

impl Drop for PublicKey {
    fn drop(&mut self) {
        if let Some((_, tier)) = self.table.get() {
            tier.free.fetch_add(1, Ordering::Relaxed);
        }
    }
}

/// A signature to check.
pub(crate) struct Check<'a> {
    pub key: &'a PublicKey,
    pub signature: [u8; 64],
    pub message: &'a [u8],
}

impl<'a> Check<'a> {
    /// The key's table and `s`, if there is one and `s` is canonical.
    fn prepared(&self) -> Option<(&'a Table, Scalar)> {
        let s = Scalar::from_canonical_bytes(self.signature.as_chunks().0[1]).into_option()?;
        Some((&self.key.table.get()?.0, s))
    }

    fn singly(&self) -> bool {
        let holds = self.key.key.verify(&Signature::from_bytes(&self.signature), self.message).is_ok();
        if holds {
            self.key.count_good();
        }
        holds
    }
}

/// Whether each signature holds.
pub(crate) fn verify(checks: &[Check]) -> Vec<bool> {
    checks.iter().zip(matches(checks)).map(|(check, matched)| matched || check.singly()).collect()
}

/// True for each signature whose key has a table and whose `R` is exactly `sB - hA`.
fn matches<'a>(checks: &'a [Check]) -> Vec<bool> {
    let mut ready: Vec<_> = checks.iter().enumerate().filter_map(|(at, check)| Some((at, check.prepared()?))).collect();
    ready.sort_by_key(|(_, (table, _))| table.width());
    let parts = |check: &'a Check| [&check.signature[..32], check.key.key.as_ref(), check.message];
    let hashes = sha512::digests(&ready.iter().map(|(index, _)| parts(&checks[*index])).collect::<Vec<_>>());
    let pairs: Vec<_> = (ready.iter().zip(&hashes))
        .map(|((_, (table, s)), hash)| [BASEPOINT.times(s), table.times(&Scalar::from_bytes_mod_order_wide(hash))])
        .collect();
    let mut matched = vec![false; checks.len()];
    for (&(index, _), encoded) in ready.iter().zip(curve::sums(&pairs)) {
        // Zeros are also what a division by zero would give, so they are never taken on trust.
        matched[index] = encoded == checks[index].signature[..32] && encoded != [0; 32];
    }
    matched
}

#[cfg(test)]
mod tests {
    use curve25519_dalek::constants::EIGHT_TORSION;
    use ed25519_zebra::SigningKey;
    use sha2::{Digest, Sha512};

    use super::*;

    fn scalar(rng: &mut fastrand::Rng) -> Scalar {
        Scalar::from_bytes_mod_order_wide(&std::array::from_fn(|_| rng.u8(..)))
    }

    fn with_table(bytes: [u8; 32], width: usize) -> PublicKey {
        let key = PublicKey::new(bytes).unwrap();
        let tier = Box::leak(Box::new(Tier { width, free: AtomicUsize::new(0) }));
        assert!(key.table.set((Table::new(key.negated, width), tier)).is_ok());
        key
    }

    #[test]
    fn tables_accept_good_signatures_unaided_and_no_altered_one() {
        let mut rng = fastrand::Rng::with_seed(2);
        let signers = [SigningKey::from([1; 32]), SigningKey::from([2; 32])];
        let keys = [0, 1].map(|n| with_table(VerificationKey::from(&signers[n]).into(), TIERS[n].width));
        let (mut checks, mut good) = (Vec::new(), Vec::new());
        let messages: Vec<String> = (0..1024).map(|n| n.to_string()).collect();
        for (n, message) in messages.iter().enumerate() {
            let by = rng.usize(..2);
            let mut signature = signers[by].sign(message.as_bytes()).to_bytes();
            // Every second one has a bit flipped: each of the 512 in turn.
            signature[n / 16] ^= (n as u8 & 1) << (n / 2 % 8);
            good.push(n % 2 == 0);
            checks.push(Check { key: &keys[by], signature, message: message.as_bytes() });
        }
        assert_eq!(matches(&checks), good);
        assert_eq!(verify(&checks), good);
    }

    #[test]
    fn signatures_with_torsion_get_zebras_verdict_with_or_without_a_table() {
        let mut rng = fastrand::Rng::with_seed(3);
        let secret = scalar(&mut rng);
        for (key_torsion, r_torsion) in (0..8).flat_map(|a| (0..8).map(move |b| (a, b))) {
            let public = (EdwardsPoint::mul_base(&secret) + EIGHT_TORSION[key_torsion]).compress().0;
            let nonce = scalar(&mut rng);
            let r = (EdwardsPoint::mul_base(&nonce) + EIGHT_TORSION[r_torsion]).compress().0;
            let h = Scalar::from_bytes_mod_order_wide(&Sha512::digest([&r[..], &public, b"m"].concat()).into());
            let signature: [u8; 64] = [r, (nonce + h * secret).to_bytes()].concat().try_into().unwrap();
            for key in [&with_table(public, 5), &PublicKey::new(public).unwrap()] {
                let checks = [Check { key, signature, message: b"m" }, Check { key, signature, message: b"n" }];
                assert_eq!(verify(&checks), [true, false]);
            }
        }
    }

    #[test]
    fn a_good_signature_holds_in_a_flood_of_forgeries() {
        let signer = SigningKey::from([4; 32]);
        let (key, signature) = (with_table(VerificationKey::from(&signer).into(), 5), signer.sign(b"m").to_bytes());
        let good: Vec<bool> = (0..160).map(|n| n % 50 == 7).collect();
        let checks = good.iter().map(|good| Check { key: &key, signature, message: if *good { b"m" } else { b"n" } });
        assert_eq!(verify(&checks.collect::<Vec<_>>()), good);
    }

    #[test]
    fn only_good_signatures_earn_a_key_its_table() {
        let signer = SigningKey::from([3; 32]);
        let key = PublicKey::new(VerificationKey::from(&signer).into()).unwrap();
        let signature = signer.sign(b"m").to_bytes();
        let batch = |message| (0..BUSY).map(|_| Check { key: &key, signature, message }).collect::<Vec<_>>();
        verify(&batch(b"forged"));
        assert!(key.table.get().is_none());
        verify(&batch(b"m"));
        assert!(key.table.get().is_some());
    }
}
