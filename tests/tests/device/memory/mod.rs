//! The safe layer on memory of every kind.

pub(crate) mod dma_buf;
pub(crate) mod host;
pub(crate) mod keys;
pub(crate) mod on_demand;
pub(crate) mod ranges;

use mlx5dv::{Completion, Operation, OwnedPayload, Request};

use crate::link::{Link, next};

/// Posts a request, and waits for it.
#[track_caller]
fn run(link: &mut Link, request: Request<impl Operation, impl OwnedPayload>) -> Completion {
    link.here.post(request).unwrap();
    next(&mut link.here_cq)
}
