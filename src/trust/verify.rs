//! Checks Ed25519 signatures in batches, with the verdicts of `ed25519-zebra`.
//!
//! A signature `(R, s)` by key `A` holds if `R = sB - hA`. A few keys sign nearly everything, so the multiples of
//! `B` and of each busy key are worked out once, which leaves some fifty point additions a signature and no
//! doubling. One shared inversion then encodes the whole batch's points. Where the encoding equals `R`, zebra's
//! equation holds too. Zebra itself decides every other case.
//!
//! Unlike a random linear combination, this gives each signature its own answer, so a forgery does not make its
//! batch be checked again. Nothing here is secret, so nothing needs to run in constant time.

use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, OnceLock};

use curve25519_dalek::constants::ED25519_BASEPOINT_POINT;
use curve25519_dalek::edwards::CompressedEdwardsY;
use curve25519_dalek::{EdwardsPoint, Scalar};
use ed25519_zebra::{Signature, VerificationKey};
use sha2::{Digest, Sha512};

/// A key gets a table after this many good signatures, which cost about as much as building it.
const BUSY: usize = 64;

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

impl Check<'_> {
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
fn matches(checks: &[Check]) -> Vec<bool> {
    let mut matched = vec![false; checks.len()];
    let tables = checks.iter().enumerate().filter_map(|(index, check)| Some((&check.key.table.get()?.0, index)));
    let mut work: Vec<(&Table, usize)> = tables.collect();
    work.sort_by_key(|(table, _)| ptr::from_ref(*table));
    let (mut s, mut h) = (Vec::with_capacity(work.len()), Vec::with_capacity(work.len()));
    work.retain(|(_, index)| {
        let Check { key, signature, message } = &checks[*index];
        let halves = signature.as_chunks::<32>().0;
        let Some(canonical) = Scalar::from_canonical_bytes(halves[1]).into_option() else { return false };
        let hash = Sha512::new().chain_update(halves[0]).chain_update(key.key).chain_update(message).finalize();
        s.push(Digits::new(&canonical));
        h.push(Digits::new(&Scalar::from_bytes_mod_order_wide(&hash.into())));
        true
    });
    if work.is_empty() {
        return matched;
    }
    let mut sums = vec![EdwardsPoint::default(); work.len()];
    BASEPOINT.add_multiples(&mut s, &mut sums);
    let mut start = 0;
    for same_key in work.chunk_by(|a, b| ptr::eq(a.0, b.0)) {
        let span = start..start + same_key.len();
        start = span.end;
        same_key[0].0.add_multiples(&mut h[span.clone()], &mut sums[span]);
    }
    for ((_, index), encoded) in work.iter().zip(EdwardsPoint::compress_batch_alloc(&sums)) {
        matched[*index] = encoded.0 == checks[*index].signature[..32];
    }
    matched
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

    /// Adds to each sum the point times its scalar. It goes row by row, to know early which points it will need.
    fn add_multiples(&self, scalars: &mut [Digits], sums: &mut [EdwardsPoint]) {
        let mut digits = Vec::with_capacity(sums.len());
        for (window, row) in self.points.chunks(1 << (self.width - 1)).enumerate() {
            digits.clear();
            digits.extend(scalars.iter_mut().map(|scalar| scalar.next(window * self.width, self.width)));
            for (at, (digit, sum)) in digits.iter().zip(&mut *sums).enumerate() {
                if let Some(later) = digits.get(at + 2) {
                    prefetch(&row[(later.unsigned_abs() as usize).saturating_sub(1)]);
                }
                match digit {
                    0 => {}
                    1.. => *sum += &row[*digit as usize - 1],
                    _ => *sum -= &row[digit.unsigned_abs() as usize - 1],
                }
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
        unsafe { _mm_prefetch::<_MM_HINT_T0>(ptr::from_ref(point).cast::<i8>().wrapping_add(offset)) };
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = point;
}

/// A scalar that is read from its low end as signed digits.
struct Digits {
    /// Padded, so that four bytes can be read from any of its own.
    bytes: [u8; 36],
    carry: i32,
}

impl Digits {
    fn new(scalar: &Scalar) -> Self {
        let mut bytes = [0; 36];
        bytes[..32].copy_from_slice(scalar.as_bytes());
        Self { bytes, carry: 0 }
    }

    /// The digit at `bit`, above -2^(width-1) and at most 2^(width-1).
    #[inline]
    fn next(&mut self, bit: usize, width: usize) -> i32 {
        let word = u32::from_le_bytes(std::array::from_fn(|byte| self.bytes[bit / 8 + byte]));
        let digit = (word >> (bit % 8) & ((1 << width) - 1)) as i32 + self.carry;
        self.carry = i32::from(digit > 1 << (width - 1));
        digit - (self.carry << width)
    }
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
            let mut sums = vec![EdwardsPoint::default(); scalars.len()];
            Table::new(point, width).add_multiples(&mut scalars.iter().map(Digits::new).collect::<Vec<_>>(), &mut sums);
            assert!(scalars.iter().zip(sums).all(|(scalar, sum)| point * scalar == sum), "width {width}");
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
