//! The answers of a build without the feature `emulator`.

use crate::backend::{Answer, Export, Imported, Opened};
use crate::error::{Error, Result};

pub(crate) fn start(_options: &str) -> Result<Opened> {
    Err(Error::unsupported("this program was built without the emulator")
        .with_advice("build it with the feature `emulator` of mlx5dv"))
}

pub(crate) fn import(_export: Export, _len: usize) -> Result<Answer<Imported>> {
    Err(Error::unsupported("the memory is an emulator's, and this program was built without one"))
}

pub(crate) fn syndrome_reason(_syndrome: u32) -> Option<&'static str> {
    None
}
