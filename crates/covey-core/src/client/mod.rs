//! A caller's side, in a member and in a remote client alike: its calls and their retries, its near
//! cache, and the settings that it declares.

pub(crate) mod calls;
pub(crate) mod declarations;
pub(crate) mod near;
