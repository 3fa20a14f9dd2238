//! Everything beyond the port: loopback, the link to another adapter, captures, and loss, reordering and duplication.

pub(crate) mod capture;
mod link;
pub(crate) mod packet;
pub(crate) mod pcap;
pub(crate) mod roce;
mod socket;
mod transport_header;

use std::collections::VecDeque;
use std::path::Path;

use capture::Capture;
use link::Link;
use packet::{Notification, Packet, Route};
use roce::Decoded;

use crate::StartError;
use crate::config::{Config, Impairments};

/// How many payload buffers are kept for reuse.
const MAX_SPARE: usize = 1024;

impl Config {
    /// The file of the `replay` option.
    pub fn replay_file(&self) -> Option<&Path> {
        self.replay.as_deref()
    }

    /// The file of the `capture` option.
    pub fn capture_file(&self) -> Option<&Path> {
        self.capture.as_deref()
    }
}

#[derive(Debug, Default)]
pub(crate) struct Wire {
    packets: VecDeque<Packet>,
    notifications: VecDeque<Notification>,
    /// Frames from the link that are not RoCE.
    frames: VecDeque<Vec<u8>>,
    spare: Vec<Vec<u8>>,
    scratch: Vec<u8>,
    link: Option<Link>,
    capture: Capture,
    impairments: Option<(Impairments, fastrand::Rng)>,
    /// A packet that the next one overtakes.
    delayed: Option<Packet>,
}

impl Wire {
    pub(crate) fn open(config: &Config) -> Result<Self, StartError> {
        let link = config
            .link
            .as_ref()
            .map(|path| Link::open(path).map_err(|cause| StartError::Link { path: path.clone(), cause }));
        let link = link.transpose()?;
        let capture = config.capture.as_ref().map(|path| {
            Capture::create(path, config.replay.as_deref(), config.caps_file())
                .map_err(|cause| StartError::Capture { path: path.clone(), cause })
        });
        let Impairments { loss, reorder, duplicate, seed } = config.impairments;
        Ok(Self {
            packets: VecDeque::new(),
            notifications: VecDeque::new(),
            frames: VecDeque::new(),
            spare: Vec::new(),
            scratch: Vec::new(),
            link,
            capture: capture.transpose()?.unwrap_or_default(),
            impairments: (loss + reorder + duplicate > 0.0)
                .then(|| (config.impairments, fastrand::Rng::with_seed(seed))),
            delayed: None,
        })
    }

    /// Which end of the link this is: 1, or 2 for the adapter that joined.
    pub(crate) fn node(&self) -> u8 {
        if self.link.as_ref().is_none_or(Link::is_listener) { 1 } else { 2 }
    }

    pub(crate) fn has_link(&self) -> bool {
        self.link.is_some()
    }

    /// Whether a sender should carry on, or let the link drain first.
    pub(crate) fn has_room(&self, route: &Route) -> bool {
        self.link.as_ref().is_none_or(|link| link.has_room() || route.is_loopback())
    }

    /// The same for a sender of Ethernet frames, which all leave by the port.
    pub(crate) fn has_room_for_frames(&self) -> bool {
        self.link.as_ref().is_none_or(Link::has_room)
    }

    /// An empty buffer for a payload.
    pub(crate) fn buffer(&mut self) -> Vec<u8> {
        self.spare.pop().unwrap_or_default()
    }

    pub(crate) fn recycle(&mut self, mut payload: Vec<u8>) {
        if payload.capacity() > 0 && self.spare.len() < MAX_SPARE {
            payload.clear();
            self.spare.push(payload);
        }
    }

    pub(crate) fn send(&mut self, packet: Packet) {
        if self.capture.is_on() {
            roce::encode(&packet, &mut self.scratch);
            self.capture.record(&self.scratch);
        }
        let Some((chances, random)) = &mut self.impairments else { return self.carry(packet) };
        let [lost, delayed, doubled] =
            [chances.loss, chances.reorder, chances.duplicate].map(|p| random.f64() < p);
        if lost {
            return self.recycle(packet.payload);
        }
        if doubled {
            self.carry(packet.clone());
        }
        if delayed && self.delayed.is_none() {
            self.delayed = Some(packet);
        } else {
            self.carry(packet);
            self.release_delayed();
        }
    }

    fn release_delayed(&mut self) {
        if let Some(packet) = self.delayed.take() {
            self.carry(packet);
        }
    }

    fn carry(&mut self, packet: Packet) {
        if packet.route.is_loopback() {
            return self.packets.push_back(packet);
        }
        if let Some(link) = &mut self.link {
            roce::encode(&packet, &mut self.scratch);
            link.send(&self.scratch);
        }
        // The sender's own port may be in the group.
        if packet.route.is_multicast() {
            return self.packets.push_back(packet);
        }
        self.recycle(packet.payload);
    }

    /// Sends an Ethernet frame out of the port.
    pub(crate) fn send_frame(&mut self, frame: &[u8]) {
        self.capture.record(frame);
        if let Some(link) = &mut self.link {
            link.send(frame);
        }
    }

    /// Moves frames to and from the link, and says whether any moved.
    pub(crate) fn exchange(&mut self) -> bool {
        self.release_delayed();
        let Some(link) = &mut self.link else { return false };
        let mut moved = link.flush();
        link.receive(|frame| {
            moved = true;
            self.capture.record(frame);
            match roce::decode(frame, || self.spare.pop().unwrap_or_default()) {
                Decoded::Rdma(packet) => self.packets.push_back(packet),
                Decoded::Notification(notification) => self.notifications.push_back(notification),
                Decoded::Corrupt => {
                    tracing::debug!("dropped a RoCE frame that is malformed or has a wrong ICRC")
                }
                Decoded::Other => self.frames.push_back(frame.to_vec()),
            }
        });
        moved
    }

    /// The next packet to have arrived. [`recycle`](Self::recycle) its payload.
    pub(crate) fn next_packet(&mut self) -> Option<Packet> {
        self.packets.pop_front()
    }

    pub(crate) fn next_notification(&mut self) -> Option<Notification> {
        self.notifications.pop_front()
    }

    /// The next frame to have arrived that is not RoCE.
    pub(crate) fn next_frame(&mut self) -> Option<Vec<u8>> {
        self.frames.pop_front()
    }
}
