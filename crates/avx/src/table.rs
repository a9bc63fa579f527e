//! Looks bytes up in a table of 256, which four registers of AVX-512 hold.

use std::arch::x86_64::*;

/// With VBMI, which permutes bytes.
#[target_feature(enable = "avx512f,avx512bw,avx512vbmi")]
pub fn by_bytes(table: &[u8; 256], input: &[u8], output: &mut [u8]) {
    for_blocks(table, input, output, |[a, b, c, d], bytes| {
        let (lower, upper) = (_mm512_permutex2var_epi8(a, bytes, b), _mm512_permutex2var_epi8(c, bytes, d));
        _mm512_mask_blend_epi8(_mm512_movepi8_mask(bytes), lower, upper)
    });
}

/// Without it, the even and the odd bytes each fetch the word that has their entry.
#[target_feature(enable = "avx512f,avx512bw")]
pub fn by_words(table: &[u8; 256], input: &[u8], output: &mut [u8]) {
    for_blocks(table, input, output, |[a, b, c, d], bytes| {
        let words = |halved, is_upper| {
            let (lower, upper) = (_mm512_permutex2var_epi16(a, halved, b), _mm512_permutex2var_epi16(c, halved, d));
            _mm512_mask_blend_epi16(is_upper, lower, upper)
        };
        let even = words(_mm512_srli_epi16::<1>(bytes), _mm512_test_epi16_mask(bytes, _mm512_set1_epi16(0x80)));
        let odd = words(_mm512_srli_epi16::<9>(bytes), _mm512_movepi16_mask(bytes));
        // An odd index wants the high byte of its word.
        let even = _mm512_srlv_epi16(even, _mm512_and_si512(_mm512_slli_epi16::<3>(bytes), _mm512_set1_epi16(8)));
        let odd = _mm512_sllv_epi16(odd, _mm512_andnot_si512(_mm512_srli_epi16::<5>(bytes), _mm512_set1_epi16(8)));
        _mm512_mask_blend_epi8(0xaaaa_aaaa_aaaa_aaaa, even, odd)
    });
}

/// `entries` is given the table's quarters and a block of the input.
#[inline]
#[target_feature(enable = "avx512f,avx512bw")]
fn for_blocks(table: &[u8; 256], input: &[u8], output: &mut [u8], entries: impl Fn([__m512i; 4], __m512i) -> __m512i) {
    // SAFETY: the table is four vectors, and the mask keeps each access within its block.
    unsafe {
        let quarters = table.as_ptr().cast::<[__m512i; 4]>().read_unaligned();
        for (block, result) in input[..output.len()].chunks(64).zip(output.chunks_mut(64)) {
            let mask = u64::MAX >> (64 - block.len());
            let bytes = _mm512_maskz_loadu_epi8(mask, block.as_ptr().cast());
            _mm512_mask_storeu_epi8(result.as_mut_ptr().cast(), mask, entries(quarters, bytes));
        }
    }
}

#[cfg(test)]
mod tests {
    /// The tiers' tests reach only the better of the two.
    #[test]
    fn words_give_every_entry_at_even_and_odd_places() {
        let kernels = crate::avx512::Avx512::detect();
        ulna_cpu_engine::checks::announce("AVX-512, with tables of words", kernels.clone());
        if kernels.is_err() {
            return;
        }
        let table = std::array::from_fn(|at| (at * 37 + 11) as u8);
        let input: Vec<u8> = (0..=255).chain([0]).chain(0..=255).collect();
        let mut found = vec![0; input.len()];
        // SAFETY: the processor has AVX-512.
        unsafe { super::by_words(&table, &input, &mut found) };
        assert_eq!(found, input.iter().map(|&byte| table[usize::from(byte)]).collect::<Vec<_>>());
    }
}
