//! The predefined reductions, as the GPU and the CPU both compute them.
//!
//! Integers wrap. A minimum or maximum keeps the earlier operand unless the later one compares as
//! smaller or larger. A sum or product that is NaN has every bit but the sign set, since processors
//! differ in the NaN that they produce.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Sum,
    Prod,
    Min,
    Max,
    Land,
    Lor,
    Lxor,
    Band,
    Bor,
    Bxor,
}

impl Op {
    pub const ALL: [Op; 10] = [
        Op::Sum,
        Op::Prod,
        Op::Min,
        Op::Max,
        Op::Land,
        Op::Lor,
        Op::Lxor,
        Op::Band,
        Op::Bor,
        Op::Bxor,
    ];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F32,
    F64,
}

impl Element {
    pub const ALL: [Element; 10] = {
        use Element::*;
        [I8, I16, I32, I64, U8, U16, U32, U64, F32, F64]
    };

    pub fn bytes(self) -> usize {
        match self {
            Element::I8 | Element::U8 => 1,
            Element::I16 | Element::U16 => 2,
            Element::I32 | Element::U32 | Element::F32 => 4,
            Element::I64 | Element::U64 | Element::F64 => 8,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Element::F32 | Element::F64)
    }

    pub(super) fn is_signed_integer(self) -> bool {
        matches!(
            self,
            Element::I8 | Element::I16 | Element::I32 | Element::I64
        )
    }
}

/// A sum of complex numbers is the sum of twice as many of their parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reduction {
    pub op: Op,
    pub element: Element,
}

impl Reduction {
    /// `None` for the logical and bitwise operations on floating-point numbers.
    pub fn new(op: Op, element: Element) -> Option<Reduction> {
        let arithmetic = matches!(op, Op::Sum | Op::Prod | Op::Min | Op::Max);
        (arithmetic || !element.is_float()).then_some(Reduction { op, element })
    }

    /// `total = total op operand`, element by element, on the CPU.
    pub fn fold(self, total: &mut [u8], operand: &[u8]) {
        macro_rules! each {
            ($type:ty, |$a:ident, $b:ident| $result:expr) => {
                for (total, operand) in total
                    .as_chunks_mut()
                    .0
                    .iter_mut()
                    .zip(operand.as_chunks().0)
                {
                    let ($a, $b) = (
                        <$type>::from_ne_bytes(*total),
                        <$type>::from_ne_bytes(*operand),
                    );
                    *total = <$type>::to_ne_bytes($result);
                }
            };
        }
        macro_rules! integers {
            ($type:ty) => {
                match self.op {
                    Op::Sum => each!($type, |a, b| a.wrapping_add(b)),
                    Op::Prod => each!($type, |a, b| a.wrapping_mul(b)),
                    Op::Min => each!($type, |a, b| a.min(b)),
                    Op::Max => each!($type, |a, b| a.max(b)),
                    Op::Land => each!($type, |a, b| (a != 0 && b != 0).into()),
                    Op::Lor => each!($type, |a, b| (a != 0 || b != 0).into()),
                    Op::Lxor => each!($type, |a, b| ((a != 0) != (b != 0)).into()),
                    Op::Band => each!($type, |a, b| a & b),
                    Op::Bor => each!($type, |a, b| a | b),
                    Op::Bxor => each!($type, |a, b| a ^ b),
                }
            };
        }
        macro_rules! floats {
            ($type:ty) => {{
                let settle = |x: $type| {
                    if x.is_nan() {
                        <$type>::from_bits(!0 >> 1)
                    } else {
                        x
                    }
                };
                match self.op {
                    Op::Sum => each!($type, |a, b| settle(a + b)),
                    Op::Prod => each!($type, |a, b| settle(a * b)),
                    Op::Min => each!($type, |a, b| if b < a { b } else { a }),
                    Op::Max => each!($type, |a, b| if b > a { b } else { a }),
                    _ => unreachable!("`new` refuses it"),
                }
            }};
        }
        match self.element {
            Element::I8 => integers!(i8),
            Element::I16 => integers!(i16),
            Element::I32 => integers!(i32),
            Element::I64 => integers!(i64),
            Element::U8 => integers!(u8),
            Element::U16 => integers!(u16),
            Element::U32 => integers!(u32),
            Element::U64 => integers!(u64),
            Element::F32 => floats!(f32),
            Element::F64 => floats!(f64),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folded<const N: usize>(op: Op, element: Element, mut a: [u8; N], b: [u8; N]) -> [u8; N] {
        Reduction { op, element }.fold(&mut a, &b);
        a
    }

    #[test]
    fn integers_wrap_and_compare_by_their_sign() {
        let (a, b) = ([200, 0, 6], [100, 7, 3]);
        let expected = [
            [44, 7, 9],
            [32, 0, 18],
            [100, 0, 3],
            [200, 7, 6],
            [1, 0, 1],
            [1, 1, 1],
            [0, 1, 0],
            [64, 0, 2],
            [236, 7, 7],
            [172, 7, 5],
        ];
        assert_eq!(Op::ALL.map(|op| folded(op, Element::U8, a, b)), expected);
        assert_eq!(folded(Op::Min, Element::I8, a, b), [200, 0, 3]);
    }

    #[test]
    fn floats_have_one_nan_and_keep_the_earlier_of_equals() {
        let bits = |op, a: f32, b: f32| {
            u32::from_ne_bytes(folded(op, Element::F32, a.to_ne_bytes(), b.to_ne_bytes()))
        };
        assert_eq!(bits(Op::Prod, 1.5, -2.0), (-3f32).to_bits());
        assert_eq!(bits(Op::Sum, f32::INFINITY, f32::NEG_INFINITY), 0x7fff_ffff);
        assert_eq!(bits(Op::Max, -0.0, 0.0), (-0f32).to_bits());
        assert_eq!(bits(Op::Min, 1.0, f32::NAN), 1f32.to_bits());
        assert_eq!(Reduction::new(Op::Band, Element::F32), None);
    }
}
