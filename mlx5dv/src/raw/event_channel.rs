//! A channel of raw events, on any back end.

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};

use devx_cmds::Errno;
use prm_layouts::eqe::Eqe;
use prm_layouts::values::EventType;

use crate::backend::{EventChannel, Refusal};
use crate::device::{Device, Object};
use crate::error::{ErrorKind, Result};

pub(crate) enum Reading {
    /// With its subscription's cookie.
    Event(u64, Eqe),
    /// The kernel had no room for some.
    Lost,
}

pub(crate) struct Channel {
    // Declared first, so that it is closed before the device.
    channel: Box<dyn EventChannel>,
    device: Device,
}

impl Channel {
    pub(crate) fn new(device: &Device) -> Result<Self> {
        device.check_devx()?;
        let channel = device.backend().create_event_channel().map_err(|it| it.of("open an event channel"))?;
        Ok(Self { channel, device: device.clone() })
    }

    /// Subscribes to those of `types` that firmware offers, for an object or else for the adapter. It is an error
    /// if there are none.
    pub(crate) fn subscribe(&self, object: Option<&Object>, types: &[EventType], cookie: u64) -> Result<()> {
        object.map_or(Ok(()), |object| self.device.check_same(object.device(), "what is to be watched"))?;
        // SAFETY: the object is live, and both it and the channel are of this back end.
        let subscribe = |types: &[EventType]| unsafe {
            self.channel.subscribe(object.map(Object::handle), types, cookie)
        };
        let unoffered = Refusal::Errno(Errno::EINVAL);
        let mut result = subscribe(types);
        // One type that is not offered fails the whole call.
        for &kind in if result == Err(unoffered) { types } else { &[] } {
            match subscribe(&[kind]) {
                Ok(()) => result = Ok(()),
                Err(refusal) if refusal == unoffered => {
                    tracing::warn!(target: "devx::events", "firmware does not report {kind} to programs");
                }
                Err(refusal) => return Err(refusal.of(format_args!("subscribe to {kind}"))),
            }
        }
        result.map_err(|refusal| {
            let advice = "this firmware does not report them to programs: see `devx caps device_event`";
            let error = refusal.of("subscribe to events");
            if refusal == unoffered {
                error.with_kind(ErrorKind::Unsupported).with_advice(advice)
            } else {
                error
            }
        })
    }

    pub(crate) fn device(&self) -> &Device {
        &self.device
    }

    pub(crate) fn read(&self) -> Result<Option<Reading>> {
        match self.channel.read() {
            Ok((cookie, entry)) => Ok(Some(Reading::Event(cookie, entry))),
            Err(Refusal::Errno(Errno::EAGAIN)) => Ok(None),
            Err(Refusal::Errno(Errno::EOVERFLOW)) => Ok(Some(Reading::Lost)),
            Err(refusal) => Err(refusal.of("read an event")),
        }
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}

impl fmt::Debug for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Channel").field(&self.as_fd()).finish()
    }
}
