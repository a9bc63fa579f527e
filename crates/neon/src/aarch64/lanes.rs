//! The loop that all lane-wise GEMMs share: a vector of each row's values, lane by lane, times vectors of columns.
//!
//! The arithmetic is assembly that is not declared pure, so that it and the loads between stay in the order written.
//! A tile takes every register, and a core that issues in order runs no better than that order is.

/// Runs the body for as long as `$count` more values of each row are left, with those values loaded. After a loop that
/// takes twice as many, `once` says that there is at most one round.
macro_rules! for_k {
    (once $($rest:tt)*) => { for_k!(@ if $($rest)*) };
    (@ $repeat:tt $values:ident = $load:expr, $count:literal of $rows:ident from $done:ident to $k:ident => $body:block) => {
        let size = size_of_val(&*$rows[0]);
        $repeat $done < $k / $count * $count * size {
            let mut $values = [$load($rows[0].byte_add($done)); ROWS];
            for row in 1..ROWS {
                $values[row] = $load($rows[row].byte_add($done));
            }
            $done = ulna_cpu_engine::opaque($done + $count * size);
            $body
        }
    };
    ($($rest:tt)*) => { for_k!(@ while $($rest)*) };
}
pub(super) use for_k;

/// For each lane, each of `$groups` groups of columns and each row, calls `$add::<lane>(accumulators, group, columns, values)`.
///
/// `$load(index)` gives stored columns, and `$prepare` makes them ready to multiply. Out of order, they are loaded two
/// at a time, which takes one instruction. In order, each is loaded while the one before is at work.
macro_rules! for_lanes {
    (
        [$($lane:literal)*], $groups:expr, $in_order:expr,
        $load:expr, $prepare:expr, $add:ident, $acc:ident, $values:ident
    ) => {
        let count = [$($lane),*].len() * $groups;
        let mut columns = [$prepare($load(0)); 2];
        $(ulna_cpu_engine::unrolled!(group < $groups => {
            let index = $lane * $groups + group;
            let (current, other) = (index % 2, 1 - index % 2);
            if !$in_order && current == 0 && index > 0 {
                columns[0] = $prepare($load(index));
            }
            let next = (index + 1 < count && ($in_order || current == 0)).then(#[inline(always)] || $load(index + 1));
            for row in 0..ROWS / 2 {
                $add::<$lane>(&mut $acc[row], group, columns[current], $values[row]);
            }
            if let Some(next) = next {
                columns[other] = $prepare(next);
            }
            for row in ROWS / 2..ROWS {
                $add::<$lane>(&mut $acc[row], group, columns[current], $values[row]);
            }
        });)*
    };
}
pub(super) use for_lanes;
