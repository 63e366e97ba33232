//! The instructions that only compute.
//!
//! A register is 64 bits whatever its declaration. Each instruction reads just its type's width.

use super::Function;

trait Value: Copy {
    fn read(register: u64) -> Self;
    fn write(self) -> u64;
}

macro_rules! integer_values {
    ($($type:ty)*) => {$(impl Value for $type {
        fn read(register: u64) -> Self {
            register as Self
        }
        fn write(self) -> u64 {
            self as u64
        }
    })*};
}
integer_values!(u8 i8 u16 i16 u32 i32 u64 i64 u128 i128);

impl Value for bool {
    fn read(register: u64) -> bool {
        register & 1 != 0
    }
    fn write(self) -> u64 {
        self.into()
    }
}

impl Value for f32 {
    fn read(register: u64) -> f32 {
        f32::from_bits(register as u32)
    }
    /// A card gives one NaN for every single-precision operation.
    fn write(self) -> u64 {
        if self.is_nan() {
            0x7fff_ffff
        } else {
            self.to_bits().into()
        }
    }
}

impl Value for f64 {
    fn read(register: u64) -> f64 {
        f64::from_bits(register)
    }
    fn write(self) -> u64 {
        self.to_bits()
    }
}

/// A `Function` from an expression over typed operands, paired with their number.
macro_rules! typed {
    (|$a:ident: $A:ty| $body:expr) => { typed!(1, $a: $A, _b: u64, _c: u64, $body) };
    (|$a:ident: $A:ty, $b:ident: $B:ty| $body:expr) => { typed!(2, $a: $A, $b: $B, _c: u64, $body) };
    (|$a:ident: $A:ty, $b:ident: $B:ty, $c:ident: $C:ty| $body:expr) => {
        typed!(3, $a: $A, $b: $B, $c: $C, $body)
    };
    ($count:literal, $a:ident: $A:ty, $b:ident: $B:ty, $c:ident: $C:ty, $body:expr) => {
        ($count, (|a, b, c| {
            let ($a, $b, $c) = (<$A>::read(a), <$B>::read(b), <$C>::read(c));
            Value::write($body)
        }) as Function)
    };
}

macro_rules! integer {
    ($name:expr, $T:ty, $Wide:ty) => {
        match $name {
            ["add"] => typed!(|a: $T, b: $T| a.wrapping_add(b)),
            ["sub"] => typed!(|a: $T, b: $T| a.wrapping_sub(b)),
            ["mul", "lo"] => typed!(|a: $T, b: $T| a.wrapping_mul(b)),
            ["mul", "hi"] => typed!(|a: $T, b: $T| (a as $Wide * b as $Wide) >> <$T>::BITS),
            ["mul", "wide"] => typed!(|a: $T, b: $T| a as $Wide * b as $Wide),
            ["mad", "lo"] => typed!(|a: $T, b: $T, c: $T| a.wrapping_mul(b).wrapping_add(c)),
            ["mad", "hi"] => typed!(|a: $T, b: $T, c: $T| {
                c.wrapping_add(((a as $Wide * b as $Wide) >> <$T>::BITS) as $T)
            }),
            ["mad", "wide"] => {
                typed!(|a: $T, b: $T, c: $Wide| c.wrapping_add(a as $Wide * b as $Wide))
            }
            // Division by zero gives a value that depends on the machine.
            ["div"] => typed!(|a: $T, b: $T| a.checked_div(b).unwrap_or(!0)),
            ["rem"] => typed!(|a: $T, b: $T| a.checked_rem(b).unwrap_or(!0)),
            ["neg"] => typed!(|a: $T| a.wrapping_neg()),
            ["abs"] => typed!(|a: $T| a.abs_diff(0)),
            ["min"] => typed!(|a: $T, b: $T| a.min(b)),
            ["max"] => typed!(|a: $T, b: $T| a.max(b)),
            ["and"] => typed!(|a: $T, b: $T| a & b),
            ["or"] => typed!(|a: $T, b: $T| a | b),
            ["xor"] => typed!(|a: $T, b: $T| a ^ b),
            ["not"] => typed!(|a: $T| !a),
            ["popc"] => typed!(|a: $T| a.count_ones()),
            ["clz"] => typed!(|a: $T| a.leading_zeros()),
            ["brev"] => typed!(|a: $T| a.reverse_bits()),
            ["shl"] => typed!(|a: $T, b: u32| a.unbounded_shl(b)),
            ["shr"] => typed!(|a: $T, b: u32| a.unbounded_shr(b)),
            ["setp", "eq"] => typed!(|a: $T, b: $T| a == b),
            ["setp", "ne"] => typed!(|a: $T, b: $T| a != b),
            ["setp", "lt" | "lo"] => typed!(|a: $T, b: $T| a < b),
            ["setp", "le" | "ls"] => typed!(|a: $T, b: $T| a <= b),
            ["setp", "gt" | "hi"] => typed!(|a: $T, b: $T| a > b),
            ["setp", "ge" | "hs"] => typed!(|a: $T, b: $T| a >= b),
            _ => return None,
        }
    };
}

macro_rules! float {
    ($name:expr, $T:ty) => {
        match $name {
            ["add"] | ["add", "rn"] => typed!(|a: $T, b: $T| a + b),
            ["sub"] | ["sub", "rn"] => typed!(|a: $T, b: $T| a - b),
            ["mul"] | ["mul", "rn"] => typed!(|a: $T, b: $T| a * b),
            ["div", "rn"] => typed!(|a: $T, b: $T| a / b),
            ["fma" | "mad", "rn"] => typed!(|a: $T, b: $T, c: $T| a.mul_add(b, c)),
            ["sqrt", "rn"] => typed!(|a: $T| a.sqrt()),
            ["neg"] => typed!(|a: $T| -a),
            ["abs"] => typed!(|a: $T| a.abs()),
            // A NaN loses, and -0 is less than +0.
            ["min"] => typed!(|a: $T, b: $T| if a == b && a.is_sign_negative() {
                a
            } else if a == b {
                b
            } else {
                a.min(b)
            }),
            ["max"] => typed!(|a: $T, b: $T| if a == b && a.is_sign_positive() {
                a
            } else if a == b {
                b
            } else {
                a.max(b)
            }),
            ["setp", "eq"] => typed!(|a: $T, b: $T| a == b),
            ["setp", "ne"] => {
                typed!(|a: $T, b: $T| a.partial_cmp(&b).is_some_and(|order| order.is_ne()))
            }
            ["setp", "neu"] => typed!(|a: $T, b: $T| a != b),
            ["setp", "lt"] => typed!(|a: $T, b: $T| a < b),
            ["setp", "le"] => typed!(|a: $T, b: $T| a <= b),
            ["setp", "gt"] => typed!(|a: $T, b: $T| a > b),
            ["setp", "ge"] => typed!(|a: $T, b: $T| a >= b),
            ["setp", "nan"] => typed!(|a: $T, b: $T| a.is_nan() || b.is_nan()),
            ["setp", "num"] => typed!(|a: $T, b: $T| !a.is_nan() && !b.is_nan()),
            _ => return None,
        }
    };
}

/// Evaluates `$then` with `$T` as the number type that PTX calls `$name`.
macro_rules! with_type {
    ($name:expr, $T:ident, $then:expr) => {
        with_type!($name, $T, $then, "u8" u8, "s8" i8, "u16" u16, "s16" i16, "u32" u32, "s32" i32,
            "u64" u64, "s64" i64, "f32" f32, "f64" f64)
    };
    ($name:expr, $T:ident, $then:expr, $($text:literal $type:ty),*) => {
        match $name {
            $($text => {
                type $T = $type;
                $then
            })*
            _ => return None,
        }
    };
}

pub fn function(opcode: &[&str], operands: usize) -> Option<Function> {
    let (count, function) = match opcode {
        ["mov", _] | ["cvta", "to", "global", "u64"] | ["cvta", "global", "u64"] => {
            typed!(|a: u64| a)
        }
        ["selp", _] => typed!(|a: u64, b: u64, first: bool| if first { a } else { b }),
        ["cvt", rounding @ .., to, from] => {
            // Rust's casts round to the nearest float, and saturate towards zero to an integer.
            match (rounding, to.starts_with('f'), from.starts_with('f')) {
                ([], false, false) | ([] | ["rn"], true, _) | (["rzi"], false, true) => {}
                _ => return None,
            }
            with_type!(*to, To, with_type!(*from, From, typed!(|a: From| a as To)))
        }
        ["and", "pred"] => typed!(|a: bool, b: bool| a & b),
        ["or", "pred"] => typed!(|a: bool, b: bool| a | b),
        ["xor", "pred"] => typed!(|a: bool, b: bool| a ^ b),
        ["not", "pred"] => typed!(|a: bool| !a),
        ["shf", "l", "wrap", "b32"] => {
            typed!(|a: u32, b: u32, by: u32| join(a, b) << (by % 32) >> 32)
        }
        ["shf", "r", "wrap", "b32"] => typed!(|a: u32, b: u32, by: u32| join(a, b) >> (by % 32)),
        ["shf", "l", "clamp", "b32"] => {
            typed!(|a: u32, b: u32, by: u32| join(a, b) << by.min(32) >> 32)
        }
        ["shf", "r", "clamp", "b32"] => typed!(|a: u32, b: u32, by: u32| join(a, b) >> by.min(32)),
        [name @ .., "u16" | "b16"] => integer!(name, u16, u32),
        [name @ .., "u32" | "b32"] => integer!(name, u32, u64),
        [name @ .., "u64" | "b64"] => integer!(name, u64, u128),
        [name @ .., "s16"] => integer!(name, i16, i32),
        [name @ .., "s32"] => integer!(name, i32, i64),
        [name @ .., "s64"] => integer!(name, i64, i128),
        [name @ .., "f32"] => float!(name, f32),
        [name @ .., "f64"] => float!(name, f64),
        _ => return None,
    };
    (count == operands).then_some(function)
}

pub fn join(low: u32, high: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

/// The function's first operand is the value in memory.
pub fn atomic(operation: &str, element: &str, operands: usize) -> Option<Function> {
    let (count, function) = match (operation, element) {
        ("exch", _) => typed!(|_old: u64, new: u64| new),
        ("cas", "b32") => {
            typed!(|old: u32, seen: u32, new: u32| if old == seen { new } else { old })
        }
        ("cas", "b64") => {
            typed!(|old: u64, seen: u64, new: u64| if old == seen { new } else { old })
        }
        ("inc", "u32") => typed!(|old: u32, top: u32| if old >= top { 0 } else { old + 1 }),
        ("dec", "u32") => typed!(|old: u32, top: u32| old.wrapping_sub(1).min(top)),
        ("add" | "min" | "max" | "and" | "or" | "xor", _) => {
            (2, function(&[operation, element], 2)?)
        }
        _ => return None,
    };
    (count == operands + 1).then_some(function)
}
