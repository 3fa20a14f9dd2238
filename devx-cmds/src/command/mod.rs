//! Which commands there are: as types, and at run time by name and by opcode.

mod table;

use prm_layouts::Layout;
use prm_layouts::ifc::{CmdIn, CmdOut};
use prm_layouts::reflect::LayoutInfo;
use prm_layouts::values::Opcode;

use crate::route::{Kind, Route};
use crate::text::UnknownName;

/// The opcodes that the kernel passes as general commands without checking them.
pub const UNFILTERED: std::ops::Range<u16> = 0xb00..0xd00;

/// The request layout of a firmware command.
///
/// Implement it for a layout of your own to send a command that this crate does not know.
pub trait Command: Layout {
    /// The opcode, which is filled in when the command is sent.
    const OPCODE: Opcode;
    /// The layout of the reply.
    type Reply: Layout;
    /// The way through the kernel: one of the marker types in [`route`](crate::route).
    type Route: Route;
}

/// What a [`Command`] type says, as data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CommandInfo {
    /// The opcode, which also names the command.
    pub opcode: Opcode,
    /// The layout of the request.
    pub request: &'static LayoutInfo,
    /// The layout of the reply.
    pub reply: &'static LayoutInfo,
    /// The way through the kernel.
    pub route: Kind,
}

impl CommandInfo {
    /// The facts of a command type.
    pub const fn of<C: Command>() -> Self {
        Self { opcode: C::OPCODE, request: C::INFO, reply: C::Reply::INFO, route: C::Route::KIND }
    }
}

/// Every command that has a layout. General objects have several under one opcode; their header comes first.
pub fn all() -> impl Iterator<Item = CommandInfo> + Clone {
    table::GENERIC.iter().chain(table::TYPED).copied()
}

/// The command with this opcode. One that has no layout gets the headers that all commands share.
pub fn by_opcode(opcode: Opcode) -> CommandInfo {
    let route = if UNFILTERED.contains(&opcode.0) { Kind::General } else { Kind::KernelOnly };
    let bare = CommandInfo { opcode, request: CmdIn::INFO, reply: CmdOut::INFO, route };
    all().find(|command| command.opcode == opcode).unwrap_or(bare)
}

/// The command with this name (`QUERY_HCA_CAP`), request layout (`create_sampler_obj_in`) or opcode
/// (`0x100`), in either case.
///
/// # Errors
/// No command has that name. The error suggests the closest ones.
pub fn find(name: &str) -> Result<CommandInfo, UnknownName> {
    let lower = name.to_ascii_lowercase().replace('-', "_");
    let bare = lower.strip_prefix("mlx5_cmd_op_").unwrap_or(&lower);
    let number = || {
        let (digits, radix) = bare.strip_prefix("0x").map_or((bare, 10), |digits| (digits, 16));
        u16::from_str_radix(digits, radix).ok().map(Opcode)
    };
    let has_layout = |command: &CommandInfo| {
        command.request.name == bare || command.request.name.strip_suffix("_in") == Some(bare)
    };
    let by_layout = || table::TYPED.iter().copied().find(has_layout);
    Opcode::from_name(bare).or_else(number).map(by_opcode).or_else(by_layout).ok_or_else(|| {
        UnknownName::new("command", name, Opcode::KNOWN.iter().filter_map(|opcode| opcode.name()))
    })
}

#[cfg(test)]
mod tests {
    use prm_layouts::reflect::{self, Shape};

    use super::*;

    /// Layouts with an opcode field that are no one command.
    const NOT_COMMANDS: &[&str] = &[
        // Headers that several commands share.
        "cmd_in",
        "modify_qp_in",
        // No open header gives their opcodes.
        "query_other_hca_cap_in",
        "modify_other_hca_cap_in",
        // A reply whose header was copied from its request.
        "query_scheduling_element_out",
    ];

    fn starts_with_opcode(layout: &LayoutInfo) -> bool {
        layout.fields.first().is_some_and(|first| match first.shape {
            Shape::Layout(inner) => !layout.is_union && starts_with_opcode(inner),
            _ => first.name == "opcode" && first.offset == 0 && first.bits == 16,
        })
    }

    #[test]
    fn every_command_layout_is_in_the_table() {
        let missed: Vec<_> = reflect::layouts()
            .filter(|layout| starts_with_opcode(layout) && !NOT_COMMANDS.contains(&layout.name))
            .filter(|layout| all().all(|command| command.request.name != layout.name))
            .map(|layout| layout.name)
            .collect();
        assert_eq!(missed, [""; 0]);
        assert!(all().all(|command| starts_with_opcode(command.request)));
    }

    #[test]
    fn an_opcode_has_one_route() {
        for command in all() {
            assert_eq!(command.route, by_opcode(command.opcode).route, "{}", command.request.name);
        }
    }

    #[test]
    fn commands_are_found_by_name_layout_and_number() {
        for name in ["2ERR_QP", "2err-qp", "qp_2err", "qp_2err_in", "0x507", "MLX5_CMD_OP_2ERR_QP"] {
            assert_eq!(find(name).unwrap().request.name, "qp_2err_in", "{name}");
        }
        assert_eq!(find("create_general_object").unwrap().request.name, "general_obj_in_cmd_hdr");
        assert_eq!(find("create_sampler_obj").unwrap().opcode, Opcode::CREATE_GENERAL_OBJECT);
        assert_eq!(find("0xc00").unwrap().route, Kind::General);
        assert_eq!(find("0xd00").unwrap().route, Kind::KernelOnly);
        assert_eq!(find("QUERY_HCA_CAPS").unwrap_err().suggestions()[0], "QUERY_HCA_CAP");
    }
}
