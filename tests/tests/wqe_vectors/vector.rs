//! One line of a vector file.

use mlx5dv::{Remote, Sge};
use prm_layouts::ids::MemoryKey;
use serde::Deserialize;

#[derive(Debug, Deserialize)]
pub(crate) struct Vector {
    pub(crate) name: String,
    pub(crate) inputs: Inputs,
    output: Outputs,
}

impl Vector {
    /// What the classic calls wrote, or else `ibv_wr_*`.
    pub(crate) fn expected(&self) -> &Output {
        self.output.classic.as_ref().or(self.output.wr.as_ref()).expect("the vector has no output")
    }
}

/// A 64-bit number, as a hex string.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Wide(pub(crate) u64);

impl TryFrom<String> for Wide {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.strip_prefix("0x")
            .map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16))
            .map(Self)
    }
}

/// An input that nothing here knows is one that cannot be expressed, so it fails the case.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Inputs {
    pub(crate) queue: String,
    pub(crate) index: u32,
    pub(crate) ring_slots: u32,
    pub(crate) qpn: u32,
    pub(crate) op: String,
    pub(crate) copies: usize,
    pub(crate) signalled: bool,
    pub(crate) solicited: bool,
    pub(crate) fence: bool,
    pub(crate) inline: bool,
    pub(crate) sges: Vec<Piece>,
    pub(crate) max_sge: usize,
    pub(crate) imm: u32,
    pub(crate) invalidate_rkey: u32,
    pub(crate) remote_addr: Wide,
    pub(crate) rkey: u32,
    pub(crate) compare: Wide,
    pub(crate) swap: Wide,
    pub(crate) add: Wide,
    pub(crate) remote_qpn: u32,
    pub(crate) qkey: u32,
    pub(crate) ah: crate::addressed::Route,
    pub(crate) dctn: u32,
    pub(crate) dc_key: Wide,
    pub(crate) checksum: bool,
    pub(crate) min_inline: usize,
    pub(crate) mss: u16,
    /// The headers of a TSO, in hex.
    pub(crate) header: String,
    /// The buffer that a memcpy lends the adapter.
    pub(crate) scratch: Option<Piece>,
    pub(crate) key: Option<crate::offloads::KeyChange>,
    /// An empty, signalled SEND follows under the same doorbell.
    pub(crate) then_send: bool,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Piece {
    pub(crate) addr: Wide,
    pub(crate) length: usize,
    pub(crate) lkey: u32,
    #[serde(default)]
    pub(crate) data: String,
}

impl Piece {
    pub(crate) fn sge(&self) -> Sge {
        Sge::new(self.addr.0, self.length, MemoryKey::new(self.lkey)).unwrap()
    }
}

impl Inputs {
    pub(crate) fn sges(&self) -> Vec<Sge> {
        self.sges.iter().map(Piece::sge).collect()
    }

    /// The bytes of all pieces, where the vector gives them.
    pub(crate) fn data(&self) -> Vec<u8> {
        self.sges.iter().flat_map(|piece| hex::decode(&piece.data).unwrap()).collect()
    }

    pub(crate) fn remote(&self) -> Remote {
        Remote { address: self.remote_addr.0, key: MemoryKey::new(self.rkey) }
    }
}

#[derive(Debug, Deserialize)]
struct Outputs {
    classic: Option<Output>,
    wr: Option<Output>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Output {
    pub(crate) slots: usize,
    pub(crate) stride: usize,
    /// Hex, in which `..` stands for any byte.
    pub(crate) wqe: String,
    pub(crate) dbrec: String,
    #[serde(default)]
    pub(crate) uar_offset: usize,
    #[serde(default)]
    pub(crate) uar_bytes: usize,
    #[serde(default)]
    pub(crate) doorbell: String,
}
