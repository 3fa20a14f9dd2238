//! Awaiting completions.

use std::sync::Weak;

use super::readiness::Readiness;
use crate::device::Object;
use crate::error::Result;
use crate::queue::{Completion, CompletionQueue, CqError};
use crate::raw::Wake;

/// A [`CompletionQueue`] whose completions can be awaited.
#[derive(Debug)]
pub struct AsyncCompletionQueue {
    readiness: Readiness,
    queue: CompletionQueue,
    /// The queue whose descriptor is registered. The user can swap `queue` for another through `get_mut`.
    registered: Weak<Object>,
}

impl AsyncCompletionQueue {
    /// Registers `queue` with the current runtime.
    ///
    /// # Errors
    /// [`Exhausted`](crate::ErrorKind::Exhausted) if the process is out of descriptors or memory, and
    /// [`System`](crate::ErrorKind::System) if the kernel or the runtime refuses for another reason.
    ///
    /// # Panics
    /// Outside a runtime, as tokio's own types do.
    pub fn new(mut queue: CompletionQueue) -> Result<Self> {
        Ok(Self {
            readiness: Readiness::new(queue.device().clone(), queue.descriptor()?)?,
            registered: queue.cq.identity(),
            queue,
        })
    }

    /// The next completion.
    ///
    /// # Errors
    /// Those of [`CompletionQueue::try_next`], and [`CqError::Lost`] with the error of [`ready`](Self::ready).
    #[doc(alias = "ibv_get_cq_event")]
    pub async fn next(&mut self) -> Result<Completion, CqError> {
        loop {
            self.ready(Wake::Any).await.map_err(CqError::Lost)?;
            if let Some(completion) = self.queue.try_next()? {
                return Ok(completion);
            }
        }
    }

    /// Returns when a completion of this kind waits to be [polled](CompletionQueue::poll).
    ///
    /// # Errors
    /// [`System`](crate::ErrorKind::System) if the adapter has died or the runtime is shutting down.
    #[doc(alias = "ibv_req_notify_cq")]
    pub async fn ready(&mut self, wake: Wake) -> Result<()> {
        let queue = &mut self.queue;
        if !std::ptr::eq(self.registered.as_ptr(), queue.cq.object()) {
            self.readiness = Readiness::new(queue.device().clone(), queue.descriptor()?)?;
            self.registered = queue.cq.identity();
        }
        self.readiness.until(|| Ok((queue.is_waiting(wake) || queue.arm(wake)?).then_some(()))).await
    }

    /// The queue, to poll it or to make queue pairs on it.
    pub fn get_mut(&mut self) -> &mut CompletionQueue {
        &mut self.queue
    }

    /// Takes the queue back.
    pub fn into_inner(self) -> CompletionQueue {
        self.queue
    }
}
