//! Which objects exist, who owns them, and what they keep alive.

use std::collections::{BTreeSet, HashMap, VecDeque};

use prm_layouts::values::Status;

use super::bar;
use crate::description::Description;
use crate::syndrome::{Outcome, Refusal, require};

/// The uid of the kernel's own commands, which may touch any object.
pub(crate) const KERNEL_UID: u16 = 0;
/// The uid of objects that the kernel shares with every user.
pub(crate) const SHARED_UID: u16 = 0xffff;

/// How many freed numbers are held back before one is reused, so that a stale number is likely to fail.
const QUARANTINE: usize = 64;

/// An object, by kind and number.
pub(crate) type Reference = (Kind, u32);

struct KindInfo {
    /// The kind whose numbers this one draws from.
    space: Kind,
    first: u32,
    end: u32,
    /// Whether users may refer to the kernel's objects of this kind.
    public: bool,
    missing: &'static str,
    foreign: &'static str,
    busy: &'static str,
    exhausted: &'static str,
}

macro_rules! kinds {
    (@public public) => { true };
    (@public private) => { false };
    ($($kind:ident $name:literal, $space:ident, $numbers:expr, $access:ident $(, $limit:literal)?;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub(crate) enum Kind { $($kind),* }

        impl Kind {
            const ALL: &[Self] = &[$(Self::$kind),*];

            const fn info(self) -> KindInfo {
                match self {$(Self::$kind => KindInfo {
                    space: Self::$space,
                    first: $numbers.start,
                    end: $numbers.end,
                    public: kinds!(@public $access),
                    missing: concat!("no ", $name, " has that number"),
                    foreign: concat!("that ", $name, " belongs to another context"),
                    busy: concat!("other objects still use that ", $name, "; destroy them first"),
                    exhausted: concat!("the adapter has no free ", $name, " left" $(, " (", $limit, ")")?),
                }),*}
            }
        }
    };
}

// Numbers start apart from each other, so that one kind's number is not mistaken for another's.
// The last column is the capability that limits their count.
// A row's position is part of its syndromes: add new rows at the end.
kinds! {
    Uctx "user context", Uctx, 1..1 << 10, private, "log_max_uctx";
    Pd "protection domain", Pd, 0x11..1 << 23, private, "log_max_pd";
    Uar "UAR page", Uar, bar::FIRST_UAR..bar::FIRST_UAR + bar::UAR_COUNT, private;
    Umem "UMEM", Umem, 0x31..1 << 20, private, "log_max_umem";
    Mkey "memory key", Mkey, 0x1000..1 << 24, private, "log_max_mkey";
    Eq "event queue", Eq, 4..1 << 7, private, "log_max_eq";
    Cq "completion queue", Cq, 0x400..1 << 24, public, "log_max_cq";
    Qp "queue pair", Qp, 0x100..1 << 17, private, "log_max_qp";
    Dct "DC target", Qp, 0x100..1 << 17, private, "log_max_qp";
    Rmp "shared receive queue", Rmp, 0x60..1 << 23, public, "log_max_rmp";
    XrcDomain "XRC domain", XrcDomain, 0x21..1 << 24, private, "log_max_xrcd";
    XrcSrq "XRC shared receive queue", Rmp, 0x60..1 << 23, private, "log_max_srq";
    CounterSet "set of queue counters", CounterSet, 1..1 << 8, public, "max_qp_cnt";
    TransportDomain "transport domain", TransportDomain, 0x41..1 << 16, private, "log_max_transport_domain";
    Tis "TIS", Tis, 0x51..1 << 16, private, "log_max_tis";
    Sq "send queue", Qp, 0x100..1 << 17, private, "log_max_sq";
    Rq "receive queue", Qp, 0x100..1 << 17, private, "log_max_rq";
    Rqt "indirection table", Rqt, 0x71..1 << 16, private, "log_max_rqt";
    Tir "TIR", Tir, 0x81..1 << 16, private, "log_max_tir";
    FlowTable "flow table", FlowTable, 0x91..1 << 16, private, "log_max_ft_num";
    FlowGroup "flow group", FlowGroup, 0xa1..1 << 20, private;
    FlowEntry "flow table entry", FlowEntry, 1..1 << 20, private, "log_max_flow";
    Attachment "attachment to a multicast group", Attachment, 1..1 << 21, private, "log_max_mcg";
    FlowCounter "flow counter", FlowCounter, 0xb1..1 << 16, private, "max_flow_counter_15_0";
    Psv "PSV", Psv, 0xc1..1 << 24, private;
}

impl Kind {
    const fn refusal(self, problem: u16, status: Status, reason: &'static str) -> Refusal {
        Refusal::new(0x1000 | (self as u16) << 4 | problem, status, reason)
    }

    pub(crate) const fn missing(self) -> Refusal {
        self.refusal(0, Status::BAD_RES, self.info().missing)
    }

    const fn foreign(self) -> Refusal {
        self.refusal(1, Status::BAD_RES, self.info().foreign)
    }

    /// Real firmware answers with this status when a PD is still in use.
    pub(crate) const fn busy(self) -> Refusal {
        self.refusal(2, Status::BAD_RES_STATE, self.info().busy)
    }

    const fn exhausted(self) -> Refusal {
        self.refusal(3, Status::LIM_ERR, self.info().exhausted)
    }

    /// The capability value that states the most that is modelled.
    pub(crate) const fn log_max(self) -> u8 {
        self.info().end.ilog2() as u8
    }

    /// How many of them `adapter` says that it can have.
    fn limit(self, adapter: &Description) -> u64 {
        let (general, tables) = (&adapter.general, adapter.receive_tables());
        let log = match self {
            Self::CounterSet => return general.max_qp_cnt().into(),
            Self::FlowCounter => return general.max_flow_counter_15_0().into(),
            Self::Uar | Self::FlowGroup | Self::Psv => self.log_max(),
            // No driver reads this field, so a zero need not mean that there are none.
            Self::Umem if general.log_max_umem() == 0 => self.log_max(),
            Self::Umem => general.log_max_umem(),
            Self::Uctx => general.log_max_uctx(),
            Self::Pd => general.log_max_pd(),
            Self::Mkey => general.log_max_mkey(),
            Self::Eq => general.log_max_eq(),
            Self::Cq => general.log_max_cq(),
            Self::Qp | Self::Dct => general.log_max_qp(),
            Self::Rmp => general.log_max_rmp(),
            Self::XrcDomain => general.log_max_xrcd(),
            Self::XrcSrq => general.log_max_srq(),
            Self::TransportDomain => general.log_max_transport_domain(),
            Self::Tis => general.log_max_tis(),
            Self::Sq => general.log_max_sq(),
            Self::Rq => general.log_max_rq(),
            Self::Rqt => general.log_max_rqt(),
            Self::Tir => general.log_max_tir(),
            Self::FlowTable => tables.log_max_ft_num(),
            Self::FlowEntry => tables.log_max_flow(),
            Self::Attachment => general.log_max_mcg(),
        };
        // Drivers take a logarithm of 0 for none.
        if log == 0 { 0 } else { 1 << log }
    }

    /// How many can exist at once.
    pub(crate) const fn capacity(self) -> u32 {
        self.info().end - self.info().first
    }

    pub(crate) fn refusals() -> impl Iterator<Item = Refusal> {
        Self::ALL.iter().flat_map(|kind| [kind.missing(), kind.foreign(), kind.busy(), kind.exhausted()])
    }
}

#[derive(Debug)]
struct Entry {
    uid: u16,
    users: BTreeSet<Reference>,
    uses: Vec<Reference>,
}

#[derive(Debug, Default)]
struct Numbers {
    issued: u32,
    freed: VecDeque<u32>,
}

#[derive(Debug)]
pub(crate) struct Objects {
    /// How many more of each kind the capabilities allow.
    room: [u64; Kind::ALL.len()],
    entries: HashMap<Reference, Entry>,
    numbers: HashMap<Kind, Numbers>,
}

impl Objects {
    pub(super) fn new(adapter: &Description) -> Self {
        let room = std::array::from_fn(|index| Kind::ALL[index].limit(adapter));
        Self { room, entries: HashMap::new(), numbers: HashMap::new() }
    }

    /// Numbers a new object of `uid`, which keeps `uses` alive.
    pub(crate) fn create(&mut self, kind: Kind, uid: u16, uses: &[Reference]) -> Outcome<u32> {
        self.check_uses(uid, uses)?;
        require(self.room[kind as usize] > 0, kind.exhausted())?;
        let info = kind.info();
        let numbers = self.numbers.entry(info.space).or_default();
        let fresh = info.first + numbers.issued;
        let number = if numbers.freed.len() < QUARANTINE && fresh < info.end {
            numbers.issued += 1;
            fresh
        } else {
            numbers.freed.pop_front().ok_or(kind.exhausted())?
        };
        self.entries.insert((kind, number), Entry { uid, users: BTreeSet::new(), uses: Vec::new() });
        self.room[kind as usize] -= 1;
        self.set_uses((kind, number), uses);
        Ok(number)
    }

    /// Checks that the object exists and that `uid` may query, change or destroy it.
    pub(crate) fn check(&self, kind: Kind, number: u32, uid: u16) -> Outcome {
        let entry = self.entries.get(&(kind, number)).ok_or(kind.missing())?;
        require(uid == KERNEL_UID || uid == entry.uid, kind.foreign())
    }

    /// Checks that the objects exist and that `uid` may refer to them.
    pub(crate) fn check_uses(&self, uid: u16, uses: &[Reference]) -> Outcome {
        uses.iter().try_for_each(|&(kind, number)| match self.entries.get(&(kind, number)) {
            Some(Entry { uid: SHARED_UID, .. }) => Ok(()),
            Some(Entry { uid: KERNEL_UID, .. }) if kind.info().public || uid == SHARED_UID => Ok(()),
            _ => self.check(kind, number, uid),
        })
    }

    /// Makes an object keep `uses` alive in place of what it did.
    pub(crate) fn replace_uses(&mut self, kind: Kind, number: u32, uid: u16, uses: &[Reference]) -> Outcome {
        self.check_uses(uid, uses)?;
        require(self.exists(kind, number), kind.missing())?;
        self.set_uses((kind, number), uses);
        Ok(())
    }

    pub(crate) fn destroy(&mut self, kind: Kind, number: u32, uid: u16) -> Outcome {
        self.check(kind, number, uid)?;
        require(self.users(kind, number).next().is_none(), kind.busy())?;
        self.set_uses((kind, number), &[]);
        self.entries.remove(&(kind, number));
        self.room[kind as usize] += 1;
        self.numbers.entry(kind.info().space).or_default().freed.push_back(number);
        Ok(())
    }

    fn set_uses(&mut self, user: Reference, uses: &[Reference]) {
        let Some(entry) = self.entries.get_mut(&user) else { return };
        for used in std::mem::replace(&mut entry.uses, uses.to_vec()) {
            self.entries.entry(used).and_modify(|entry| _ = entry.users.remove(&user));
        }
        for &used in uses {
            self.entries.entry(used).and_modify(|entry| _ = entry.users.insert(user));
        }
    }

    /// The objects that keep this one alive.
    pub(crate) fn users(&self, kind: Kind, number: u32) -> impl Iterator<Item = Reference> {
        self.entries.get(&(kind, number)).into_iter().flat_map(|entry| &entry.users).copied()
    }

    pub(crate) fn exists(&self, kind: Kind, number: u32) -> bool {
        self.entries.contains_key(&(kind, number))
    }

    pub(crate) fn any(&self, kind: Kind) -> bool {
        self.entries.keys().any(|&(other, _)| other == kind)
    }

    pub(crate) fn count(&self) -> usize {
        self.entries.len()
    }
}
