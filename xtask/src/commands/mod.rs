//! One module for each command.

pub mod demo;
pub mod fuzz;
pub mod image;
pub mod lab;
pub mod soak;
pub mod test;
