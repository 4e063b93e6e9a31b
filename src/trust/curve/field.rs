//! Numbers modulo 2^255 - 19, four side by side, each in ten limbs of 26 and 25 bits in turn.
//!
//! The types carry the bounds. Only [`Tight`] elements can be added or subtracted, and the [`Loose`] result can only be
//! multiplied. `fiat-crypto`, whose arithmetic is proven, reads and writes bytes, and multiplies where AVX2 is missing.

use std::array::from_fn;
use std::ops::{Add, Mul, Sub};

use fiat_crypto::curve25519_32 as fiat;

use super::LANES;

/// Twice the modulus, which is above any tight element limb by limb.
const TWICE_P: [u64; 10] = {
    let (even, odd) = (2 * ((1 << 26) - 1), 2 * ((1 << 25) - 1));
    [even - 36, odd, even, odd, even, odd, even, odd, even, odd]
};

#[derive(Clone, Copy)]
#[repr(C, align(32))]
pub(super) struct Limbs([[u64; LANES]; 10]);

impl Limbs {
    #[inline(always)]
    fn each(limb: impl Fn(usize, usize) -> u64) -> Self {
        let mut limbs = [[0; LANES]; 10];
        for (i, lanes) in limbs.iter_mut().enumerate() {
            for (lane, slot) in lanes.iter_mut().enumerate() {
                *slot = limb(i, lane);
            }
        }
        Self(limbs)
    }

    fn lane(&self, lane: usize) -> fiat::fiat_25519_loose_field_element {
        fiat::fiat_25519_loose_field_element(from_fn(|i| self.0[i][lane] as u32))
    }

    /// Makes each lane with a function of `fiat-crypto`.
    fn by_lane(make: impl Fn(&mut fiat::fiat_25519_tight_field_element, usize)) -> Self {
        let mut lanes = [fiat::fiat_25519_tight_field_element([0; 10]); LANES];
        lanes.iter_mut().enumerate().for_each(|(lane, out)| make(out, lane));
        Self::each(|i, lane| lanes[lane].0[i].into())
    }

    #[inline(never)]
    fn times_plainly(&self, other: &Self) -> Self {
        Self::by_lane(|out, lane| fiat::fiat_25519_carry_mul(out, &self.lane(lane), &other.lane(lane)))
    }

    #[inline(always)]
    fn set_product(&mut self, a: &Self, b: &Self) {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            // SAFETY: the processor has AVX2.
            return unsafe { super::avx2::multiply(self, a, b) };
        }
        *self = a.times_plainly(b);
    }

    #[inline(always)]
    fn times(&self, other: &Self) -> Tight {
        let mut product = Self([[0; LANES]; 10]);
        product.set_product(self, other);
        Tight(product)
    }
}

/// Each limb is within a hundredth of its width.
#[derive(Clone, Copy)]
pub(super) struct Tight(Limbs);

/// Each limb is within three times that.
#[derive(Clone, Copy)]
pub(super) struct Loose(Limbs);

/// One tight element, two limbs to a word.
pub(super) type Packed = [u64; 5];

impl Tight {
    /// The same number below 2^26 in every lane.
    pub fn small(number: u32) -> Self {
        Self(Limbs::each(|i, _| if i == 0 { number.into() } else { 0 }))
    }

    /// Little-endian numbers, without their top bit.
    pub fn from_bytes(mut bytes: [[u8; 32]; LANES]) -> Self {
        bytes.iter_mut().for_each(|bytes| bytes[31] &= 0x7f);
        Self(Limbs::by_lane(|out, lane| fiat::fiat_25519_from_bytes(out, &bytes[lane])))
    }

    /// A lane's least residue, little-endian.
    pub fn bytes(&self, lane: usize) -> [u8; 32] {
        let (mut carried, mut bytes) = (fiat::fiat_25519_tight_field_element([0; 10]), [0; 32]);
        fiat::fiat_25519_carry(&mut carried, &self.0.lane(lane));
        fiat::fiat_25519_to_bytes(&mut bytes, &carried);
        bytes
    }

    pub fn pack(&self, lane: usize) -> Packed {
        from_fn(|word| self.0.0[2 * word][lane] | self.0.0[2 * word + 1][lane] << 32)
    }

    #[inline(always)]
    pub fn unpack(lanes: [&Packed; LANES]) -> Self {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            // SAFETY: the processor has AVX2.
            return Self(unsafe { super::avx2::unpack(lanes) });
        }
        Self::unpack_plainly(lanes)
    }

    #[inline(never)]
    fn unpack_plainly(lanes: [&Packed; LANES]) -> Self {
        Self(Limbs::each(|i, lane| lanes[lane][i / 2] >> (i % 2 * 32) & 0xffff_ffff))
    }

    /// The lanes of `other` where `which` says so, and its own elsewhere.
    pub fn or(&self, other: &Self, which: [bool; LANES]) -> Self {
        Self(Limbs::each(|i, lane| if which[lane] { other.0.0[i][lane] } else { self.0.0[i][lane] }))
    }

    #[inline(always)]
    pub fn negated_in(&self, which: [bool; LANES]) -> Loose {
        let masks = which.map(|negate| u64::from(negate).wrapping_neg());
        let own = &self.0.0;
        Loose(Limbs::each(|i, lane| (TWICE_P[i] - own[i][lane]) & masks[lane] | own[i][lane] & !masks[lane]))
    }

    /// As `*self = a * b`, without copying the product.
    #[inline(always)]
    pub fn set_product(&mut self, a: &Loose, b: &Loose) {
        self.0.set_product(&a.0, &b.0);
    }

    pub fn inverse(&self) -> Self {
        // p - 2 is 8 (p - 5) / 8 + 3.
        &self.power_p58().squared(3) * &(&self.squared(1) * self)
    }

    /// The power (p - 5) / 8, which is 2^252 - 3.
    pub fn power_p58(&self) -> Self {
        // `ones` is the power 2^count - 1, and `count` takes on the bits of 250 one by one.
        let (mut ones, mut count) = (*self, 1);
        for bit in (0..7).rev() {
            (ones, count) = (&ones.squared(count) * &ones, 2 * count);
            if 250 >> bit & 1 == 1 {
                (ones, count) = (&ones.squared(1) * self, count + 1);
            }
        }
        &ones.squared(2) * self
    }

    pub fn squared(&self, times: usize) -> Self {
        (0..times).fold(*self, |power, _| &power * &power)
    }
}

impl Loose {
    pub fn tight(&self) -> Tight {
        Tight(Limbs::by_lane(|out, lane| fiat::fiat_25519_carry(out, &self.0.lane(lane))))
    }
}

impl Add for &Tight {
    type Output = Loose;

    #[inline(always)]
    fn add(self, other: Self) -> Loose {
        Loose(Limbs::each(|i, lane| self.0.0[i][lane] + other.0.0[i][lane]))
    }
}

impl Sub for &Tight {
    type Output = Loose;

    #[inline(always)]
    fn sub(self, other: Self) -> Loose {
        Loose(Limbs::each(|i, lane| self.0.0[i][lane] + TWICE_P[i] - other.0.0[i][lane]))
    }
}

macro_rules! products {
    ($($left:ident * $right:ident),*) => {$(
        impl Mul<&$right> for &$left {
            type Output = Tight;

            #[inline(always)]
            fn mul(self, other: &$right) -> Tight {
                self.0.times(&other.0)
            }
        }
    )*};
}

products!(Tight * Tight, Loose * Tight, Loose * Loose);

#[cfg(test)]
mod tests {
    use super::*;

    fn width(limb: usize) -> u64 {
        1 << (26 - limb % 2)
    }

    #[test]
    fn products_are_the_proven_ones_and_tight_up_to_the_largest_loose_limbs() {
        let rng = std::cell::RefCell::new(fastrand::Rng::with_seed(1));
        for round in 0..2_000 {
            let limb = |i, _| {
                let (most, mut rng) = (3 * width(i) + width(i) / 100, rng.borrow_mut());
                [most, 0, width(i) - 1, rng.u64(..most)][if round == 0 { 0 } else { rng.usize(..8).min(3) }]
            };
            let (a, b) = (Limbs::each(limb), Limbs::each(limb));
            let (product, proven) = (a.times(&b), Tight(Loose(a).tight().0.times_plainly(&Loose(b).tight().0)));
            for lane in 0..LANES {
                assert_eq!(product.bytes(lane), proven.bytes(lane), "round {round}");
                assert!((0..10).all(|i| product.0.0[i][lane] <= width(i) + width(i) / 100), "round {round}");
            }
        }
    }

    #[test]
    fn packing_and_either_unpacking_change_nothing() {
        let mut rng = fastrand::Rng::with_seed(3);
        let element = Tight::from_bytes(from_fn(|_| from_fn(|_| rng.u8(..))));
        let packed = from_fn(|lane| element.pack(lane));
        for unpacked in [Tight::unpack(packed.each_ref()), Tight::unpack_plainly(packed.each_ref())] {
            assert_eq!(unpacked.0.0, element.0.0);
        }
    }

    #[test]
    fn an_element_times_its_inverse_is_one() {
        let mut rng = fastrand::Rng::with_seed(2);
        let element = Tight::from_bytes(from_fn(|_| from_fn(|_| rng.u8(..))));
        let product = &element * &element.inverse();
        assert!((0..LANES).all(|lane| product.bytes(lane) == Tight::small(1).bytes(lane)));
    }
}
