//! Finds the host's mlx5 adapters in sysfs, so that one that cannot be opened is still seen.

use std::fs;
use std::io::ErrorKind::NotFound;
use std::path::{Path, PathBuf};

use super::Device;
use super::selector::{self, Selector};
use crate::error::{Error, ErrorKind, Result};
use crate::values::Attributes;

const MELLANOX: u32 = 0x15b3;
/// PCI device ids from Linux's `mlx5_core_pci_table`, with room for later ones: ConnectX, then BlueField.
const PART_IDS: [std::ops::RangeInclusive<u32>; 3] = [0x1011..=0x103f, 0x2101..=0x2101, 0xa2d2..=0xa2ef];
/// Those that the table marks as virtual functions.
const VIRTUAL_PART_IDS: [u32; 8] = [0x1012, 0x1014, 0x1016, 0x1018, 0x101a, 0x101c, 0x101e, 0xa2d3];
const DRIVER: &str = "mlx5_core";

/// An mlx5 adapter of this host, as the kernel shows it.
#[doc(alias("ibv_device", "HCA"))]
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Adapter {
    /// The RDMA name, such as `mlx5_0`. There is none until `mlx5_ib` drives the adapter.
    pub name: Option<String>,
    /// The address of its PCI function, such as `0000:3b:00.0`. A sub-function has none.
    pub pci_address: Option<String>,
    /// The PCI device id.
    pub part_id: Option<u32>,
    /// The driver that is bound to it.
    pub driver: Option<String>,
    /// Its network interfaces, with the bonds and VLANs that give it GIDs.
    pub interfaces: Vec<String>,
    /// The PCI addresses of the ports that are bonded with it in hardware. Linux gives them no RDMA device, so their
    /// addresses and interfaces name this one.
    pub bonded: Vec<String>,
    /// False if RoCE is turned off, or in switchdev mode.
    pub(super) has_gid_table: bool,
}

impl Adapter {
    /// Opens the adapter.
    ///
    /// # Errors
    /// As for [`Device::open`]; `NotFound` also if it has no RDMA name.
    #[doc(alias = "ibv_open_device")]
    pub fn open(&self) -> Result<Device> {
        Device::open_adapter(self, None)
    }

    /// The adapter to use when none is named: the first that has RDMA, or else the first.
    ///
    /// # Errors
    /// `NoAdapter` if the host has none, and otherwise as for [`adapters`].
    pub fn preferred() -> Result<Self> {
        adapters()?.into_iter().min_by_key(|adapter| !adapter.has_gid_table).ok_or_else(selector::no_adapter)
    }

    pub(crate) fn is_virtual_function(&self) -> bool {
        self.part_id.is_some_and(is_virtual)
    }

    /// The adapter that `name` stands for, or else the preferred one; `None` for the emulator. Nothing is opened.
    pub(crate) fn named(name: Option<&str>) -> Result<Option<Self>> {
        match name.map(str::parse).transpose()? {
            Some(Selector::Emulator(_)) => Ok(None),
            Some(Selector::Host(wanted)) => Ok(Some(selector::find(&wanted, &adapters()?)?.0)),
            None => Self::preferred().map(Some),
        }
    }

    fn add_interfaces(&mut self, interfaces: impl IntoIterator<Item = String>) {
        for interface in interfaces {
            if !self.interfaces.contains(&interface) {
                self.interfaces.push(interface);
            }
        }
    }

    /// The bond in which it could be the RDMA device of the port at `address`. Linux bonds the ports of one card in
    /// hardware, and leaves one device for them, which it names `mlx5_bond_N` (`mlx5_do_bond`). udev may rename
    /// that, and a virtual machine may put the ports in different slots, so either sign will do.
    fn bond_for(&self, bus: &Path, address: &str) -> Option<String> {
        let (name, own) = (self.name.as_ref()?, self.pci_address.as_ref()?);
        let is_same_card = name.contains("_bond_") || own.split('.').next() == address.split('.').next();
        bond_of(&bus.join(own)).filter(|_| is_same_card)
    }

    /// The RDMA name, or why there is none.
    pub(crate) fn rdma_name(&self) -> Result<&str> {
        let place = self.pci_address.as_deref().unwrap_or("no PCI address");
        let (cause, advice) = match (&self.name, self.driver.as_deref()) {
            (Some(name), _) => return Ok(name),
            (None, None) => {
                ("no driver is bound to it".into(), "modprobe mlx5_core, and see the kernel's log")
            }
            (None, Some(DRIVER)) => (
                "it has no RDMA device here".into(),
                "modprobe mlx5_ib; in a container, check that `rdma system` says `netns shared`",
            ),
            (None, Some(other)) => (format!("its driver is {other}"), "bind it to mlx5_core"),
        };
        let message = format!("cannot open the adapter at {place}: {cause}");
        Err(Error::new(ErrorKind::NotFound, message).with_advice(advice))
    }
}

/// The host's mlx5 adapters: those with an RDMA name in the order of their names, then the others.
///
/// Like libibverbs, this looks for sysfs at the environment variable `SYSFS_PATH` if that is set.
///
/// # Errors
/// `PermissionDenied` or `System` if sysfs cannot be read. A host with no adapter gives an empty list.
#[doc(alias = "ibv_get_device_list")]
pub fn adapters() -> Result<Vec<Adapter>> {
    list(&sysfs())
}

impl Attributes {
    /// Goes by the part id, as sysfs in a virtual machine does not show that a function is virtual.
    pub(crate) fn is_virtual_function(&self) -> bool {
        is_virtual(self.part_id)
    }
}

pub(super) fn is_virtual(part_id: u32) -> bool {
    VIRTUAL_PART_IDS.contains(&part_id)
}

pub(crate) fn sysfs() -> PathBuf {
    std::env::var_os("SYSFS_PATH").map_or_else(|| "/sys".into(), PathBuf::from)
}

fn list(sysfs: &Path) -> Result<Vec<Adapter>> {
    let mut adapters = Vec::new();
    let class = sysfs.join("class/infiniband");
    for name in entries(&class)? {
        let mut adapter = describe(&class.join(&name).join("device"));
        if adapter.driver.as_ref().is_some_and(|driver| driver.starts_with(DRIVER)) {
            adapter.add_interfaces(gid_interfaces(&class.join(&name)));
            adapter.has_gid_table =
                !entries(&class.join(&name).join("ports/1/gids")).unwrap_or_default().is_empty();
            adapters.push(Adapter { name: Some(name), ..adapter });
        }
    }
    let bus = sysfs.join("bus/pci/devices");
    for address in entries(&bus)? {
        let function = bus.join(&address);
        let is_mlx5 = number(&function.join("vendor")) == Some(MELLANOX)
            && number(&function.join("device"))
                .is_some_and(|id| PART_IDS.iter().any(|ids| ids.contains(&id)));
        if is_mlx5 && adapters.iter().all(|known| known.pci_address.as_ref() != Some(&address)) {
            let port = Adapter { pci_address: Some(address.clone()), ..describe(&function) };
            let bond = bond_of(&function).filter(|_| port.driver.as_deref() == Some(DRIVER));
            let is_its_device =
                |known: &&mut Adapter| bond.is_some() && known.bond_for(&bus, &address) == bond;
            match adapters.iter_mut().find(is_its_device) {
                Some(adapter) => {
                    adapter.add_interfaces(bond.into_iter().chain(port.interfaces));
                    adapter.bonded.push(address);
                }
                None => adapters.push(port),
            }
        }
    }
    Ok(adapters)
}

/// The bond that a function's interface belongs to.
fn bond_of(function: &Path) -> Option<String> {
    let net = function.join("net");
    let mut masters = entries(&net).ok()?.into_iter().map(|interface| net.join(interface).join("master"));
    target(&masters.find(|master| master.join("bonding").is_dir())?)
}

fn target(link: &Path) -> Option<String> {
    Some(fs::canonicalize(link).ok()?.file_name()?.to_string_lossy().into_owned())
}

fn describe(device: &Path) -> Adapter {
    Adapter {
        name: None,
        pci_address: target(device).filter(|name| selector::is_pci_address(name)),
        part_id: number(&device.join("device")),
        driver: target(&device.join("driver")),
        interfaces: entries(&device.join("net")).unwrap_or_default(),
        bonded: Vec::new(),
        has_gid_table: false,
    }
}

/// The interfaces that an RDMA device's GIDs belong to. Reading an empty entry fails.
fn gid_interfaces(device: &Path) -> Vec<String> {
    let ports = device.join("ports");
    let tables =
        entries(&ports).unwrap_or_default().into_iter().map(|port| ports.join(port).join("gid_attrs/ndevs"));
    let read = |table: PathBuf| {
        let indices = entries(&table).unwrap_or_default().into_iter();
        indices.filter_map(move |index| Some(fs::read_to_string(table.join(index)).ok()?.trim().to_owned()))
    };
    tables.flat_map(read).collect()
}

fn number(file: &Path) -> Option<u32> {
    u32::from_str_radix(fs::read_to_string(file).ok()?.trim().strip_prefix("0x")?, 16).ok()
}

/// The names in a folder, `mlx5_2` before `mlx5_10`. A folder that is missing is empty.
fn entries(folder: &Path) -> Result<Vec<String>> {
    let listing = match fs::read_dir(folder) {
        Ok(listing) => listing,
        Err(error) if error.kind() == NotFound => return Ok(Vec::new()),
        Err(error) => return Err(Error::io(format_args!("read {}", folder.display()), &error)),
    };
    let mut names: Vec<_> =
        listing.flatten().map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
    names.sort_by_cached_key(|name| {
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
        (stem.to_owned(), name.len(), name.clone())
    });
    Ok(names)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    fn add(root: &Path, address: &str, part: &str, driver: Option<&str>, name: Option<&str>) {
        let function = root.join("bus/pci/devices").join(address);
        fs::create_dir_all(function.join("net").join(format!("eth{}", &address[5..7]))).unwrap();
        fs::write(function.join("vendor"), "0x15b3\n").unwrap();
        fs::write(function.join("device"), part).unwrap();
        if let Some(driver) = driver {
            fs::create_dir_all(root.join(driver)).unwrap();
            symlink(root.join(driver), function.join("driver")).unwrap();
        }
        if let Some(name) = name {
            let device = root.join("class/infiniband").join(name);
            fs::create_dir_all(device.join("ports/1/gid_attrs/ndevs")).unwrap();
            fs::write(device.join("ports/1/gid_attrs/ndevs/4"), "bond0\n").unwrap();
            symlink(function, device.join("device")).unwrap();
        }
    }

    #[test]
    fn named_adapters_come_first_and_other_families_are_left_out() {
        let root = tempfile::tempdir().unwrap();
        assert_eq!(list(root.path()).unwrap(), []);
        add(root.path(), "0000:01:00.0", "0x1021\n", Some("vfio-pci"), None);
        add(root.path(), "0000:02:00.0", "0x1021\n", Some("mlx5_core"), Some("mlx5_10"));
        add(root.path(), "0000:03:00.0", "0x1017\n", Some("mlx5_core"), Some("mlx5_2"));
        add(root.path(), "0000:04:00.0", "0x1003\n", Some("mlx4_core"), Some("mlx4_0"));

        let found = list(root.path()).unwrap();
        let names: Vec<_> = found.iter().map(|adapter| adapter.name.as_deref()).collect();
        assert_eq!(names, [Some("mlx5_2"), Some("mlx5_10"), None]);
        assert_eq!(found[0].pci_address.as_deref(), Some("0000:03:00.0"));
        assert_eq!(
            (found[0].part_id, &found[0].interfaces),
            (Some(0x1017), &vec!["eth03".into(), "bond0".into()])
        );
        assert!(
            found[2].rdma_name().unwrap_err().to_string().contains("0000:01:00.0: its driver is vfio-pci")
        );
    }
}
