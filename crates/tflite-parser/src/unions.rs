//! LiteRT loads a file in which a union has a tag but no table, or a table but no tag, and takes that for no options.
//! The `flatbuffers` crate refuses it, so `cargo xtask codegen` has the bindings verify their unions here.

use flatbuffers::{Follow, InvalidFlatbuffer, TableVerifier, VOffsetT, Verifiable, Verifier};

type Verified<T> = Result<T, InvalidFlatbuffer>;

pub trait OptionalUnion<'buffer>: Sized {
    /// Like `visit_union`. A table without a tag is not verified, and no typed accessor reads it.
    fn visit_optional_union<Tag: Follow<'buffer> + Verifiable, Variant>(
        self,
        tag_name: &'static str,
        tag: VOffsetT,
        table_name: &'static str,
        table: VOffsetT,
        required: bool,
        variant: Variant,
    ) -> Verified<Self>
    where
        Variant: FnOnce(Tag::Inner, &mut Verifier<'_, '_>, usize) -> Verified<()>;
}

impl<'buffer> OptionalUnion<'buffer> for TableVerifier<'_, '_, 'buffer> {
    fn visit_optional_union<Tag: Follow<'buffer> + Verifiable, Variant>(
        mut self,
        tag_name: &'static str,
        tag: VOffsetT,
        table_name: &'static str,
        table: VOffsetT,
        required: bool,
        variant: Variant,
    ) -> Verified<Self>
    where
        Variant: FnOnce(Tag::Inner, &mut Verifier<'_, '_>, usize) -> Verified<()>,
    {
        if self.deref(tag)?.is_some() && self.deref(table)?.is_some() {
            return self.visit_union::<Tag, _>(tag_name, tag, table_name, table, required, variant);
        }
        self.visit_field::<Tag>(tag_name, tag, required)
    }
}
