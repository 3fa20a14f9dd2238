//! The ways a command can take through the kernel, which passes each opcode by one entry point only.
//!
//! Three commands go two ways. SET_FLOW_TABLE_ENTRY, SET_L2_TABLE_ENTRY and ADD_VXLAN_UDP_DPORT are typed
//! [`Create`]; to modify with them, send their bytes.

/// A route as a type, so that a command given to the wrong entry point does not compile.
pub trait Route: sealed::Sealed {
    /// The same route as a value.
    const KIND: Kind;
}

/// The routes of general commands, which belong to no object: [`Info`] and [`General`].
pub trait Standalone: Route {}

impl Standalone for Info {}
impl Standalone for General {}

mod sealed {
    pub trait Sealed {}
}

macro_rules! routes {
    ($($(#[$doc:meta])* $Name:ident = $text:literal,)*) => {
        /// A route as a value.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Kind {
            $($(#[$doc])* $Name,)*
        }

        impl std::fmt::Display for Kind {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self {
                    $(Self::$Name => $text,)*
                })
            }
        }

        $(
            $(#[$doc])*
            #[derive(Clone, Copy, Debug)]
            pub enum $Name {}

            impl sealed::Sealed for $Name {}

            impl Route for $Name {
                const KIND: Kind = Kind::$Name;
            }
        )*
    };
}

routes! {
    /// A general command that only reports. A few of them reset the counters they report if `clear` is set.
    #[doc(alias = "mlx5dv_devx_general_cmd")]
    Info = "info",
    /// A general command that may change the adapter.
    #[doc(alias = "mlx5dv_devx_general_cmd")]
    General = "general",
    /// Creates an object, which the kernel destroys with its handle.
    #[doc(alias = "mlx5dv_devx_obj_create")]
    Create = "create",
    /// Changes the object of a handle.
    #[doc(alias = "mlx5dv_devx_obj_modify")]
    Modify = "modify",
    /// Reads the object of a handle.
    #[doc(alias = "mlx5dv_devx_obj_query")]
    Query = "query",
    /// The kernel keeps the command to itself, and answers EINVAL.
    KernelOnly = "kernel-only",
}
