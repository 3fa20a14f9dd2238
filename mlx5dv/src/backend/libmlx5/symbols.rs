//! Opens libibverbs and libmlx5 at run time, and binds each function at the version whose ABI we declare.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::mem;
use std::sync::OnceLock;

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};

use super::sys::*;
use crate::backend::{Answer, Refusal};
use crate::error::{Error, ErrorKind, Result};

const VERBS: &str = "libibverbs.so.1";
const MLX5: &str = "libmlx5.so.1";

/// An open library. It is never closed: libibverbs keeps pointers into its providers.
#[derive(Clone, Copy)]
pub(crate) struct Loaded(*mut c_void);

impl Loaded {
    /// `packages` says where the library comes from.
    pub(crate) fn open(name: &str, packages: &str) -> Result<Self> {
        // SAFETY: the initialisers of rdma-core's libraries only register providers.
        match unsafe { Library::open(Some(name), RTLD_NOW | RTLD_LOCAL) } {
            Ok(library) => Ok(Self(library.into_raw())),
            Err(error) => {
                let cause = std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
                Err(Error::new(ErrorKind::MissingLibrary, format!("cannot load {name}: {cause}"))
                    .with_advice(format!("install rdma-core: {packages}")))
            }
        }
    }

    /// # Safety
    /// `F` is the type of that version of the function.
    pub(crate) unsafe fn function<F: Copy>(self, name: &CStr, version: &CStr) -> Option<F> {
        const { assert!(size_of::<F>() == size_of::<*mut c_void>()) };
        // SAFETY: the library is open, and both strings are terminated.
        let address = unsafe { libc::dlvsym(self.0, name.as_ptr(), version.as_ptr()) };
        // SAFETY: the caller vouches for the type, which has the size of a pointer.
        (!address.is_null()).then(|| unsafe { mem::transmute_copy(&address) })
    }
}

/// Declares [`Symbols`], with a method that calls each function or says that it is missing.
macro_rules! symbols {
    ($($library:ident $version:literal $release:literal {
        $(fn $name:ident($($argument:ident: $Argument:ty),*) $(-> $Return:ty)?;)*
    })*) => {
        /// The functions of rdma-core that were found.
        pub(crate) struct Symbols {
            $($($name: Option<unsafe extern "C" fn($($Argument),*) $(-> $Return)?>,)*)*
        }

        // Holds each signature against the header's. Constants that nothing uses are never linked.
        $($(const _: unsafe extern "C" fn($($Argument),*) $(-> $Return)? = $name;)*)*

        impl Symbols {
            fn bind(library: impl Fn(&str) -> Loaded) -> Self {
                Self {$($($name: {
                    let name = CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes());
                    // SAFETY: the signature is the header's, and the version is the one that it describes.
                    name.ok().and_then(|name| unsafe { library($library).function(name, $version) })
                },)*)*}
            }

            /// The functions that the installed release lacks.
            pub(crate) fn missing(&self) -> impl Iterator<Item = Refusal> {
                [$($((self.$name.is_none(), $library, stringify!($name), $release),)*)*]
                    .into_iter()
                    .filter(|entry| entry.0)
                    .map(|(_, library, symbol, release)| Refusal::Missing { library, symbol, release })
            }

            $($(
                /// # Safety
                /// As its manual page says.
                #[allow(unused_parens, reason = "they make the unit type of a function that returns nothing")]
                pub(crate) unsafe fn $name(&self, $($argument: $Argument),*) -> Answer<($($Return)?)> {
                    let missing = Refusal::Missing { library: $library, symbol: stringify!($name), release: $release };
                    let function = self.$name.ok_or(missing)?;
                    // SAFETY: the caller keeps the function's contract.
                    Ok(unsafe { function($($argument),*) })
                }
            )*)*
        }
    };
}

pub(crate) use symbols;

// Newer headers hide this function behind a macro, which calls one that older libraries lack.
unsafe extern "C" {
    fn mlx5dv_create_flow(
        matcher: *mut mlx5dv_flow_matcher,
        value: *mut mlx5dv_flow_match_parameters,
        count: usize,
        actions: *mut mlx5dv_flow_action_attr,
    ) -> *mut ibv_flow;
}

// Versions are those of libibverbs.map.in and libmlx5.map. Most IBVERBS_1.1 functions and `mlx5dv_init_obj`
// also exist in older versions with other structures.
symbols! {
    VERBS c"IBVERBS_1.1" 12 {
        fn ibv_get_device_list(count: *mut c_int) -> *mut *mut ibv_device;
        fn ibv_free_device_list(list: *mut *mut ibv_device);
        fn ibv_get_device_name(device: *mut ibv_device) -> *const c_char;
        fn ibv_close_device(context: *mut ibv_context) -> c_int;
        fn ibv_query_device(context: *mut ibv_context, attributes: *mut ibv_device_attr) -> c_int;
        fn ibv_query_port(context: *mut ibv_context, port: u8, attributes: *mut _compat_ibv_port_attr) -> c_int;
        fn ibv_alloc_pd(context: *mut ibv_context) -> *mut ibv_pd;
        fn ibv_dealloc_pd(pd: *mut ibv_pd) -> c_int;
        fn ibv_dereg_mr(mr: *mut ibv_mr) -> c_int;
        fn ibv_create_ah(pd: *mut ibv_pd, attributes: *mut ibv_ah_attr) -> *mut ibv_ah;
        fn ibv_destroy_ah(ah: *mut ibv_ah) -> c_int;
        fn ibv_create_cq(
            context: *mut ibv_context, slots: c_int, cookie: *mut c_void, channel: *mut ibv_comp_channel, vector: c_int
        ) -> *mut ibv_cq;
        fn ibv_destroy_cq(cq: *mut ibv_cq) -> c_int;
        fn ibv_create_qp(pd: *mut ibv_pd, attributes: *mut ibv_qp_init_attr) -> *mut ibv_qp;
        fn ibv_modify_qp(qp: *mut ibv_qp, attributes: *mut ibv_qp_attr, mask: c_int) -> c_int;
        fn ibv_destroy_qp(qp: *mut ibv_qp) -> c_int;
    }
    VERBS c"IBVERBS_1.8" 28 {
        fn ibv_reg_mr_iova2(pd: *mut ibv_pd, address: *mut c_void, len: usize, iova: u64, access: c_uint)
            -> *mut ibv_mr;
    }
    VERBS c"IBVERBS_1.10" 31 {
        fn ibv_import_device(descriptor: c_int) -> *mut ibv_context;
    }
    VERBS c"IBVERBS_1.12" 34 {
        fn ibv_reg_dmabuf_mr(pd: *mut ibv_pd, offset: u64, len: usize, iova: u64, file: c_int, access: c_int)
            -> *mut ibv_mr;
    }
    VERBS c"IBVERBS_1.13" 35 {
        fn ibv_import_dm(context: *mut ibv_context, handle: u32) -> *mut ibv_dm;
        fn ibv_unimport_dm(dm: *mut ibv_dm);
    }
    VERBS c"IBVERBS_1.11" 32 {
        fn _ibv_query_gid_ex(
            context: *mut ibv_context, port: u32, index: u32, entry: *mut ibv_gid_entry, flags: u32, size: usize
        ) -> c_int;
    }
    MLX5 c"MLX5_1.2" 15 {
        fn mlx5dv_init_obj(object: *mut mlx5dv_obj, kinds: u64) -> c_int;
    }
    MLX5 c"MLX5_1.4" 17 {
        fn mlx5dv_get_clock_info(context: *mut ibv_context, info: *mut mlx5dv_clock_info) -> c_int;
    }
    MLX5 c"MLX5_1.6" 20 {
        fn mlx5dv_create_flow_matcher(context: *mut ibv_context, attributes: *mut mlx5dv_flow_matcher_attr)
            -> *mut mlx5dv_flow_matcher;
        fn mlx5dv_destroy_flow_matcher(matcher: *mut mlx5dv_flow_matcher) -> c_int;
        fn mlx5dv_create_flow(
            matcher: *mut mlx5dv_flow_matcher, value: *mut mlx5dv_flow_match_parameters, count: usize,
            actions: *mut mlx5dv_flow_action_attr
        ) -> *mut ibv_flow;
    }
    MLX5 c"MLX5_1.7" 21 {
        fn mlx5dv_open_device(device: *mut ibv_device, attributes: *mut mlx5dv_context_attr) -> *mut ibv_context;
        fn mlx5dv_devx_general_cmd(
            context: *mut ibv_context, inbox: *const c_void, in_len: usize, outbox: *mut c_void, out_len: usize
        ) -> c_int;
        fn mlx5dv_devx_obj_create(
            context: *mut ibv_context, inbox: *const c_void, in_len: usize, outbox: *mut c_void, out_len: usize
        ) -> *mut mlx5dv_devx_obj;
        fn mlx5dv_devx_obj_modify(
            object: *mut mlx5dv_devx_obj, inbox: *const c_void, in_len: usize, outbox: *mut c_void, out_len: usize
        ) -> c_int;
        fn mlx5dv_devx_obj_query(
            object: *mut mlx5dv_devx_obj, inbox: *const c_void, in_len: usize, outbox: *mut c_void, out_len: usize
        ) -> c_int;
        fn mlx5dv_devx_obj_destroy(object: *mut mlx5dv_devx_obj) -> c_int;
        fn mlx5dv_devx_umem_reg(context: *mut ibv_context, address: *mut c_void, len: usize, access: u32)
            -> *mut mlx5dv_devx_umem;
        fn mlx5dv_devx_umem_dereg(umem: *mut mlx5dv_devx_umem) -> c_int;
        fn mlx5dv_devx_alloc_uar(context: *mut ibv_context, flags: u32) -> *mut mlx5dv_devx_uar;
        fn mlx5dv_devx_free_uar(uar: *mut mlx5dv_devx_uar);
        fn mlx5dv_devx_query_eqn(context: *mut ibv_context, vector: u32, eqn: *mut u32) -> c_int;
    }
    MLX5 c"MLX5_1.8" 22 {
        fn mlx5dv_is_supported(device: *mut ibv_device) -> bool;
        fn mlx5dv_devx_qp_query(
            qp: *mut ibv_qp, inbox: *const c_void, in_len: usize, outbox: *mut c_void, out_len: usize
        ) -> c_int;
        fn mlx5dv_devx_qp_modify(
            qp: *mut ibv_qp, inbox: *const c_void, in_len: usize, outbox: *mut c_void, out_len: usize
        ) -> c_int;
        fn mlx5dv_devx_cq_query(
            cq: *mut ibv_cq, inbox: *const c_void, in_len: usize, outbox: *mut c_void, out_len: usize
        ) -> c_int;
        fn mlx5dv_devx_cq_modify(
            cq: *mut ibv_cq, inbox: *const c_void, in_len: usize, outbox: *mut c_void, out_len: usize
        ) -> c_int;
        fn mlx5dv_devx_srq_query(
            srq: *mut ibv_srq, inbox: *const c_void, in_len: usize, outbox: *mut c_void, out_len: usize
        ) -> c_int;
        fn mlx5dv_devx_srq_modify(
            srq: *mut ibv_srq, inbox: *const c_void, in_len: usize, outbox: *mut c_void, out_len: usize
        ) -> c_int;
        fn mlx5dv_devx_wq_query(
            wq: *mut ibv_wq, inbox: *const c_void, in_len: usize, outbox: *mut c_void, out_len: usize
        ) -> c_int;
        fn mlx5dv_devx_wq_modify(
            wq: *mut ibv_wq, inbox: *const c_void, in_len: usize, outbox: *mut c_void, out_len: usize
        ) -> c_int;
        fn mlx5dv_devx_ind_tbl_query(
            table: *mut ibv_rwq_ind_table, inbox: *const c_void, in_len: usize, outbox: *mut c_void, out_len: usize
        ) -> c_int;
        fn mlx5dv_devx_ind_tbl_modify(
            table: *mut ibv_rwq_ind_table, inbox: *const c_void, in_len: usize, outbox: *mut c_void, out_len: usize
        ) -> c_int;
    }
    MLX5 c"MLX5_1.11" 25 {
        fn mlx5dv_devx_create_event_channel(context: *mut ibv_context, flags: c_uint)
            -> *mut mlx5dv_devx_event_channel;
        fn mlx5dv_devx_destroy_event_channel(channel: *mut mlx5dv_devx_event_channel);
        fn mlx5dv_devx_subscribe_devx_event(
            channel: *mut mlx5dv_devx_event_channel, object: *mut mlx5dv_devx_obj, bytes: u16, types: *mut u16,
            cookie: u64
        ) -> c_int;
        fn mlx5dv_devx_get_event(
            channel: *mut mlx5dv_devx_event_channel, event: *mut mlx5_ib_uapi_devx_async_event_hdr, len: usize
        ) -> isize;
    }
    MLX5 c"MLX5_1.19" 35 {
        fn mlx5dv_dm_map_op_addr(dm: *mut ibv_dm, op: u8) -> *mut c_void;
        fn mlx5dv_devx_umem_reg_ex(context: *mut ibv_context, input: *mut mlx5dv_devx_umem_in) -> *mut mlx5dv_devx_umem;
    }
}

impl Symbols {
    /// The first release with DevX. Functions of later ones are missed only by the calls that need them.
    const OLDEST_RELEASE: u8 = 21;

    /// Loads the libraries, once for the process.
    pub(crate) fn get() -> Result<&'static Self> {
        static SYMBOLS: OnceLock<Result<Symbols>> = OnceLock::new();
        SYMBOLS.get_or_init(Self::load).as_ref().map_err(Clone::clone)
    }

    fn load() -> Result<Self> {
        let verbs = Loaded::open(VERBS, "libibverbs1 on Debian and Ubuntu, libibverbs on Fedora and RHEL")?;
        let mlx5 =
            Loaded::open(MLX5, "ibverbs-providers on Debian and Ubuntu, libibverbs on Fedora and RHEL")?;
        let symbols = Self::bind(|library| if library == VERBS { verbs } else { mlx5 });
        let is_essential = |gap: &Refusal| matches!(gap, Refusal::Missing { release, .. } if *release <= Self::OLDEST_RELEASE);
        let gap = symbols.missing().find(is_essential);
        gap.map_or(Ok(symbols), |gap| Err(gap.of("use DevX")))
    }
}
