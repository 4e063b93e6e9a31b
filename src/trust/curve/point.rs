//! Points on the curve -x² + y² = 1 + d x² y², four side by side.

use std::array::from_fn;
use std::sync::LazyLock;

use super::LANES;
use super::field::{Packed, Tight};

static D: LazyLock<Tight> =
    LazyLock::new(|| &Tight::small(121_665).negated_in([true; LANES]) * &Tight::small(121_666).inverse());

static HALF: LazyLock<Tight> = LazyLock::new(|| Tight::small(2).inverse());

/// One point, ready to be added: (y + x) / 2, (y - x) / 2 and d x y. It fills two cache lines.
#[derive(Clone, Copy, Default)]
#[repr(align(128))]
pub(super) struct Addend([Packed; 3]);

/// Points in extended coordinates: x = X / Z, y = Y / Z, and x y = T / Z.
#[derive(Clone, Copy)]
pub(super) struct Points {
    x: Tight,
    y: Tight,
    z: Tight,
    t: Tight,
}

pub(super) struct Affine {
    x: Tight,
    y: Tight,
}

impl Points {
    pub fn identity() -> Self {
        Self { x: Tight::small(0), y: Tight::small(1), z: Tight::small(1), t: Tight::small(0) }
    }

    /// Adds a point to each lane, or subtracts it if told so.
    ///
    /// The formula (Hisil, Wong, Carter and Dawson, 2008) has no exceptions on this curve.
    #[inline(always)]
    pub fn add(&mut self, terms: [(&Addend, bool); LANES]) {
        let (addends, subtract) = (terms.map(|term| term.0), terms.map(|term| term.1));
        // The negative of (x, y) is (-x, y), whose first two parts change places.
        let plus = Tight::unpack(from_fn(|lane| &addends[lane].0[usize::from(subtract[lane])]));
        let minus = Tight::unpack(from_fn(|lane| &addends[lane].0[usize::from(!subtract[lane])]));
        let dxy = Tight::unpack(from_fn(|lane| &addends[lane].0[2])).negated_in(subtract);
        let (a, b, c) = (&(&self.y - &self.x) * &minus, &(&self.y + &self.x) * &plus, &dxy * &self.t);
        let (e, f, g, h) = (&b - &a, &self.z - &c, &self.z + &c, &b + &a);
        self.x.set_product(&e, &f);
        self.y.set_product(&g, &h);
        self.z.set_product(&f, &g);
        self.t.set_product(&e, &h);
    }

    /// Divides by Z, with one inversion for all. It gives the last points first.
    pub fn affine(all: &[Self]) -> impl Iterator<Item = (usize, Affine)> {
        let mut product = Tight::small(1);
        let mut before = Vec::with_capacity(all.len());
        for points in all {
            before.push(product);
            product = &product * &points.z;
        }
        let mut inverse = product.inverse();
        all.iter().enumerate().rev().map(move |(index, points)| {
            let own = &inverse * &before[index];
            inverse = &inverse * &points.z;
            (index, Affine { x: &points.x * &own, y: &points.y * &own })
        })
    }
}

impl Affine {
    /// Reads encodings as RFC 8032 does. Each must be that of a point.
    pub fn decode(encodings: [[u8; 32]; LANES]) -> Self {
        let (one, two, y) = (Tight::small(1), Tight::small(2), Tight::from_bytes(encodings));
        let square = &(&y.squared(1) - &one) * &(&(&*D * &y.squared(1)) + &one).tight().inverse();
        // This is a root of the square or of its negative.
        let x = &square.power_p58() * &square;
        let root_of_minus_one = &two.power_p58().squared(1) * &two;
        let x = x.or(&(&x * &root_of_minus_one), from_fn(|lane| x.squared(1).bytes(lane) != square.bytes(lane)));
        assert!((0..LANES).all(|lane| x.squared(1).bytes(lane) == square.bytes(lane)), "only points are decoded");
        Self { x: x.negated_in(from_fn(|lane| x.bytes(lane)[0] & 1 != encodings[lane][31] >> 7)).tight(), y }
    }

    pub fn encode(&self, lane: usize) -> [u8; 32] {
        let mut bytes = self.y.bytes(lane);
        bytes[31] |= self.x.bytes(lane)[0] << 7;
        bytes
    }

    pub fn addends(&self) -> [Addend; LANES] {
        let Self { x, y } = self;
        let parts = [&(y + x) * &*HALF, &(y - x) * &*HALF, &(x * y) * &*D];
        from_fn(|lane| Addend(parts.each_ref().map(|part| part.pack(lane))))
    }
}
