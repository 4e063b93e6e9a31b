//! The two operations on field elements that the compiler cannot vectorise well by itself.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::LANES;
use super::field::{Limbs, Packed};

/// The product of two loose elements. Limbs 1 and 5 of it may pass 2^25, by less than 2^17.
///
/// A limb is below 3.02 × 2^26, so 19 times one fits in 32 bits, and a column's sum is below 2^63.
#[target_feature(enable = "avx2")]
pub(super) fn multiply(product: &mut Limbs, a: &Limbs, b: &Limbs) {
    // SAFETY: both types are 320 bytes of plain integers, aligned to 32.
    let (a, b) = unsafe { (transmute::<&Limbs, &[__m256i; 10]>(a), transmute::<&Limbs, &[__m256i; 10]>(b)) };
    // What wraps around past limb 9 comes back times 19.
    let mut wrapped = [_mm256_setzero_si256(); 20];
    for i in 0..10 {
        (wrapped[i], wrapped[10 + i]) = (_mm256_mul_epu32(b[i], _mm256_set1_epi64x(19)), b[i]);
    }
    // Left in memory, these are operands. Otherwise the compiler takes them for 64-bit numbers, and spills them anyway.
    let wrapped = std::hint::black_box(&wrapped);

    let mut z = [_mm256_setzero_si256(); 10];
    macro_rules! columns {
        ($($k:literal)*) => {$(
            for i in 0..10 {
                // Odd limbs stand half a bit too high, so the product of two counts twice.
                let factor = if $k % 2 == 0 && i % 2 == 1 { _mm256_add_epi64(a[i], a[i]) } else { a[i] };
                z[$k] = _mm256_add_epi64(z[$k], _mm256_mul_epu32(factor, wrapped[10 + $k - i]));
            }
            // SAFETY: it is empty. It only keeps the compiler from starting every column at once.
            unsafe { std::arch::asm!("/* {0} */", inout(ymm_reg) z[$k], options(nostack, preserves_flags)) };
        )*};
    }
    columns!(0 1 2 3 4 5 6 7 8 9);

    macro_rules! carry {
        ($($k:literal)*) => {$(
            let mut over = _mm256_srli_epi64::<{ 26 - $k % 2 }>(z[$k]);
            z[$k] = _mm256_and_si256(z[$k], _mm256_set1_epi64x((1 << (26 - $k % 2)) - 1));
            if $k == 9 {
                let eighteen = _mm256_add_epi64(_mm256_slli_epi64::<4>(over), _mm256_slli_epi64::<1>(over));
                over = _mm256_add_epi64(over, eighteen);
            }
            z[($k + 1) % 10] = _mm256_add_epi64(z[($k + 1) % 10], over);
        )*};
    }
    carry!(0 4 1 5 2 6 3 7 4 8 9 0);
    // SAFETY: as above.
    *product = unsafe { transmute::<[__m256i; 10], Limbs>(z) };
}

/// Puts four packed elements side by side.
#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn unpack([a, b, c, d]: [&Packed; LANES]) -> Limbs {
    let start = |of: &Packed| _mm256_setr_epi64x(of[0] as i64, of[1] as i64, of[2] as i64, of[3] as i64);
    let even = [_mm256_unpacklo_epi64(start(a), start(b)), _mm256_unpacklo_epi64(start(c), start(d))];
    let odd = [_mm256_unpackhi_epi64(start(a), start(b)), _mm256_unpackhi_epi64(start(c), start(d))];
    let words = [
        _mm256_permute2x128_si256::<0x20>(even[0], even[1]),
        _mm256_permute2x128_si256::<0x20>(odd[0], odd[1]),
        _mm256_permute2x128_si256::<0x31>(even[0], even[1]),
        _mm256_permute2x128_si256::<0x31>(odd[0], odd[1]),
        _mm256_setr_epi64x(a[4] as i64, b[4] as i64, c[4] as i64, d[4] as i64),
    ];
    let mut limbs = [_mm256_setzero_si256(); 10];
    for i in 0..5 {
        limbs[2 * i] = _mm256_and_si256(words[i], _mm256_set1_epi64x(0xffff_ffff));
        limbs[2 * i + 1] = _mm256_srli_epi64::<32>(words[i]);
    }
    // SAFETY: both types are 320 bytes of plain integers.
    unsafe { transmute::<[__m256i; 10], Limbs>(limbs) }
}
