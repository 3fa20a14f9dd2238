//! The address of a queue pair or DC target, and the forms in which it travels.

use prm_layouts::ids::Qpn;
use prm_layouts::values::Mtu;
use serde::{Deserialize, Serialize};
use zerocopy::big_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::device::LocalAddress;
use crate::error::{Error, Result};
use crate::values::Gid;

/// Packets are numbered in 24 bits.
pub(crate) const PSN_MASK: u32 = 0xff_ffff;
const VERSION: u8 = 1;

/// All that a peer needs to reach a queue pair or a DC target.
///
/// It travels by serde or as [bytes](Self::to_bytes). Both forms start with a version, and are checked when
/// they are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "Fields", try_from = "Fields")]
#[non_exhaustive]
pub struct Endpoint {
    /// Its GID, which makes the route global. Ethernet always needs one.
    #[doc(alias = "dgid")]
    pub gid: Option<Gid>,
    /// Its InfiniBand address within the subnet; 0 on Ethernet.
    #[doc(alias = "dlid")]
    pub lid: u16,
    /// Its port.
    pub port: u8,
    /// The number of the queue pair or DC target.
    #[doc(alias("dest_qp_num", "remote_qpn"))]
    pub qpn: Qpn,
    /// The 24-bit sequence number of the first packet that it sends. Only RC and UC need it.
    #[doc(alias("sq_psn", "rq_psn"))]
    pub psn: u32,
    /// The largest MTU that it takes.
    pub mtu: Mtu,
}

impl Endpoint {
    /// The length of [`to_bytes`](Self::to_bytes).
    pub const BYTES: usize = size_of::<Packed>();

    /// The endpoint of a queue pair that other software has made. It starts on port 1, with PSN 0 and an MTU of
    /// 1024 bytes.
    pub fn new(gid: Option<Gid>, lid: u16, qpn: Qpn) -> Self {
        Self { gid, lid, port: 1, qpn, psn: 0, mtu: Mtu::B1024 }
    }

    pub(crate) fn of(local: &LocalAddress, qpn: Qpn, psn: u32) -> Self {
        let (port, gid) = (local.port, local.is_global.then_some(local.gid.gid));
        Self { gid, lid: port.lid, port: port.number, qpn, psn, mtu: port.active_mtu }
    }

    /// Whether it is reached by GID.
    pub fn is_global(&self) -> bool {
        self.gid.is_some()
    }

    /// The same endpoint, reached by LID alone, which saves 40 bytes a packet within an InfiniBand subnet.
    ///
    /// # Errors
    /// `InvalidInput` if it has no LID, as on Ethernet.
    pub fn to_local(self) -> Result<Self> {
        if self.lid == 0 {
            return Err(Error::invalid(format!("QP {} has no LID, so only its GID reaches it", self.qpn)));
        }
        Ok(Self { gid: None, ..self })
    }

    /// A fixed form, as for a connection's private data.
    pub fn to_bytes(&self) -> [u8; Self::BYTES] {
        zerocopy::transmute!(Packed {
            version: VERSION,
            is_global: self.is_global().into(),
            port: self.port,
            reserved: 0,
            lid: self.lid.into(),
            mtu: mtu_bytes(self.mtu).into(),
            qpn: self.qpn.get().into(),
            psn: self.psn.into(),
            gid: self.gid.map_or_else(Default::default, |gid| gid.0),
        })
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote at the start of `bytes`.
    ///
    /// # Errors
    /// `InvalidInput` if there are too few bytes, they are of another version, or the QPN, PSN or MTU is out of range.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let (packed, _) = Packed::read_from_prefix(bytes).map_err(|_| {
            Error::invalid(format!("an endpoint has {} bytes, not {}", Self::BYTES, bytes.len()))
        })?;
        Version::try_from(packed.version)?;
        let Packed { port, lid, mtu, qpn, psn, gid, .. } = packed;
        let gid = (packed.is_global != 0).then_some(Gid(gid));
        Self::checked(gid, lid.get(), port, qpn.get(), psn.get(), mtu.get())
    }

    fn checked(gid: Option<Gid>, lid: u16, port: u8, qpn: u32, psn: u32, mtu: u16) -> Result<Self> {
        if psn > PSN_MASK {
            return Err(Error::invalid(format!("the PSN {psn:#x} has more than 24 bits")));
        }
        let mut codes = (Mtu::B256.0..=Mtu::B4096.0).map(Mtu);
        let mtu = codes.find(|&code| mtu_bytes(code) == mtu).ok_or_else(|| {
            Error::invalid(format!("an MTU is 256, 512, 1024, 2048 or 4096 bytes, not {mtu}"))
        })?;
        Ok(Self { gid, lid, port, qpn: Qpn::new(qpn)?, psn, mtu })
    }
}

fn mtu_bytes(mtu: Mtu) -> u16 {
    mtu.bytes().unwrap_or(0) as u16
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Packed {
    version: u8,
    is_global: u8,
    port: u8,
    reserved: u8,
    lid: U16,
    mtu: U16,
    qpn: U32,
    psn: U32,
    gid: [u8; 16],
}

/// Checked as soon as it is read, so that a later form is not mistaken for a broken one.
#[derive(Serialize, Deserialize)]
#[serde(try_from = "u8")]
struct Version(u8);

impl TryFrom<u8> for Version {
    type Error = Error;

    fn try_from(version: u8) -> Result<Self> {
        if version == VERSION {
            return Ok(Self(version));
        }
        Err(Error::invalid(format!("the endpoint is of version {version}, and this library reads {VERSION}")))
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename = "Endpoint")]
struct Fields {
    version: Version,
    gid: Option<String>,
    lid: u16,
    port: u8,
    qpn: u32,
    psn: u32,
    mtu: u16,
}

impl From<Endpoint> for Fields {
    fn from(Endpoint { gid, lid, port, qpn, psn, mtu }: Endpoint) -> Self {
        let (version, gid) = (Version(VERSION), gid.map(|gid| gid.to_string()));
        Self { version, gid, lid, port, qpn: qpn.get(), psn, mtu: mtu_bytes(mtu) }
    }
}

impl TryFrom<Fields> for Endpoint {
    type Error = Error;

    fn try_from(Fields { gid, lid, port, qpn, psn, mtu, .. }: Fields) -> Result<Self> {
        Self::checked(gid.map(|gid| gid.parse()).transpose()?, lid, port, qpn, psn, mtu)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const JSON: &str =
        r#"{"version":1,"gid":"::ffff:192.0.2.7","lid":9,"port":2,"qpn":4660,"psn":77,"mtu":2048}"#;

    fn sample() -> Endpoint {
        let (gid, qpn) = ("192.0.2.7".parse().ok(), Qpn::new(0x1234).unwrap());
        Endpoint { gid, lid: 9, port: 2, qpn, psn: 77, mtu: Mtu::B2048 }
    }

    #[test]
    fn both_forms_are_fixed() {
        let bytes =
            *b"\x01\x01\x02\0\0\x09\x08\0\0\0\x12\x34\0\0\0\x4d\0\0\0\0\0\0\0\0\0\0\xff\xff\xc0\0\x02\x07";
        assert_eq!((serde_json::to_string(&sample()).unwrap(), sample().to_bytes()), (JSON.into(), bytes));
        for endpoint in [sample(), sample().to_local().unwrap()] {
            let text = serde_json::to_string(&endpoint).unwrap();
            assert_eq!(serde_json::from_str::<Endpoint>(&text).unwrap(), endpoint);
            assert_eq!(Endpoint::from_bytes(&endpoint.to_bytes()).unwrap(), endpoint);
        }
    }

    #[test]
    fn a_bad_form_is_refused_with_its_cause() {
        for (text, cause) in [
            (r#"{"version":2,"route":[]}"#.into(), "version 2"),
            (JSON.replace("4660", "16777216"), "QP number"),
            (JSON.replace("77", "16777216"), "PSN"),
            (JSON.replace("2048", "1500"), "not 1500"),
            (JSON.replace("::ffff:", "x"), "not a GID"),
        ] {
            let error = serde_json::from_str::<Endpoint>(&text).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
        assert!(Endpoint::from_bytes(&[1; 31]).unwrap_err().message().contains("32 bytes, not 31"));
        assert!(Endpoint::from_bytes(&[0; 32]).unwrap_err().message().contains("version 0"));
        assert!(Endpoint { lid: 0, ..sample() }.to_local().unwrap_err().message().contains("no LID"));
    }
}
