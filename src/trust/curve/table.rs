//! Tables of a point's multiples, with which multiplying takes one addition for each digit and no doubling.

use std::array::from_fn;

use curve25519_dalek::{EdwardsPoint, Scalar};

use super::LANES;
use super::point::{Addend, Affine, Points};

/// A scalar is below 2^253, and barely above 2^252.
const SCALAR_BITS: usize = 253;

/// For each digit of `width` bits, the multiples of a point by 0 to 2^(width-1) at that digit's weight.
pub(in crate::trust) struct Table {
    width: usize,
    rows: usize,
    addends: Vec<Addend>,
    /// Half the radix in each digit but the top one. Adding it to a scalar gives signed digits with no carries.
    bias: [u64; 4],
}

/// A table's point times a scalar.
#[derive(Clone, Copy)]
pub(in crate::trust) struct Multiple<'t> {
    table: &'t Table,
    /// The scalar plus the table's bias, and padding.
    biased: [u8; 40],
}

impl Table {
    pub fn new(point: EdwardsPoint, width: usize) -> Self {
        let (rows, columns) = (SCALAR_BITS.div_ceil(width), (1 << (width - 1)) + 1);
        let mut addends = vec![Addend::default(); rows * columns];
        let mut weight = point;
        for some_rows in addends.chunks_mut(LANES * columns) {
            let weights = Affine::decode(from_fn(|_| {
                let encoded = weight.compress().0;
                (0..width).for_each(|_| weight += weight);
                encoded
            }));
            let (weights, mut multiples) = (weights.addends(), vec![Points::identity(); columns]);
            for column in 1..columns {
                multiples[column] = multiples[column - 1];
                multiples[column].add(weights.each_ref().map(|weight| (weight, false)));
            }
            for (column, points) in Points::affine(&multiples) {
                some_rows.chunks_mut(columns).zip(points.addends()).for_each(|(row, addend)| row[column] = addend);
            }
        }
        let mut bias = [0; 4];
        (1..rows).map(|row| row * width - 1).for_each(|bit| bias[bit / 64] |= 1 << (bit % 64));
        Self { width, rows, addends, bias }
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn times(&self, scalar: &Scalar) -> Multiple<'_> {
        let (mut biased, mut sum) = ([0; 40], 0_u128);
        for (word, bytes) in scalar.as_bytes().as_chunks().0.iter().enumerate() {
            sum = (sum >> 64) + u128::from(u64::from_le_bytes(*bytes)) + u128::from(self.bias[word]);
            biased[8 * word..][..8].copy_from_slice(&(sum as u64).to_le_bytes());
        }
        Multiple { table: self, biased }
    }
}

impl<'t> Multiple<'t> {
    /// The point for one digit, and whether to subtract it. Past the top digit, it is the identity.
    #[inline(always)]
    fn term(&self, row: usize) -> (&'t Addend, bool) {
        let Table { width, rows, ref addends, .. } = *self.table;
        if row >= rows {
            return (&addends[0], false);
        }
        let (bit, half) = (row * width, 1_usize << (width - 1));
        let word = self.biased[bit / 8..].first_chunk().map_or(0, |bytes| u32::from_le_bytes(*bytes)) as usize;
        let (digit, bias) = (word >> (bit % 8) & (2 * half - 1), if row + 1 < rows { half } else { 0 });
        (&addends[row * (half + 1) + digit.abs_diff(bias)], digit < bias)
    }
}

/// The encoding of each pair's sum. It is quickest if pairs with tables of one width stand together.
pub(in crate::trust) fn sums(pairs: &[[Multiple; 2]]) -> Vec<[u8; 32]> {
    let mut encodings = vec![[0; 32]; pairs.len()];
    if pairs.is_empty() {
        return encodings;
    }
    let mut sums = vec![Points::identity(); pairs.len().div_ceil(LANES)];
    for side in 0..2 {
        // Spare lanes repeat the last pair.
        let multiples: Vec<[&Multiple; LANES]> =
            pairs.chunks(LANES).map(|some| from_fn(|lane| &some[lane.min(some.len() - 1)][side])).collect();
        add_all(&mut sums, &multiples);
    }
    for (index, points) in Points::affine(&sums) {
        let encodings = encodings[index * LANES..].iter_mut().take(LANES);
        encodings.enumerate().for_each(|(lane, encoding)| *encoding = points.encode(lane));
    }
    encodings
}

fn add_all(sums: &mut [Points], multiples: &[[&Multiple; LANES]]) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn widely(sums: &mut [Points], multiples: &[[&Multiple; LANES]]) {
            add_rows(sums, multiples);
        }
        // SAFETY: the processor has AVX2.
        return unsafe { widely(sums, multiples) };
    }
    add_rows(sums, multiples);
}

/// It goes row by row, so that it stays in a few pages of each table at a time.
#[inline(always)]
fn add_rows(sums: &mut [Points], multiples: &[[&Multiple; LANES]]) {
    let rows = |lanes: &[&Multiple; LANES]| lanes.iter().map(|multiple| multiple.table.rows).max().unwrap_or(0);
    // The tables outgrow the cache, so each addition waits while the points of the next are looked up and loaded.
    let mut waiting = None;
    for row in 0..multiples.iter().map(rows).max().unwrap_or(0) {
        for (index, lanes) in multiples.iter().enumerate().filter(|(_, lanes)| row < rows(lanes)) {
            let terms = [lanes[0].term(row), lanes[1].term(row), lanes[2].term(row), lanes[3].term(row)];
            terms.iter().for_each(|(addend, _)| prefetch(addend));
            if let Some((index, terms)) = waiting.replace((index, terms)) {
                sums[index].add(terms);
            }
        }
    }
    if let Some((index, terms)) = waiting {
        sums[index].add(terms);
    }
}

#[inline(always)]
fn prefetch(addend: &Addend) {
    let start = std::ptr::from_ref(addend).cast::<u8>();
    [start, start.wrapping_add(64)].into_iter().for_each(crate::prefetch::line);
}

#[cfg(test)]
mod tests {
    use curve25519_dalek::constants::EIGHT_TORSION;

    use super::*;

    #[test]
    fn sums_are_those_of_curve25519_dalek() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut random = || Scalar::from_bytes_mod_order_wide(&from_fn(|_| rng.u8(..)));
        let mut scalars = vec![Scalar::ZERO, Scalar::ONE, -Scalar::ONE, Scalar::from(u128::MAX), Scalar::from(1024u32)];
        scalars.extend((0..42).map(|_| random()));
        let points = [0, 1, 4].map(|torsion| EdwardsPoint::mul_base(&random()) + EIGHT_TORSION[torsion]);
        let tables = [Table::new(points[0], 11), Table::new(points[1], 5), Table::new(points[2], 8)];

        // Neighbours have tables of different widths, and the last four are one short.
        let terms = (0..scalars.len()).map(|n| [(n % 3, scalars[n]), (n / 3 % 3, scalars[n * n % scalars.len()])]);
        let pairs: Vec<_> = terms.clone().map(|pair| pair.map(|(point, by)| tables[point].times(&by))).collect();
        let wanted = terms.map(|pair| pair.iter().map(|(point, by)| points[*point] * by).sum::<EdwardsPoint>());
        assert_eq!(sums(&pairs), wanted.map(|sum| sum.compress().0).collect::<Vec<_>>());

        let cancelling = [tables[0].times(&scalars[9]), tables[0].times(&-scalars[9])];
        assert_eq!(sums(&[cancelling]), [EdwardsPoint::default().compress().0]);
    }
}
