//! Firmware commands on the queues that verbs has made.

use std::ffi::{c_int, c_void};
use std::ptr::NonNull;

use devx_cmds::route::{Modify, Query};
use devx_cmds::{Command, Reply, Request, exchange};
use prm_layouts::ids::{Cqn, Qpn, Srqn};

use super::Pointer;
use super::objects::{check_context, libmlx5};
use super::pointer::not_null;
use crate::backend::libmlx5::{Symbols, direct_view, status, sys};
use crate::backend::{Answer, Refusal};
use crate::device::Device;
use crate::error::Result;
use crate::ethernet::{IndirectionTable, WorkQueue};
use crate::raw::{CompletionRing, QpRings, Srq};

/// A function such as `mlx5dv_devx_qp_query`.
type Call = unsafe fn(&Symbols, *mut c_void, &[u8], &mut [u8]) -> Answer<c_int>;
/// Finds the number of an object of one kind.
type Number<N> = unsafe fn(&Symbols, *mut c_void) -> Answer<N>;

macro_rules! call {
    ($function:ident) => {
        |symbols, object, inbox, outbox| {
            let (from, to) = (inbox.as_ptr().cast(), outbox.as_mut_ptr().cast());
            // SAFETY: the caller vouches for the object and the command, and each length is that of its mailbox.
            unsafe { symbols.$function(object.cast(), from, inbox.len(), to, outbox.len()) }
        }
    };
}

/// The body of a constructor, for a pointer to a `$Struct`.
macro_rules! object {
    ($device:ident, $pointer:ident: $Struct:ident, $query:ident, $modify:ident, $number:ident) => {{
        let (device, pointer) = ($device.clone(), not_null::<sys::$Struct>($pointer, stringify!($Struct))?);
        // SAFETY: the caller vouches for the object.
        check_context(&device, unsafe { pointer.as_ref().context }, stringify!($Struct))?;
        device.check_devx()?;
        Ok(Self {
            device,
            pointer: pointer.cast(),
            query: call!($query),
            modify: call!($modify),
            number: $number,
        })
    }};
}

/// A queue or table of verbs, for firmware commands that verbs has no call for. `N` is the type of its
/// [number](Self::number). Verbs goes on using it, and destroys it.
///
/// ```no_run
/// use std::ffi::c_void;
///
/// use mlx5dv::prm_layouts::ifc::QueryQpIn;
/// use mlx5dv::{Device, Result, verbs};
///
/// /// `qp` is a live `ibv_qp` of the device's context.
/// unsafe fn udp_source_port(device: &Device, qp: *mut c_void) -> Result<u16> {
///     let qp = unsafe { verbs::Object::qp(device, qp)? };
///     let reply = qp.query(*QueryQpIn::default().set_qpn(qp.number()?))?;
///     Ok(reply.qpc().primary_address_path().udp_sport())
/// }
/// ```
#[derive(Debug)]
pub struct Object<N> {
    device: Device,
    pointer: NonNull<c_void>,
    query: Call,
    modify: Call,
    number: Number<N>,
}

// SAFETY: rdma-core lets any thread make control-path calls on an object at any time.
unsafe impl<N> Send for Object<N> {}
// SAFETY: as above.
unsafe impl<N> Sync for Object<N> {}

impl Object<Qpn> {
    /// An `ibv_qp`. A raw packet one takes the commands of its SQ, RQ, TIS and TIR instead, and a DC target those of
    /// a DCT.
    ///
    /// # Errors
    /// As for [`adopt_pd`](super::adopt_pd) and [`Device::check_devx`].
    ///
    /// # Safety
    /// The object lives until the result has been dropped.
    #[doc(alias("mlx5dv_devx_qp_query", "mlx5dv_devx_qp_modify"))]
    pub unsafe fn qp(device: &Device, qp: impl Pointer<QpRings>) -> Result<Self> {
        // SAFETY: it is given that object.
        let number: Number<_> = |_, qp| Ok(Qpn::new(unsafe { (*qp.cast::<sys::ibv_qp>()).qp_num })?);
        object!(device, qp: ibv_qp, mlx5dv_devx_qp_query, mlx5dv_devx_qp_modify, number)
    }
}

impl Object<Cqn> {
    /// An `ibv_cq`.
    ///
    /// libmlx5 tells its [number](Self::number) only through `mlx5dv_init_obj`, after which it no longer removes the CQEs
    /// of a queue pair that is reset or destroyed: poll them first. The context of a queue pair has the number too.
    ///
    /// # Errors
    /// As for [`qp`](Object::qp).
    ///
    /// # Safety
    /// As for `qp`.
    #[doc(alias("mlx5dv_devx_cq_query", "mlx5dv_devx_cq_modify"))]
    pub unsafe fn cq(device: &Device, cq: impl Pointer<CompletionRing>) -> Result<Self> {
        let number: Number<_> = |symbols, cq| {
            // SAFETY: it is given that object.
            Ok(Cqn::new(unsafe { direct_view!(symbols, cq, MLX5DV_OBJ_CQ, mlx5dv_cq, cq.cast()) }?.cqn)?)
        };
        object!(device, cq: ibv_cq, mlx5dv_devx_cq_query, mlx5dv_devx_cq_modify, number)
    }
}

impl Object<Srqn> {
    /// An `ibv_srq`. A plain one is an RMP to firmware.
    ///
    /// # Errors
    /// As for [`qp`](Object::qp).
    ///
    /// # Safety
    /// As for `qp`.
    #[doc(alias("mlx5dv_devx_srq_query", "mlx5dv_devx_srq_modify"))]
    pub unsafe fn srq(device: &Device, srq: impl Pointer<Srq>) -> Result<Self> {
        let number: Number<_> = |symbols, srq| {
            let mut view =
                sys::mlx5dv_srq { comp_mask: sys::MLX5DV_SRQ_MASK_SRQN.into(), ..Default::default() };
            let mut request = sys::mlx5dv_obj::default();
            (request.srq.in_, request.srq.out) = (srq.cast(), &raw mut view);
            // SAFETY: it is given that object, and the structures are the header's.
            status(unsafe { symbols.mlx5dv_init_obj(&raw mut request, sys::MLX5DV_OBJ_SRQ.into())? })?;
            Ok(Srqn::new(view.srqn)?)
        };
        object!(device, srq: ibv_srq, mlx5dv_devx_srq_query, mlx5dv_devx_srq_modify, number)
    }
}

/// The commands of these take a plain number.
impl Object<u32> {
    /// An `ibv_wq`, which is an RQ to firmware.
    ///
    /// # Errors
    /// As for [`qp`](Object::qp).
    ///
    /// # Safety
    /// As for `qp`.
    #[doc(alias("mlx5dv_devx_wq_query", "mlx5dv_devx_wq_modify"))]
    pub unsafe fn wq(device: &Device, wq: impl Pointer<WorkQueue>) -> Result<Self> {
        // SAFETY: it is given that object.
        let number: Number<_> = |_, wq| Ok(unsafe { (*wq.cast::<sys::ibv_wq>()).wq_num });
        object!(device, wq: ibv_wq, mlx5dv_devx_wq_query, mlx5dv_devx_wq_modify, number)
    }

    /// An `ibv_rwq_ind_table`, which is an RQT to firmware.
    ///
    /// # Errors
    /// As for [`qp`](Object::qp).
    ///
    /// # Safety
    /// As for `qp`.
    #[doc(alias("mlx5dv_devx_ind_tbl_query", "mlx5dv_devx_ind_tbl_modify"))]
    pub unsafe fn indirection_table(device: &Device, table: impl Pointer<IndirectionTable>) -> Result<Self> {
        let number: Number<_> = |_, table| {
            // SAFETY: it is given that object.
            Ok(unsafe { (*table.cast::<sys::ibv_rwq_ind_table>()).ind_tbl_num }.cast_unsigned())
        };
        object!(device, table: ibv_rwq_ind_table, mlx5dv_devx_ind_tbl_query, mlx5dv_devx_ind_tbl_modify, number)
    }
}

impl<N> Object<N> {
    /// The number by which commands name it.
    ///
    /// # Errors
    /// `System` if libmlx5 does not tell it.
    pub fn number(&self) -> Result<N> {
        // SAFETY: the object is live, and of the kind that the function was chosen for.
        unsafe { (self.number)(libmlx5(&self.device)?.symbols, self.pointer.as_ptr()) }
            .map_err(|refusal| refusal.of("find the number of a verbs object"))
    }

    /// Sends a command that reads the object. The command must carry the object's number.
    ///
    /// # Errors
    /// As for [`Device::ask`]. The kernel refuses a command for another object with EINVAL.
    pub fn query<C: Command<Route = Query>>(
        &self,
        request: impl Into<Request<C>>,
    ) -> Result<Reply<C::Reply>> {
        // SAFETY: the kernel passes only queries this way.
        unsafe { self.send(self.query, request) }
    }

    /// Sends a command that changes the object. The command must carry the object's number.
    ///
    /// # Errors
    /// As for [`query`](Self::query).
    ///
    /// # Safety
    /// The command must not make the adapter touch memory that it has not been lent. Neither libmlx5 nor the kernel
    /// learns of the change, so it must leave true what they rely on, such as the place and size of a ring.
    pub unsafe fn modify<C: Command<Route = Modify>>(
        &self,
        request: impl Into<Request<C>>,
    ) -> Result<Reply<C::Reply>> {
        // SAFETY: the caller vouches for the command.
        unsafe { self.send(self.modify, request) }
    }

    /// # Safety
    /// As for [`modify`](Self::modify).
    unsafe fn send<C: Command>(&self, call: Call, request: impl Into<Request<C>>) -> Result<Reply<C::Reply>> {
        let symbols = libmlx5(&self.device)?.symbols;
        let sent = exchange(request, |inbox, outbox| {
            // SAFETY: the object is live and of the call's kind, and the caller vouches for the command.
            unsafe { call(symbols, self.pointer.as_ptr(), inbox, outbox) }
                .and_then(status)
                .map_err(Refusal::errno)
        });
        Ok(sent.map_err(|error| self.device.explain(error))?.1)
    }
}
