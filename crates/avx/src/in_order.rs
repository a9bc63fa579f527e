//! Multiply-adds that the compiler leaves where they are.

/// Writes `add_product` and `add_products` as assembly that is not declared pure, so that they and the loads between
/// them stay in the order written. A tile takes every register, and any other order spills.
macro_rules! in_order {
    ($features:literal, $register:ident, $floats:ty, $integers:ty) => {
        #[inline]
        #[target_feature(enable = $features)]
        fn add_product(mut sum: $floats, a: $floats, b: $floats) -> $floats {
            // SAFETY: this only computes in registers.
            unsafe {
                std::arch::asm!(
                    "vfmadd231ps {}, {}, {}",
                    inout($register) sum,
                    in($register) a,
                    in($register) b,
                    options(nostack, preserves_flags),
                );
            }
            sum
        }

        $crate::in_order::integers_in_order!(add_products, "vpmaddwd", "vpaddd", $features, $register, $integers);
    };
}
pub(crate) use in_order;

/// Writes one such function of two instructions.
macro_rules! integers_in_order {
    ($name:ident, $multiply:literal, $add:literal, $features:literal, $register:ident, $integers:ty) => {
        #[inline]
        #[target_feature(enable = $features)]
        fn $name(mut sum: $integers, a: $integers, b: $integers) -> $integers {
            // With `_` for an operand, LLVM may choose no vector register at all.
            let _products: $integers;
            // SAFETY: this only computes in registers.
            unsafe {
                std::arch::asm!(
                    concat!($multiply, " {products}, {a}, {b}"),
                    concat!($add, " {sum}, {sum}, {products}"),
                    sum = inout($register) sum,
                    a = in($register) a,
                    b = in($register) b,
                    products = out($register) _products,
                    options(nostack, preserves_flags),
                );
            }
            sum
        }
    };
}
pub(crate) use integers_in_order;
