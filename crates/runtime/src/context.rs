use ulna_core::{Shared, Step};

use crate::ledger::Ledger;
use crate::meter::Meter;
use crate::toolchain::Toolchain;

/// What all parts of one run have in common.
pub(crate) struct Context<'a> {
    pub toolchain: &'a Toolchain,
    /// What the session's executors share: the arena and the workers.
    pub session: &'a Shared,
    pub ledger: &'a mut Ledger,
    pub meter: Meter<'a>,
    pub profile: Option<&'a mut Vec<Step>>,
}
