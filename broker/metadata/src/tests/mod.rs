//! The rules of the metadata, tested by applying commands to an image.

mod absence;
mod admin;
mod elections;
mod flush;
mod levels;
mod topics;
