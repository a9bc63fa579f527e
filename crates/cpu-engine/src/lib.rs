//! The engine behind Ulna's fast CPU backends. Internal: it has no stable interface.
