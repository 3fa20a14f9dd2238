//! Reading and writing through memory keys.

use std::cell::Cell;
use std::ops::Range;

use prm_layouts::ids::{MemoryKey, Pdn, Qpn};
use prm_layouts::ifc::Mtt;
use prm_layouts::signature::SignatureErrorCqe;

use super::Memory;
use super::indirect::Piece;
use super::mkey::{Mkey, NULL_KEY, Translation};
use super::region::{page_address, walk_pages};
use super::signature::{KeyMemory, Stream};
use crate::device::fault::Fault;
use crate::device::injected;
use crate::device::wqe::{SgList, Sge};
use crate::device::{Bus, BusError};
use crate::syndrome::require;

const UNKNOWN: Fault = Fault::protection("no memory key has that value");
const FREE: Fault = Fault::protection("the memory key has been invalidated");
const OTHER_PD: Fault =
    Fault::protection("the memory key belongs to another protection domain or queue pair");
const FORBIDDEN: Fault =
    Fault::protection("the memory key, or one that it points at, does not allow this access");
const OUT_OF_RANGE: Fault = Fault::protection("the access reaches outside the memory key's range");
const TOO_DEEP: Fault = Fault::protection("indirect keys are nested more than 4 deep");
const PERMANENT: Fault =
    Fault::protection("the memory key was not made to be invalidated by a peer (en_rinval)");
const SPLIT_ATOMIC: Fault = Fault::protection("the word of an atomic operation is not aligned in memory");
const SIGNED: Fault =
    Fault::protection("a key with signatures cannot be part of another, nor the target of an atomic");
const INLINE_SCATTER: Fault = Fault::operation("a scatter list holds inline data");

/// On whose behalf a key is used.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Scope {
    pub(crate) pd: Pdn,
    pub(crate) queue: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    LocalRead,
    LocalWrite,
    RemoteRead,
    RemoteWrite,
    Atomic,
}

impl Access {
    fn is_allowed_by(self, page: &Mtt) -> bool {
        match self {
            Self::LocalRead | Self::RemoteRead => page.rd_en(),
            Self::LocalWrite | Self::RemoteWrite => page.wr_en(),
            Self::Atomic => page.rd_en() && page.wr_en(),
        }
    }

    /// What it needs of the keys that an indirect key points at: only local rights, as under a memory window.
    fn for_inner_key(self) -> Self {
        match self {
            Self::LocalRead | Self::RemoteRead => Self::LocalRead,
            Self::LocalWrite | Self::RemoteWrite | Self::Atomic => Self::LocalWrite,
        }
    }
}

/// An address under a key, and what is to be done there.
#[derive(Clone, Copy, Debug)]
pub(crate) struct KeyedAddress {
    pub(crate) scope: Scope,
    pub(crate) access: Access,
    pub(crate) key: MemoryKey,
    pub(crate) address: u64,
}

#[derive(Clone, Copy, Debug)]
enum Place {
    Host(u64),
    /// An offset into the BAR.
    Memic(u64),
}

type Visit<'a> = dyn FnMut(Place, Range<usize>) -> Result<(), Fault> + 'a;

/// An access that its key allows.
struct Located<'a> {
    at: KeyedAddress,
    mkey: &'a Mkey,
    /// How far into the key it starts.
    offset: u64,
    /// The key's signatures, if it has any.
    stream: Option<Stream<'a>>,
}

/// The memory of such an access, by offsets into its key.
struct Opened<'a> {
    memory: &'a Memory,
    bus: &'a dyn Bus,
    located: &'a Located<'a>,
    has_reached_host: Cell<bool>,
}

/// How many of a transfer's buffers lie in host memory, and so were reached over the bus.
pub(crate) type HostAccesses = u64;

impl Opened<'_> {
    fn host(&self) -> &dyn Bus {
        self.has_reached_host.set(true);
        self.bus
    }
}

impl KeyMemory for Opened<'_> {
    fn read(&self, offset: u64, into: &mut [u8]) -> Result<(), Fault> {
        self.memory.walk(self.located, offset, 0..into.len(), 0, &mut |place, piece| match place {
            Place::Host(address) => Ok(self.host().read(address, &mut into[piece])?),
            Place::Memic(offset) => Ok(self.memory.device_memory.read(offset, &mut into[piece])?),
        })
    }

    fn write(&self, offset: u64, from: &[u8]) -> Result<(), Fault> {
        self.memory.walk(self.located, offset, 0..from.len(), 0, &mut |place, piece| match place {
            Place::Host(address) => Ok(self.host().write(address, &from[piece])?),
            Place::Memic(offset) => Ok(self.memory.device_memory.write(offset, &from[piece])?),
        })
    }

    fn report(&self, error: SignatureErrorCqe) {
        let Located { at, mkey, .. } = self.located;
        if let Some(signatures) = &mkey.signatures {
            self.memory.note_signature_error(at.key, &mkey.context, signatures, error);
        }
    }
}

impl Memory {
    fn usable_key(&self, scope: Scope, key: MemoryKey) -> Result<&Mkey, Fault> {
        let mkey = self
            .mkeys
            .get(key.index())
            .filter(|mkey| mkey.context.mkey_7_0() == key.variant())
            .ok_or(UNKNOWN)?;
        let context = &mkey.context;
        require(!context.free(), FREE)?;
        require(
            context.pd() == scope.pd && (context.qpn() == Qpn::MAX || context.qpn().get() == scope.queue),
            OTHER_PD,
        )?;
        Ok(mkey)
    }

    /// Checks that the key allows an access of `length` bytes, without making it.
    pub(crate) fn check_key(&self, at: KeyedAddress, length: u64) -> Result<(), Fault> {
        self.locate(at, length).map(drop)
    }

    /// Checks an access of `length` bytes.
    #[inline]
    fn locate(&self, at: KeyedAddress, length: u64) -> Result<Located<'_>, Fault> {
        let mkey = self.usable_key(at.scope, at.key)?;
        let context = &mkey.context;
        let allowed = match at.access {
            Access::LocalRead => context.lr(),
            Access::LocalWrite => context.lw(),
            Access::RemoteRead => context.rr(),
            Access::RemoteWrite => context.rw(),
            Access::Atomic => context.a(),
        };
        require(allowed, FORBIDDEN)?;
        let base = if matches!(mkey.translation, Translation::Memic) { 0 } else { context.start_addr() };
        let offset = at.address.checked_sub(base).ok_or(OUT_OF_RANGE)?;
        let end = offset.checked_add(length).ok_or(OUT_OF_RANGE)?;
        let signatures = mkey.signatures.as_deref().filter(|_| context.bsf_en());
        let stream = signatures.map(|signatures| self.stream(context, signatures)).transpose()?;
        let end = stream.as_ref().map_or(end, |stream| stream.memory_length(end));
        require(context.length64() && stream.is_none() || end <= context.len(), OUT_OF_RANGE)?;
        Ok(Located { at, mkey, offset, stream })
    }

    /// Visits the places that hold the bytes `span` of a transfer, the first of which is `at`.
    fn walk_key(
        &self,
        at: KeyedAddress,
        span: Range<usize>,
        depth: u8,
        visit: &mut Visit,
    ) -> Result<(), Fault> {
        let located = self.locate(at, span.len() as u64)?;
        require(located.stream.is_none(), SIGNED)?;
        self.walk(&located, located.offset, span, depth, visit)
    }

    /// The same from `offset` into the key. Only in an indirect one can that differ from where the access starts.
    fn walk(
        &self,
        &Located { at, mkey, .. }: &Located,
        offset: u64,
        span: Range<usize>,
        depth: u8,
        visit: &mut Visit,
    ) -> Result<(), Fault> {
        let start = mkey.context.start_addr();
        let host = |address, piece: Range<usize>| {
            visit(Place::Host(address), span.start + piece.start..span.start + piece.end)
        };
        match &mkey.translation {
            Translation::Umem(region) => region.walk(offset, span.len(), host),
            Translation::Pages(pages) => {
                let log_page_size = mkey.context.log_page_size();
                let offset = offset.checked_add(start % (1 << log_page_size)).ok_or(OUT_OF_RANGE)?;
                let page = |index, before: usize| match pages.get(index) {
                    Some(page) if at.access.is_allowed_by(page) => Ok(page_address(*page)),
                    _ => Err(Fault::absent(at.key, at.address.wrapping_add(before as u64))),
                };
                walk_pages(page, log_page_size, offset, span.len(), host)
            }
            Translation::Physical => visit(Place::Host(at.address), span),
            Translation::Memic => visit(Place::Memic(start.checked_add(offset).ok_or(OUT_OF_RANGE)?), span),
            Translation::Indirect(pieces) => {
                self.walk_pieces(|offset| pieces.find(offset), at, offset, span, depth, visit)
            }
            Translation::Uniform(entries) => {
                let find = |offset| Piece::of_uniform(entries, 1 << mkey.context.log_page_size(), offset);
                self.walk_pieces(find, at, offset, span, depth, visit)
            }
        }
    }

    /// The same through an indirect key, whose piece at any offset `find` gives.
    fn walk_pieces(
        &self,
        find: impl Fn(u64) -> Option<Piece>,
        at: KeyedAddress,
        mut offset: u64,
        mut rest: Range<usize>,
        depth: u8,
        visit: &mut Visit,
    ) -> Result<(), Fault> {
        require(depth < self.adapter.general.max_indirection(), TOO_DEEP)?;
        while !rest.is_empty() {
            let Piece { key, address, length } = find(offset).ok_or(OUT_OF_RANGE)?;
            require(key != NULL_KEY, Fault::absent(key, address))?;
            let size = length.min(rest.len() as u64);
            let inner = KeyedAddress { key, address, access: at.access.for_inner_key(), ..at };
            self.walk_key(inner, rest.start..rest.start + size as usize, depth + 1, visit)?;
            offset += size;
            rest.start += size as usize;
        }
        Ok(())
    }

    pub(crate) fn read_keyed(
        &self,
        bus: &dyn Bus,
        at: KeyedAddress,
        into: &mut [u8],
    ) -> Result<HostAccesses, Fault> {
        let located = &self.locate(at, into.len() as u64)?;
        let key = Opened { memory: self, bus, located, has_reached_host: Cell::new(false) };
        match &located.stream {
            Some(stream) => stream.read(&key, located.offset, into),
            None => key.read(located.offset, into),
        }?;
        Ok(key.has_reached_host.get().into())
    }

    #[inline]
    pub(crate) fn write_keyed(
        &self,
        bus: &dyn Bus,
        at: KeyedAddress,
        from: &[u8],
    ) -> Result<HostAccesses, Fault> {
        self.write_without_faults(bus, at, &injected::payload(&self.injector, from))
    }

    fn write_without_faults(
        &self,
        bus: &dyn Bus,
        at: KeyedAddress,
        from: &[u8],
    ) -> Result<HostAccesses, Fault> {
        let located = &self.locate(at, from.len() as u64)?;
        let key = Opened { memory: self, bus, located, has_reached_host: Cell::new(false) };
        match &located.stream {
            Some(stream) => stream.write(&key, located.offset, from),
            None => key.write(located.offset, from),
        }?;
        Ok(key.has_reached_host.get().into())
    }

    /// Changes a little-endian word of `width` bytes, at most 8, and gives what it held.
    ///
    /// In host memory this is atomic against the adapter's other operations only, as on hardware.
    pub(crate) fn update_keyed(
        &self,
        bus: &dyn Bus,
        at: KeyedAddress,
        width: usize,
        change: impl Fn(u64) -> u64,
    ) -> Result<u64, Fault> {
        let mut old = 0;
        self.walk_key(at, 0..width, 0, &mut |place, piece| {
            let (Place::Host(address) | Place::Memic(address)) = place;
            require(piece.len() == width && address % width as u64 == 0, SPLIT_ATOMIC)?;
            old = match place {
                Place::Host(_) => update_host(bus, address, width, &change)?,
                Place::Memic(_) => self.device_memory.update(address, width, &change)?,
            };
            Ok(())
        })?;
        Ok(old)
    }

    /// Whether the byte at `at` lies in host memory.
    pub(crate) fn is_on_host(&self, at: KeyedAddress) -> bool {
        let mut is_on_host = false;
        let found = self.walk_key(at, 0..1, 0, &mut |place, _| {
            is_on_host = matches!(place, Place::Host(_));
            Ok(())
        });
        found.is_ok() && is_on_host
    }

    pub(crate) fn invalidate_remotely(&mut self, scope: Scope, key: MemoryKey) -> Result<(), Fault> {
        require(self.usable_key(scope, key)?.context.en_rinval(), PERMANENT)?;
        self.mkeys.get_mut(key.index()).ok_or(UNKNOWN)?.context.set_free(true);
        Ok(())
    }

    /// Fills `into` from the message that the data segments in `list` make up, from `offset` on.
    pub(crate) fn gather(
        &self,
        bus: &dyn Bus,
        scope: Scope,
        list: &[u8],
        offset: usize,
        into: &mut [u8],
    ) -> Result<HostAccesses, Fault> {
        let mut accesses = 0;
        SgList::new(list).cover(offset, into.len(), |piece, span| match piece {
            Sge::Inline(bytes) => {
                into[span].copy_from_slice(bytes);
                Ok(())
            }
            Sge::Pointer { key, address, .. } => self
                .read_keyed(
                    bus,
                    KeyedAddress { scope, access: Access::LocalRead, key, address },
                    &mut into[span],
                )
                .map(|count| accesses += count),
        })?;
        Ok(accesses)
    }

    /// Writes a payload to the buffers that the data segments in `list` make up, from `offset` on.
    pub(crate) fn scatter(
        &self,
        bus: &dyn Bus,
        scope: Scope,
        list: &[u8],
        offset: usize,
        from: &[u8],
    ) -> Result<HostAccesses, Fault> {
        self.scatter_without_faults(bus, scope, list, offset, &injected::payload(&self.injector, from))
    }

    /// Scatters a header or padding, which injected faults leave alone.
    pub(crate) fn scatter_without_faults(
        &self,
        bus: &dyn Bus,
        scope: Scope,
        list: &[u8],
        offset: usize,
        from: &[u8],
    ) -> Result<HostAccesses, Fault> {
        let mut accesses = 0;
        SgList::new(list).cover(offset, from.len(), |piece, span| match piece {
            Sge::Inline(_) => Err(INLINE_SCATTER),
            Sge::Pointer { key, address, .. } => self
                .write_without_faults(
                    bus,
                    KeyedAddress { scope, access: Access::LocalWrite, key, address },
                    &from[span],
                )
                .map(|count| accesses += count),
        })?;
        Ok(accesses)
    }
}

fn update_host(
    bus: &dyn Bus,
    address: u64,
    width: usize,
    change: impl Fn(u64) -> u64,
) -> Result<u64, BusError> {
    let mut bytes = [0; 8];
    bus.read(address, &mut bytes[..width])?;
    let old = u64::from_le_bytes(bytes);
    bus.write(address, &change(old).to_le_bytes()[..width])?;
    Ok(old)
}
