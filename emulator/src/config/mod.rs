//! Which adapter to emulate, and how: the text after `emu:` in a device name.

mod recorded;

use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use prm_layouts::values::InlineDemand;

use crate::features::{self, Feature};
use crate::profile::Profile;
use crate::snapshot::RecordedCaps;
use crate::{Injection, InjectionError};

/// The longest configuration text, in bytes.
const MAX_TEXT: usize = 8192;

/// A profile and its options, parsed from `[PROFILE][,key=value...]`. A comma within a value is written `\,`.
///
/// ```
/// let config: devx_emulator::Config = "cx6dx,blueflame=off".parse()?;
/// # Ok::<(), devx_emulator::ConfigError>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub(crate) profile: Profile,
    /// Whether it was named, and is not the default or the nearest to a snapshot.
    pub(crate) names_profile: bool,
    /// The options that were given, which override a snapshot.
    given: Vec<(&'static str, String)>,
    pub(crate) caps: Option<PathBuf>,
    pub(crate) recorded: Option<Arc<RecordedCaps>>,
    pub(crate) blueflame: bool,
    pub(crate) devx: Devx,
    pub(crate) link_layer: LinkLayer,
    /// The largest IP packet on Ethernet, until a driver sets another.
    pub(crate) mtu: u16,
    pub(crate) memic_endian: Endian,
    /// In place of the profile's, for an adapter that shares another's device memory.
    pub(crate) memic_widths: Option<MemicWidths>,
    /// Whether a driver may ask for 8-byte atomic replies in host order.
    pub(crate) host_order_atomics: bool,
    pub(crate) link: Option<PathBuf>,
    pub(crate) capture: Option<PathBuf>,
    pub(crate) replay: Option<PathBuf>,
    /// Whether each frame's Ethernet header must be inline in its WQE. If it is left to the vport, it must.
    pub(crate) inline: InlineDemand,
    pub(crate) role: Role,
    pub(crate) roce: bool,
    pub(crate) events: UserEvents,
    /// `None` leaves it to the profile.
    pub(crate) odp: Option<Odp>,
    pub(crate) without: Vec<Feature>,
    /// Whether the function sends through a bond of two ports, both of which lead to the one wire.
    pub(crate) lag: bool,
    /// Whether the adapter has ports to bond, even if they are not.
    has_lag_ports: bool,
    pub(crate) host: Host,
    pub(crate) impairments: Impairments,
    pub(crate) faults: Vec<Injection>,
}

/// The operand sizes of each operation on device memory, by its number. Bit n stands for 2^n bytes.
pub(crate) type MemicWidths = [u8; 2];

/// How many user contexts the firmware grants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Devx {
    On,
    /// Only the one that Linux takes for itself, through which anyone may query capabilities.
    Off,
    /// None, as with UCTX_EN turned off.
    Absent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LinkLayer {
    Ethernet,
    InfiniBand,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Endian {
    Big,
    Little,
}

/// What the PCI function is to its host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Physical,
    /// A virtual function to which nobody has assigned a MAC address.
    Virtual,
    /// A port of a bond, whose interface has the address of another.
    Bonded,
    /// The uplink of the adapter's switch, which is in switchdev mode.
    Switchdev,
}

/// Which events firmware lets programs subscribe to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum UserEvents {
    All,
    /// It has no page of events, so Linux goes by a list of its own.
    Legacy,
    /// Its page offers no event of an object.
    None,
}

/// The schemes of on-demand paging that firmware offers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Odp {
    Off,
    /// A page fault names a WQE, or a peer's request.
    Transport,
    /// The driver may also choose page faults that name a key and an address.
    Memory,
}

/// What only the front in this process can play. Behind PCI, the real kernel decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Host {
    /// The major and minor version of Linux.
    pub(crate) kernel: (u16, u16),
    pub(crate) addresses: Addresses,
    /// Whether the kernel grants the process CAP_NET_RAW.
    pub(crate) net_raw: bool,
    /// Whether the adapter's clock has been set to the time of day, and stamps completions with nothing else.
    pub(crate) real_time_clock: bool,
}

impl Default for Host {
    fn default() -> Self {
        Self { kernel: (6, 17), addresses: Addresses::Both, net_raw: true, real_time_clock: false }
    }
}

/// The IP addresses of the port's interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Addresses {
    Both,
    Ipv4,
    /// The link-local one alone.
    Ipv6,
    None,
}

/// The chance, from 0 to 1, of each mishap befalling an RDMA packet.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Impairments {
    pub(crate) loss: f64,
    pub(crate) reorder: f64,
    pub(crate) duplicate: f64,
    pub(crate) seed: u64,
}

/// Why a configuration text was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// The text is over the limit.
    #[error("the emulator's options are longer than {MAX_TEXT} bytes")]
    TooLong,
    /// The first item is neither a profile nor an option.
    #[error("unknown emulator profile {0:?}; the profiles are cx7, cx6dx and cx5")]
    UnknownProfile(String),
    /// No option has this key.
    #[error("unknown emulator option {0:?}; the options are {keys}", keys = keys())]
    UnknownOption(String),
    /// What follows a path is no option, so the path may have a comma in it.
    #[error("unknown emulator option {0:?}; if it is part of the path before it, write the comma as \\,")]
    CommaInPath(String),
    /// An option was given twice.
    #[error("emulator option {0} is given twice")]
    Repeated(&'static str),
    /// An option's value is missing or is not one that it takes.
    #[error("emulator option {key} takes {expected}, not {value:?}")]
    #[non_exhaustive]
    BadValue {
        /// The option.
        key: &'static str,
        /// What it takes.
        expected: &'static str,
        /// What it was given.
        value: String,
    },
    /// An option about Ethernet was combined with `link-layer=ib`.
    #[error("emulator option {0} is about Ethernet, so it cannot go with link-layer=ib")]
    NeedsEthernet(&'static str),
    /// An option about Ethernet was combined with the snapshot of an InfiniBand port.
    #[error(
        "emulator option {0} is about Ethernet, and the snapshot is of an InfiniBand port; add link-layer=eth"
    )]
    RecordedInfiniBand(&'static str),
    /// The snapshot lacks the page that says which others there are.
    #[error("the snapshot lacks the current values of the general page")]
    NoGeneralPage,
    /// A `fault` option makes no sense.
    #[error(transparent)]
    Fault(#[from] InjectionError),
}

struct Setting {
    key: &'static str,
    expected: &'static str,
    apply: fn(&mut Config, &str) -> Option<()>,
}

macro_rules! settings {
    ($($key:literal, $expected:expr, $($field:ident).+ = $parse:expr;)*) => {
        const SETTINGS: &[Setting] = &[$(Setting {
            key: $key,
            expected: $expected,
            apply: |config, text| ($parse)(text).map(|value| config.$($field).+ = value),
        }),*];
    };
}

/// The one option that may be repeated.
const FAULT: &str = "fault";

const CHANCE: &str = "a chance from 0 to 1, or a percentage such as 5%";

settings! {
    "blueflame", "on or off", blueflame = switch;
    "devx", "on, off or absent", devx = one_of([("on", Devx::On), ("off", Devx::Off), ("absent", Devx::Absent)]);
    "link-layer", "eth or ib", link_layer = one_of([("eth", LinkLayer::Ethernet), ("ib", LinkLayer::InfiniBand)]);
    "mtu", "a number of bytes from 576 to 9978", mtu = mtu;
    "memic-endian", "big or little", memic_endian = one_of([("big", Endian::Big), ("little", Endian::Little)]);
    "atomic-reply", "host or big", host_order_atomics = one_of([("host", true), ("big", false)]);
    "caps", "the path of a snapshot from `devx caps --save`", caps = path;
    "link", "the path of a Unix socket", link = path;
    "capture", "the path of a file", capture = path;
    "replay", "the path of a pcap or pcapng file", replay = input;
    "min-inline", "none or l2", inline = one_of([("none", InlineDemand::NONE), ("l2", InlineDemand::L2)]);
    "function", "pf, vf, bonded or switchdev", role = one_of([("pf", Role::Physical), ("vf", Role::Virtual), ("bonded", Role::Bonded), ("switchdev", Role::Switchdev)]);
    "roce", "on or off", roce = switch;
    "events", "all, legacy or none", events = one_of([("all", UserEvents::All), ("legacy", UserEvents::Legacy), ("none", UserEvents::None)]);
    "odp", "memory, transport or off", odp = one_of([("memory", Some(Odp::Memory)), ("transport", Some(Odp::Transport)), ("off", Some(Odp::Off))]);
    "without", features::EXPECTED, without = Feature::parse_list;
    "lag", "on or off", lag = switch;
    "clock", "free-running or real-time", host.real_time_clock = one_of([("free-running", false), ("real-time", true)]);
    "ip", "both, ipv4, ipv6 or none", host.addresses = one_of([("both", Addresses::Both), ("ipv4", Addresses::Ipv4), ("ipv6", Addresses::Ipv6), ("none", Addresses::None)]);
    "kernel", "a version of Linux from 5.13, such as 5.15", host.kernel = kernel;
    "net-raw", "on or off", host.net_raw = switch;
    "loss", CHANCE, impairments.loss = chance;
    "reorder", CHANCE, impairments.reorder = chance;
    "duplicate", CHANCE, impairments.duplicate = chance;
    "seed", "a whole number", impairments.seed = number;
}

fn find_setting(key: &str) -> Option<&'static Setting> {
    SETTINGS.iter().find(|setting| setting.key.eq_ignore_ascii_case(key))
}

/// Splits at each comma that has no backslash before it.
fn split_items(text: &str) -> Vec<String> {
    let mut items = Vec::<String>::new();
    for piece in text.split(',') {
        match items.last_mut().filter(|last| last.ends_with('\\')) {
            Some(last) => last.replace_range(last.len() - 1.., &format!(",{piece}")),
            None => items.push(piece.into()),
        }
    }
    items
}

fn keys() -> String {
    SETTINGS.iter().map(|setting| setting.key).chain([FAULT]).collect::<Vec<_>>().join(", ")
}

fn one_of<T: Copy, const N: usize>(choices: [(&'static str, T); N]) -> impl Fn(&str) -> Option<T> {
    move |text| choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)).map(|&(_, value)| value)
}

fn switch(text: &str) -> Option<bool> {
    one_of([("on", true), ("off", false)])(text)
}

fn path(text: &str) -> Option<Option<PathBuf>> {
    (!text.is_empty()).then(|| Some(text.into()))
}

fn input(text: &str) -> Option<Option<PathBuf>> {
    path(if text == "-" { "/dev/stdin" } else { text })
}

pub(crate) fn number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

fn mtu(text: &str) -> Option<u16> {
    number(text)?.try_into().ok().filter(|bytes| (576..=9978).contains(bytes))
}

fn kernel(text: &str) -> Option<(u16, u16)> {
    let (major, minor) = text.split_once('.')?;
    Some((major.parse().ok()?, minor.parse().ok()?)).filter(|&version| version >= (5, 13))
}

fn chance(text: &str) -> Option<f64> {
    let (digits, whole) = text.strip_suffix('%').map_or((text, 1.0), |digits| (digits, 100.0));
    Some(digits.parse::<f64>().ok()? / whole).filter(|chance| (0.0..=1.0).contains(chance))
}

impl Default for Config {
    fn default() -> Self {
        Self {
            profile: Profile::Cx7,
            names_profile: false,
            given: Vec::new(),
            caps: None,
            recorded: None,
            blueflame: true,
            devx: Devx::On,
            link_layer: LinkLayer::Ethernet,
            mtu: 1500,
            memic_endian: Endian::Big,
            memic_widths: None,
            host_order_atomics: true,
            link: None,
            capture: None,
            replay: None,
            inline: InlineDemand::NONE,
            role: Role::Physical,
            roce: true,
            events: UserEvents::All,
            odp: None,
            without: Vec::new(),
            lag: false,
            has_lag_ports: false,
            host: Host::default(),
            impairments: Impairments::default(),
            faults: Vec::new(),
        }
    }
}

impl Config {
    pub(crate) fn odp(&self) -> Odp {
        self.odp.unwrap_or(if self.profile.is_newest() { Odp::Memory } else { Odp::Transport })
    }

    /// An adapter whose device memory acts as another's does.
    pub(crate) fn sharing_memic(profile: Profile, memic_endian: Endian, widths: MemicWidths) -> Self {
        Self { profile, memic_endian, memic_widths: Some(widths), ..Self::default() }
    }

    pub(crate) fn is_given(&self, key: &str) -> bool {
        self.given.iter().any(|(given, _)| *given == key)
    }

    fn checked(self) -> Result<Self, ConfigError> {
        let of_ethernet = ["link", "capture", "replay", "min-inline", "function", "roce", "ip", "lag"];
        match self.given.iter().map(|&(key, _)| key).find(|key| of_ethernet.contains(key)) {
            Some(key) if self.link_layer == LinkLayer::InfiniBand => Err(if self.is_given("link-layer") {
                ConfigError::NeedsEthernet(key)
            } else {
                ConfigError::RecordedInfiniBand(key)
            }),
            _ => Ok(self),
        }
    }

    pub(crate) fn has_lag_ports(&self) -> bool {
        self.has_lag_ports || self.has_lag()
    }

    /// Whether the function sends through a bond, whoever's interface that is.
    pub(crate) fn has_lag(&self) -> bool {
        self.lag || self.role == Role::Bonded
    }

    /// Whether an option asks for a kernel or an interface that only the front in this process can play.
    #[cfg(feature = "pci")]
    pub(crate) fn describes_host(&self) -> bool {
        self.host != Host::default() || matches!(self.role, Role::Bonded | Role::Switchdev)
    }
}

impl FromStr for Config {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        if text.len() > MAX_TEXT {
            return Err(ConfigError::TooLong);
        }
        let mut config = Self::default();
        let items = split_items(text);
        let mut items = items.iter().map(|item| item.trim()).filter(|item| !item.is_empty()).peekable();
        if let Some(name) = items.next_if(|item| !item.contains('=') && find_setting(item).is_none()) {
            config.names_profile = true;
            let profiles = [("cx7", Profile::Cx7), ("cx6dx", Profile::Cx6Dx), ("cx5", Profile::Cx5)];
            config.profile =
                one_of(profiles)(name).ok_or_else(|| ConfigError::UnknownProfile(name.into()))?;
        }

        for item in items {
            let (key, value) = item.split_once('=').unwrap_or((item, ""));
            if key.trim().eq_ignore_ascii_case(FAULT) {
                config.faults.push(value.parse()?);
                continue;
            }
            let Some(&Setting { key, expected, apply }) = find_setting(key.trim()) else {
                let follows_path =
                    matches!(config.given.last(), Some(("caps" | "link" | "capture" | "replay", _)));
                return Err(if follows_path && !item.contains('=') {
                    ConfigError::CommaInPath(key.into())
                } else {
                    ConfigError::UnknownOption(key.into())
                });
            };
            if config.is_given(key) {
                return Err(ConfigError::Repeated(key));
            }
            config.given.push((key, value.trim().into()));
            apply(&mut config, value.trim()).ok_or_else(|| ConfigError::BadValue {
                key,
                expected,
                value: value.into(),
            })?;
        }
        config.checked()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_profile_may_be_left_out() {
        assert_eq!("".parse(), Ok(Config::default()));
        let config: Config = "memic-endian=little".parse().unwrap();
        assert_eq!((config.profile, config.memic_endian), (Profile::Cx7, Endian::Little));
        let config: Config = " CX5, loss = 5%,reorder=0.25,seed=0x10,".parse().unwrap();
        assert_eq!(config.profile, Profile::Cx5);
        assert_eq!(config.impairments, Impairments { loss: 0.05, reorder: 0.25, duplicate: 0.0, seed: 16 });
    }

    #[test]
    fn a_path_may_have_commas() {
        let config: Config = r"caps=a\,b\,\,c\d,,mtu=9000".parse().unwrap();
        assert_eq!((config.caps_file(), config.mtu), (Some(r"a,b,,c\d".as_ref()), 9000));
    }

    #[test]
    fn errors_name_the_cause() {
        for (text, message) in [
            ("cx9", "unknown emulator profile \"cx9\""),
            ("cx7,speed=1", "unknown emulator option \"speed\"; the options are blueflame,"),
            ("blueflame", "blueflame takes on or off, not \"\""),
            ("loss=5", "loss takes a chance from 0 to 1"),
            ("loss=NaN", "loss takes a chance from 0 to 1"),
            ("devx=on,devx=off", "devx is given twice"),
            ("without=ksm+umr", "without takes features joined by +, of these: crc32c cross-channel"),
            ("link=a,link-layer=ib", "link is about Ethernet"),
            ("caps=a,b.json", "\"b.json\"; if it is part of the path before it, write the comma as \\,"),
            ("kernel=4.19", "kernel takes a version of Linux from 5.13"),
            ("\u{1b}[2J", "\\u{1b}[2J"),
            (&"x".repeat(9000), "longer than 8192 bytes"),
        ] {
            let error = text.parse::<Config>().unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
    }
}
