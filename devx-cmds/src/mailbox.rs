//! The bytes of a request or reply, read by the layout that its opcode implies.

use std::fmt;

use prm_layouts::Layout;
use prm_layouts::ifc::{CmdIn, CmdOut, QpContextExtension};
use prm_layouts::reflect::LayoutInfo;
use prm_layouts::values::{CapType, Opcode, Status};

use crate::caps::{HEADER_BYTES, Page};
use crate::fields::{self, Field};
use crate::request::padded;
use crate::{command, explain};

/// Which way a mailbox travels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    /// To the adapter: the inbox.
    Request,
    /// From the adapter: the outbox.
    Reply,
}

/// One side of a command. It displays as the command's name and the fields that are not zero.
#[derive(Clone, Copy, Debug)]
pub struct Mailbox<'a> {
    opcode: Opcode,
    layout: &'static LayoutInfo,
    page: Option<Page>,
    bytes: &'a [u8],
}

impl<'a> Mailbox<'a> {
    /// A request, by the opcode that it starts with.
    pub fn request(inbox: &'a [u8]) -> Self {
        Self::answering(inbox, Direction::Request, inbox)
    }

    /// The reply to `inbox`.
    pub fn reply(inbox: &[u8], outbox: &'a [u8]) -> Self {
        Self::answering(inbox, Direction::Reply, outbox)
    }

    /// A mailbox of which only the command is known.
    pub fn new(opcode: Opcode, direction: Direction, bytes: &'a [u8]) -> Self {
        let command = command::by_opcode(opcode);
        let layout = if direction == Direction::Request { command.request } else { command.reply };
        Self { opcode, layout, page: None, bytes }
    }

    fn answering(inbox: &[u8], direction: Direction, bytes: &'a [u8]) -> Self {
        let header: CmdIn = padded(inbox);
        let has_page = match direction {
            Direction::Request => header.opcode() == Opcode::SET_HCA_CAP,
            Direction::Reply => {
                header.opcode() == Opcode::QUERY_HCA_CAP && padded::<CmdOut>(bytes).status() == Status::OK
            }
        };
        let page = Page::from_cap_type(CapType::from_op_mod(header.op_mod()).0).filter(|_| has_page);
        Self { page, ..Self::new(header.opcode(), direction, bytes) }
    }

    /// Reads the bytes by another layout, as for a general object of a known type.
    #[must_use]
    pub fn with_layout(self, layout: &'static LayoutInfo) -> Self {
        Self { layout, ..self }
    }

    /// The layout that the bytes are read by.
    pub fn layout(&self) -> &'static LayoutInfo {
        self.layout
    }

    /// Every field. A capability page is read as the page that the request names, and what follows a request with
    /// `qpc_ext` as the extension of its context.
    pub fn fields(&self) -> Vec<Field> {
        let Some((page, (header, body))) = self.page.zip(self.bytes.split_at_checked(HEADER_BYTES)) else {
            return self.extended_fields().unwrap_or_else(|| fields::read(self.layout, self.bytes));
        };
        let body = fields::read(page.layout(), body).into_iter();
        let body = body.map(|field| field.within("capability", header.len() * 8));
        fields::read(self.layout, header).into_iter().chain(body).collect()
    }

    /// The extension stands where a list of pages otherwise would.
    fn extended_fields(&self) -> Option<Vec<Field>> {
        self.layout.field("qpc_ext")?;
        let (head, rest) = self.bytes.split_at_checked(self.layout.size())?;
        let (extension, pages) = rest.split_at_checked(QpContextExtension::SIZE)?;
        let mut all = fields::read(self.layout, head);
        all.iter().find(|field| field.path == "qpc_ext" && !field.is_zero())?;
        let pages = fields::read(self.layout, &[head, pages].concat()).into_iter();
        let pages = pages.filter(|field| field.offset >= head.len() * 8);
        let extension = fields::read(QpContextExtension::INFO, extension).into_iter();
        all.extend(extension.map(|field| field.within("qpc_data_extension", head.len() * 8)));
        all.extend(pages.map(|field| Field { offset: field.offset + QpContextExtension::SIZE * 8, ..field }));
        Some(all)
    }
}

impl fmt::Display for Mailbox<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&explain::command_name(self.opcode))?;
        for field in self.fields().iter().filter(|field| field.path != "opcode") {
            match (field.value_name, field.number()) {
                (Some(name), _) if !field.is_zero() || field.path == "status" => {
                    write!(f, " {}={name}", field.path)?
                }
                _ if field.is_zero() => {}
                (_, Some(number @ 10..)) => write!(f, " {}={number:#x}", field.path)?,
                _ => write!(f, " {}={field}", field.path)?,
            }
        }
        Ok(())
    }
}
