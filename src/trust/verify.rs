//! Checks Ed25519 signatures in batches, with the verdicts of `ed25519-zebra`.
//!
//! A signature `(R, s)` by key `A` holds if `R = sB - hA`. A few keys sign nearly everything, so the multiples of
//! `B` and of each busy key are worked out once, which leaves some fifty point additions a signature and no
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
use sha2::{Digest, Sha512};

/// A key gets a table after this many good signatures, which cost about as much as building it.
const BUSY: usize = 64;

/// How many signatures of a large batch show whether it is mostly forged.
const SAMPLE: usize = 32;

/// A scalar is below 2^253, and signed digits may carry one bit further.
const SCALAR_BITS: usize = 254;

/// 3.9 MB.
static BASEPOINT: LazyLock<Table> = LazyLock::new(|| Table::new(ED25519_BASEPOINT_POINT, TIERS[0].width));

/// The tables that a process may hold for keys: 8 of 3.9 MB, then 128 of 130 kB. Further keys go without.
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
        if !(self.good.fetch_add(1, Ordering::Relaxed) + 1).is_multiple_of(BUSY) || self.table.get().is_some() {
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
    /// `sB - hA`, if the key has a table and `s` is canonical. `terms` is room to work in.
    fn expected(&self, terms: &mut Vec<Term<'a>>) -> Option<EdwardsPoint> {
        let (table, _) = self.key.table.get()?;
        let halves = self.signature.as_chunks::<32>().0;
        terms.clear();
        // These come first, so that their points load while the message is hashed.
        BASEPOINT.push_terms(&Scalar::from_canonical_bytes(halves[1]).into_option()?, terms);
        let hash = Sha512::new().chain_update(halves[0]).chain_update(self.key.key).chain_update(self.message);
        table.push_terms(&Scalar::from_bytes_mod_order_wide(&hash.finalize().into()), terms);
        Some(sum(terms))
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
    let by_tables = |checks: &[Check]| -> Vec<bool> {
        checks.iter().zip(matches(checks)).map(|(check, matched)| matched || check.singly()).collect()
    };
    let (sample, rest) = checks.split_at(if checks.len() > 4 * SAMPLE { SAMPLE } else { checks.len() });
    let mut holds = by_tables(sample);
    // A forgery is checked by the tables and then by zebra, so in a flood of them the tables only cost.
    if holds.iter().filter(|holds| **holds).count() < SAMPLE / 4 {
        holds.extend(rest.iter().map(Check::singly));
    } else {
        holds.extend(by_tables(rest));
    }
    holds
}

/// True for each signature whose key has a table and whose `R` is exactly `sB - hA`.
fn matches(checks: &[Check]) -> Vec<bool> {
    let mut terms = Vec::new();
    let (indices, points): (Vec<usize>, Vec<EdwardsPoint>) =
        checks.iter().enumerate().filter_map(|(index, check)| Some((index, check.expected(&mut terms)?))).unzip();
    let mut matched = vec![false; checks.len()];
    if !points.is_empty() {
        for (index, encoded) in indices.into_iter().zip(EdwardsPoint::compress_batch_alloc(&points)) {
            matched[index] = encoded.0 == checks[index].signature[..32];
        }
    }
    matched
}

/// A point of a table, and whether it is to be subtracted.
type Term<'t> = (&'t EdwardsPoint, bool);

fn sum(terms: &[Term]) -> EdwardsPoint {
    let Some((&(first, negative), rest)) = terms.split_first() else { return EdwardsPoint::default() };
    let mut sum = if negative { -first } else { *first };
    for &(point, negative) in rest {
        if negative { sum -= point } else { sum += point }
    }
    sum
}

/// For each window of `width` bits, the multiples of a point by 1 to 2^(width-1) at that window's weight.
struct Table {
    width: usize,
    points: Vec<EdwardsPoint>,
}

impl Table {
    fn new(point: EdwardsPoint, width: usize) -> Self {
        let (rows, row_len) = (SCALAR_BITS.div_ceil(width), 1 << (width - 1));
        let mut points = Vec::with_capacity(rows * row_len);
        let mut weight = point;
        for _ in 0..rows {
            points.extend(std::iter::successors(Some(weight), |last| Some(last + weight)).take(row_len));
            weight = points[points.len() - 1] + points[points.len() - 1];
        }
        Self { width, points }
    }

    /// Appends the terms whose sum is the point times `scalar`: one for each signed digit that is not 0.
    fn push_terms<'t>(&'t self, scalar: &Scalar, terms: &mut Vec<Term<'t>>) {
        // Padded, so that four bytes can be read from any of the scalar's own.
        let mut bytes = [0; 36];
        bytes[..32].copy_from_slice(scalar.as_bytes());
        let (radix, mut carry) = (1 << self.width, 0);
        for (window, row) in self.points.chunks(radix / 2).enumerate() {
            let bit = window * self.width;
            let word = u32::from_le_bytes(std::array::from_fn(|byte| bytes[bit / 8 + byte])) as usize;
            let digit = (word >> (bit % 8) & (radix - 1)) + carry;
            let negative = digit > radix / 2;
            carry = negative.into();
            if let Some(column) = if negative { radix - digit } else { digit }.checked_sub(1) {
                prefetch(&row[column]);
                terms.push((&row[column], negative));
            }
        }
    }
}

/// Starts loading a point. The tables outgrow the cache, and waiting for them took a third of the time.
#[inline]
fn prefetch(point: &EdwardsPoint) {
    #[cfg(target_arch = "x86_64")]
    for offset in [0, 64, 128, size_of::<EdwardsPoint>() - 1] {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: every x86-64 processor has SSE, and a prefetch only hints: it neither reads nor faults.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(point).cast::<i8>().wrapping_add(offset)) };
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = point;
}

#[cfg(test)]
mod tests {
    use curve25519_dalek::constants::EIGHT_TORSION;
    use ed25519_zebra::SigningKey;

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
    fn a_table_multiplies_as_the_curve_does() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut scalars = vec![Scalar::ZERO, Scalar::ONE, -Scalar::ONE, Scalar::from(u128::MAX), Scalar::from(1024u32)];
        scalars.extend((0..100).map(|_| scalar(&mut rng)));
        let point = EdwardsPoint::mul_base(&scalar(&mut rng)) + EIGHT_TORSION[1];
        for width in TIERS.iter().map(|tier| tier.width) {
            let table = Table::new(point, width);
            for scalar in &scalars {
                let mut terms = Vec::new();
                table.push_terms(scalar, &mut terms);
                assert!(sum(&terms) == point * scalar, "width {width}, {scalar:?}");
            }
        }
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
        let good: Vec<bool> = (0..5 * SAMPLE).map(|n| n % 50 == 7).collect();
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
