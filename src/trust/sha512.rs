//! SHA-512 of many messages, four at a time where the processor has AVX2.

use sha2::{Digest, Sha512};

/// A message, in the parts that Ed25519 hashes.
pub(super) type Parts<'a> = [&'a [u8]; 3];

/// Each message's digest.
pub(super) fn digests(messages: &[Parts]) -> Vec<[u8; 64]> {
    let mut digests = Vec::with_capacity(messages.len());
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        let mut room = Default::default();
        // SAFETY: the processor has AVX2.
        digests.extend(messages.as_chunks().0.iter().flat_map(|four| unsafe { avx2::digests(four, &mut room) }));
    }
    let rest = &messages[digests.len()..];
    digests.extend(rest.iter().map(one));
    digests
}

fn one(parts: &Parts) -> [u8; 64] {
    parts.iter().fold(Sha512::new(), Sha512::chain_update).finalize().into()
}

/// FIPS 180-4, with one message in each lane.
#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::{
        __m256i, _mm256_add_epi64 as add, _mm256_and_si256 as and, _mm256_set1_epi64x as splat, _mm256_setr_epi64x,
        _mm256_slli_epi64 as left, _mm256_srli_epi64 as right, _mm256_xor_si256 as xor,
    };
    use std::array::from_fn;

    use super::Parts;

    const BLOCK: usize = 128;

    #[rustfmt::skip]
    const START: [u64; 8] = [
        0x6a09e667f3bcc908, 0xbb67ae8584caa73b, 0x3c6ef372fe94f82b, 0xa54ff53a5f1d36f1, 0x510e527fade682d1,
        0x9b05688c2b3e6c1f, 0x1f83d9abfb41bd6b, 0x5be0cd19137e2179,
    ];

    #[rustfmt::skip]
    const ROUND: [u64; 80] = [
        0x428a2f98d728ae22, 0x7137449123ef65cd, 0xb5c0fbcfec4d3b2f, 0xe9b5dba58189dbbc, 0x3956c25bf348b538,
        0x59f111f1b605d019, 0x923f82a4af194f9b, 0xab1c5ed5da6d8118, 0xd807aa98a3030242, 0x12835b0145706fbe,
        0x243185be4ee4b28c, 0x550c7dc3d5ffb4e2, 0x72be5d74f27b896f, 0x80deb1fe3b1696b1, 0x9bdc06a725c71235,
        0xc19bf174cf692694, 0xe49b69c19ef14ad2, 0xefbe4786384f25e3, 0x0fc19dc68b8cd5b5, 0x240ca1cc77ac9c65,
        0x2de92c6f592b0275, 0x4a7484aa6ea6e483, 0x5cb0a9dcbd41fbd4, 0x76f988da831153b5, 0x983e5152ee66dfab,
        0xa831c66d2db43210, 0xb00327c898fb213f, 0xbf597fc7beef0ee4, 0xc6e00bf33da88fc2, 0xd5a79147930aa725,
        0x06ca6351e003826f, 0x142929670a0e6e70, 0x27b70a8546d22ffc, 0x2e1b21385c26c926, 0x4d2c6dfc5ac42aed,
        0x53380d139d95b3df, 0x650a73548baf63de, 0x766a0abb3c77b2a8, 0x81c2c92e47edaee6, 0x92722c851482353b,
        0xa2bfe8a14cf10364, 0xa81a664bbc423001, 0xc24b8b70d0f89791, 0xc76c51a30654be30, 0xd192e819d6ef5218,
        0xd69906245565a910, 0xf40e35855771202a, 0x106aa07032bbd1b8, 0x19a4c116b8d2d0c8, 0x1e376c085141ab53,
        0x2748774cdf8eeb99, 0x34b0bcb5e19b48a8, 0x391c0cb3c5c95a63, 0x4ed8aa4ae3418acb, 0x5b9cca4f7763e373,
        0x682e6ff3d6b2b8a3, 0x748f82ee5defb2fc, 0x78a5636f43172f60, 0x84c87814a1f0ab72, 0x8cc702081a6439ec,
        0x90befffa23631e28, 0xa4506cebde82bde9, 0xbef9a3f7b2c67915, 0xc67178f2e372532b, 0xca273eceea26619c,
        0xd186b8c721c0c207, 0xeada7dd6cde0eb1e, 0xf57d4f7fee6ed178, 0x06f067aa72176fba, 0x0a637dc5a2c898a6,
        0x113f9804bef90dae, 0x1b710b35131c471b, 0x28db77f523047d84, 0x32caab7b40c72493, 0x3c9ebe0a15c9bebc,
        0x431d67c49c100d4c, 0x4cc5d4becb3e42b6, 0x597f299cfc657e2a, 0x5fcb6fab3ad6faec, 0x6c44198c4a475817,
    ];

    /// `padded` is room to work in.
    #[target_feature(enable = "avx2")]
    pub(super) fn digests(messages: &[Parts; 4], padded: &mut [Vec<u8>; 4]) -> [[u8; 64]; 4] {
        for (parts, bytes) in messages.iter().zip(&mut *padded) {
            bytes.clear();
            parts.iter().for_each(|part| bytes.extend_from_slice(part));
            let bits = bytes.len() as u128 * 8;
            bytes.push(0x80);
            bytes.resize((bytes.len() + 16).next_multiple_of(BLOCK) - 16, 0);
            bytes.extend_from_slice(&bits.to_be_bytes());
        }
        let blocks = padded.each_ref().map(|bytes| bytes.as_chunks::<BLOCK>().0);
        let (mut state, mut digests) = (START.map(|word| splat(word as i64)), [[0; 64]; 4]);
        for index in 0..blocks.iter().map(|blocks| blocks.len()).max().unwrap_or(0) {
            // A lane whose message has ended goes on with zeros, and nobody looks at it again.
            compress(&mut state, blocks.map(|blocks| blocks.get(index).unwrap_or(&[0; BLOCK])));
            // SAFETY: both types are 256 bytes of plain integers.
            let words = unsafe { std::mem::transmute::<[__m256i; 8], [[u64; 4]; 8]>(state) };
            for lane in (0..4).filter(|lane| blocks[*lane].len() == index + 1) {
                let bytes: [[u8; 8]; 8] = from_fn(|word| words[word][lane].to_be_bytes());
                digests[lane].copy_from_slice(bytes.as_flattened());
            }
        }
        digests
    }

    /// The XOR of a word's rotations to the right.
    macro_rules! rotations {
        ($word:expr, $by:literal) => {
            xor(right::<$by>($word), left::<{ 64 - $by }>($word))
        };
        ($word:expr, $by:literal $($more:literal)+) => {
            xor(rotations!($word, $by), rotations!($word, $($more)+))
        };
    }

    #[target_feature(enable = "avx2")]
    fn compress(state: &mut [__m256i; 8], blocks: [&[u8; BLOCK]; 4]) {
        let mut schedule = [splat(0); 80];
        for (t, slot) in schedule[..16].iter_mut().enumerate() {
            let word = |lane: usize| i64::from_be_bytes(blocks[lane].as_chunks().0[t]);
            *slot = _mm256_setr_epi64x(word(0), word(1), word(2), word(3));
        }
        let [mut a, mut b, mut c, mut d, mut e, mut f, mut g, mut h] = *state;
        for t in 0..80 {
            if t < 64 {
                let (early, late) = (schedule[t + 1], schedule[t + 14]);
                let early = xor(rotations!(early, 1 8), right::<7>(early));
                let late = xor(rotations!(late, 19 61), right::<6>(late));
                schedule[t + 16] = add(add(schedule[t], early), add(schedule[t + 9], late));
            }
            let choice = xor(g, and(e, xor(f, g)));
            let majority = xor(b, and(xor(a, b), xor(b, c)));
            let first = add(add(add(h, add(splat(ROUND[t] as i64), schedule[t])), choice), rotations!(e, 14 18 41));
            let second = add(majority, rotations!(a, 28 34 39));
            (h, g, f, e, d, c, b, a) = (g, f, e, add(d, first), c, b, a, add(first, second));
        }
        for (word, more) in state.iter_mut().zip([a, b, c, d, e, f, g, h]) {
            *word = add(*word, more);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digests_are_those_of_sha2_at_every_length_and_beside_any_other() {
        let mut rng = fastrand::Rng::with_seed(1);
        let bytes: Vec<u8> = std::iter::repeat_with(|| rng.u8(..)).take(1_000).collect();
        let mut messages: Vec<Parts> =
            (0..703).map(|len| [&bytes[900..900 + len % 3], &[][..], &bytes[..len - len % 3]]).collect();
        for _ in 0..2 {
            assert_eq!(digests(&messages), messages.iter().map(one).collect::<Vec<_>>());
            rng.shuffle(&mut messages);
        }
    }
}
