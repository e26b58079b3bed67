//! The kernel's interfaces. All unsafe code lives here, behind safe functions.

mod beneath;

pub mod random;

pub use beneath::Beneath;
