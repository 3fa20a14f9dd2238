//! The same calls on libmlx5 and on the emulator's in-process front, beneath all of the library's own checks.

use std::ffi::{c_int, c_void};
use std::io;
use std::ptr::NonNull;

use mlx5dv::devx_cmds::Errno;
use mlx5dv::devx_emulator::host::{Context, Handle, UarKind};
use prm_layouts::values::{EventType, MemicOperation};
use rdma_sys::*;

const LOCAL_WRITE: u32 = 1;

/// A handle or 0, or else the error number.
pub type Answer = Result<u64, i32>;

#[derive(Clone, Copy, Debug)]
pub enum Mailbox {
    General,
    Create,
    Modify(u64),
    Query(u64),
}

/// Handles must be live and of the right kind, and memory must outlive the front.
#[derive(Clone, Copy, Debug)]
pub enum Call {
    DestroyObject(u64),
    RegisterUmem(NonNull<[u8]>, u32),
    DeregisterUmem(u64),
    AllocPd,
    DeallocPd(u64),
    RegisterMr(u64, NonNull<[u8]>, u32),
    DeregisterMr(u64),
    /// Registers the whole address space.
    RegisterImplicit(u64, u32),
    /// Registers memory in a PD with these rights, prefetches a range of it for writes, and deregisters it.
    Prefetch(u64, NonNull<[u8]>, u32, (u64, u32)),
    /// The length, and the logarithm of the alignment.
    AllocDm(usize, u32),
    FreeDm(u64),
    /// The PD, the device memory, the offset, the length and the access.
    RegisterDm(u64, u64, usize, usize, u32),
    /// Maps an operation's window onto one page, and unmaps it.
    MapOp(u64, u8),
    /// These three give the number that commands name, of something that lasts as long as the front.
    UmemId(NonNull<[u8]>),
    UarPage,
    Eqn,
    /// Subscribes a new channel to an object's events, or else the adapter's, and closes it.
    Subscribe(Option<u64>, &'static [EventType]),
}

pub trait Front {
    fn send(&self, mailbox: Mailbox, input: &[u8], output: &mut [u8]) -> Answer;
    fn call(&self, call: Call) -> Answer;
}

impl Front for Context {
    fn send(&self, mailbox: Mailbox, input: &[u8], output: &mut [u8]) -> Answer {
        let answer = match mailbox {
            Mailbox::General => self.general_cmd(input, output).map(|()| 0),
            Mailbox::Create => self.obj_create(input, output).map(Handle::into_raw),
            Mailbox::Modify(object) => self.obj_modify(Handle::from_raw(object), input, output).map(|()| 0),
            Mailbox::Query(object) => self.obj_query(Handle::from_raw(object), input, output).map(|()| 0),
        };
        answer.map_err(|Errno(errno)| errno)
    }

    fn call(&self, call: Call) -> Answer {
        fn new<T>((handle, _): (Handle, T)) -> u64 {
            handle.into_raw()
        }
        let (of, done) = (Handle::from_raw, |()| 0);
        // SAFETY: the memory outlives the front, and no queue is ever made that could touch it.
        let answer = unsafe {
            match call {
                Call::DestroyObject(object) => self.obj_destroy(of(object)).map(done),
                Call::RegisterUmem(memory, access) => {
                    self.umem_reg(memory.cast(), memory.len(), access).map(new)
                }
                Call::DeregisterUmem(umem) => self.umem_dereg(of(umem)).map(done),
                Call::AllocPd => self.alloc_pd().map(new),
                Call::DeallocPd(pd) => self.dealloc_pd(of(pd)).map(done),
                Call::RegisterMr(pd, memory, access) => {
                    self.reg_mr(of(pd), memory.cast(), memory.len(), access).map(new)
                }
                Call::RegisterImplicit(pd, access) => self.reg_implicit_mr(of(pd), access).map(new),
                Call::Prefetch(pd, memory, access, (offset, len)) => {
                    let (mr, key) = self.reg_mr(of(pd), memory.cast(), memory.len(), access).unwrap();
                    let advised = self.advise_mr(of(pd), key, memory.addr().get() as u64 + offset, len, true);
                    self.dereg_mr(mr).and(advised).map(done)
                }
                Call::DeregisterMr(mr) => self.dereg_mr(of(mr)).map(done),
                Call::AllocDm(len, log_alignment) => self.alloc_dm(len, log_alignment).map(new),
                Call::FreeDm(dm) => self.free_dm(of(dm)).map(done),
                Call::RegisterDm(pd, dm, offset, len, access) => {
                    self.reg_dm_mr(of(pd), of(dm), offset, len, access).map(new)
                }
                Call::MapOp(dm, operation) => self.map_op_addr(of(dm), MemicOperation(operation)).map(|_| 0),
                Call::UmemId(memory) => {
                    self.umem_reg(memory.cast(), memory.len(), LOCAL_WRITE).map(|(_, id)| id.get().into())
                }
                Call::UarPage => self.alloc_uar(UarKind::Shared).map(|uar| uar.page.get().into()),
                Call::Eqn => self.query_eqn(0).map(|eqn| eqn.get().into()),
                Call::Subscribe(object, types) => self
                    .create_event_channel()
                    .and_then(|it| self.subscribe(&it, object.map(of), types, 0))
                    .map(done),
            }
        };
        answer.map_err(|Errno(errno)| errno)
    }
}

#[link(name = "mlx5")]
unsafe extern "C" {
    fn mlx5dv_open_device(device: *mut c_void, attributes: *const [u64; 4]) -> *mut c_void;
    fn mlx5dv_devx_general_cmd(
        context: u64,
        input: *const u8,
        in_len: usize,
        output: *mut u8,
        out_len: usize,
    ) -> c_int;
    fn mlx5dv_devx_obj_create(
        context: u64,
        input: *const u8,
        in_len: usize,
        output: *mut u8,
        out_len: usize,
    ) -> *mut c_void;
    fn mlx5dv_devx_obj_modify(
        object: u64,
        input: *const u8,
        in_len: usize,
        output: *mut u8,
        out_len: usize,
    ) -> c_int;
    fn mlx5dv_devx_obj_query(
        object: u64,
        input: *const u8,
        in_len: usize,
        output: *mut u8,
        out_len: usize,
    ) -> c_int;
    fn mlx5dv_devx_obj_destroy(object: u64) -> c_int;
    fn mlx5dv_devx_umem_reg(context: u64, address: *mut u8, len: usize, access: u32) -> *mut c_void;
    fn mlx5dv_devx_umem_dereg(umem: u64) -> c_int;
    fn mlx5dv_dm_map_op_addr(dm: u64, operation: u8) -> *mut c_void;
    fn mlx5dv_devx_alloc_uar(context: u64, flags: u32) -> *mut Uar;
    fn mlx5dv_devx_query_eqn(context: u64, vector: u32, eqn: *mut u32) -> c_int;
    fn mlx5dv_devx_create_event_channel(context: u64, flags: u32) -> u64;
    fn mlx5dv_devx_destroy_event_channel(channel: u64);
    fn mlx5dv_devx_subscribe_devx_event(
        channel: u64,
        object: u64,
        bytes: u16,
        types: *const u16,
        cookie: u64,
    ) -> c_int;
}

/// The start of `struct mlx5dv_devx_uar`.
#[repr(C)]
struct Uar {
    addresses: [u64; 2],
    page_id: u32,
}

/// A DevX context of libmlx5. Its handles are pointers.
pub struct Libmlx5(*mut ibv_context);

impl Libmlx5 {
    pub fn open() -> Self {
        const FLAGS_DEVX: u64 = 1;
        // SAFETY: the attributes are a word of flags and zeros, and longer than any release's.
        Self(
            crate::verbs::made(unsafe {
                mlx5dv_open_device(crate::verbs::device(&crate::device_name()).cast(), &[FLAGS_DEVX, 0, 0, 0])
            })
            .cast(),
        )
    }
}

impl Drop for Libmlx5 {
    fn drop(&mut self) {
        // SAFETY: nothing of the context is used afterwards.
        unsafe { ibv_close_device(self.0) };
    }
}

fn status(code: c_int) -> Answer {
    if code == 0 { Ok(0) } else { Err(code) }
}

fn handle<T>(pointer: *mut T) -> Answer {
    if pointer.is_null() {
        Err(io::Error::last_os_error().raw_os_error().unwrap())
    } else {
        Ok(pointer as u64)
    }
}

impl Front for Libmlx5 {
    fn send(&self, mailbox: Mailbox, input: &[u8], output: &mut [u8]) -> Answer {
        let (context, from, to) = (self.0 as u64, input.as_ptr(), output.as_mut_ptr());
        // SAFETY: the lengths are those of the slices, and no command of the tests starts a queue.
        unsafe {
            match mailbox {
                Mailbox::General => {
                    status(mlx5dv_devx_general_cmd(context, from, input.len(), to, output.len()))
                }
                Mailbox::Create => {
                    handle(mlx5dv_devx_obj_create(context, from, input.len(), to, output.len()))
                }
                Mailbox::Modify(object) => {
                    status(mlx5dv_devx_obj_modify(object, from, input.len(), to, output.len()))
                }
                Mailbox::Query(object) => {
                    status(mlx5dv_devx_obj_query(object, from, input.len(), to, output.len()))
                }
            }
        }
    }

    fn call(&self, call: Call) -> Answer {
        // SAFETY: the handles are live and of the right kind, and the memory outlives the front.
        unsafe {
            // The wrappers of rdma-sys 0.3 take every context for one without these functions.
            let extended =
                &*self.0.byte_sub(std::mem::offset_of!(verbs_context, context)).cast::<verbs_context>();
            match call {
                Call::DestroyObject(object) => status(mlx5dv_devx_obj_destroy(object)),
                Call::RegisterUmem(memory, access) => {
                    handle(mlx5dv_devx_umem_reg(self.0 as u64, memory.as_ptr().cast(), memory.len(), access))
                }
                Call::DeregisterUmem(umem) => status(mlx5dv_devx_umem_dereg(umem)),
                Call::AllocPd => handle(ibv_alloc_pd(self.0)),
                Call::DeallocPd(pd) => status(ibv_dealloc_pd(pd as _)),
                Call::RegisterMr(pd, memory, access) => {
                    handle(ibv_reg_mr(pd as _, memory.as_ptr().cast(), memory.len(), access as c_int))
                }
                Call::RegisterImplicit(pd, access) => {
                    handle(ibv_reg_mr(pd as _, std::ptr::null_mut(), usize::MAX, access as c_int))
                }
                Call::Prefetch(pd, memory, access, (offset, length)) => {
                    const FOR_WRITES: u32 = 1;
                    const FLUSH: u32 = 1;
                    let mr = self.call(Call::RegisterMr(pd, memory, access)).unwrap() as *mut ibv_mr;
                    let mut range = ibv_sge { addr: (*mr).addr as u64 + offset, length, lkey: (*mr).lkey };
                    let advised =
                        status(extended.advise_mr.unwrap()(pd as _, FOR_WRITES, FLUSH, &raw mut range, 1));
                    status(ibv_dereg_mr(mr)).and(advised)
                }
                Call::DeregisterMr(mr) => status(ibv_dereg_mr(mr as _)),
                Call::AllocDm(length, log_align_req) => {
                    let mut attributes = ibv_alloc_dm_attr { length, log_align_req, comp_mask: 0 };
                    handle(extended.alloc_dm.unwrap()(self.0, &raw mut attributes))
                }
                Call::FreeDm(dm) => status(extended.free_dm.unwrap()(dm as _)),
                Call::RegisterDm(pd, dm, offset, len, access) => {
                    handle(extended.reg_dm_mr.unwrap()(pd as _, dm as _, offset as u64, len, access))
                }
                Call::MapOp(dm, operation) => handle(mlx5dv_dm_map_op_addr(dm, operation))
                    .and_then(|page| status(libc::munmap(page as _, 1))),
                Call::UmemId(memory) => self
                    .call(Call::RegisterUmem(memory, LOCAL_WRITE))
                    .map(|umem| (*(umem as *const u32)).into()),
                Call::UarPage => {
                    const NON_CACHED: u32 = 1;
                    Ok((*crate::verbs::made(mlx5dv_devx_alloc_uar(self.0 as u64, NON_CACHED))).page_id.into())
                }
                Call::Eqn => {
                    let mut eqn = 0;
                    status(mlx5dv_devx_query_eqn(self.0 as u64, 0, &raw mut eqn)).map(|_| eqn.into())
                }
                Call::Subscribe(object, types) => {
                    let types: Vec<u16> = types.iter().map(|kind| kind.0.into()).collect();
                    let (channel, bytes) =
                        (mlx5dv_devx_create_event_channel(self.0 as u64, 0), size_of_val(&*types) as u16);
                    let code = mlx5dv_devx_subscribe_devx_event(
                        channel,
                        object.unwrap_or(0),
                        bytes,
                        types.as_ptr(),
                        0,
                    );
                    mlx5dv_devx_destroy_event_channel(channel);
                    status(code)
                }
            }
        }
    }
}
