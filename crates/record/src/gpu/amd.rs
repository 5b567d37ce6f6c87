//! Samples AMD GPUs through sysfs.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use jobsize_core::Bytes;

use super::{DeviceSets, GpuDevice, GpuSelection, Sample, select_devices};
use crate::format::Gpu;
use crate::procfs::read_number;

struct AmdDevice {
    device_path: PathBuf,
    /// Has a subdirectory for each compute process on any GPU, so it is set only if there is exactly one GPU.
    process_directory: Option<PathBuf>,
}

/// Finds the devices of `selection` under `root`, which is `/` outside tests. sysfs lists all GPUs, so only accessible
/// ones are considered.
pub fn find_devices(root: &Path, selection: &GpuSelection) -> DeviceSets<'static> {
    let can_open =
        |node: &PathBuf| node.file_name().is_some_and(|name| File::open(root.join("dev/dri").join(name)).is_ok());
    let kfd_nodes = read_kfd_nodes(root);
    let find_kfd_index = |node: &Path| kfd_nodes.iter().find(|(_, name)| node.ends_with(name)).map(|(index, _)| *index);
    let mut devices: Vec<(Option<u32>, PathBuf)> = list_directory(&root.join("sys/class/drm"))
        .filter(|node| node.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"renderD")))
        .filter(|node| node.join("device/gpu_busy_percent").exists() && can_open(node))
        .filter_map(|node| Some((find_kfd_index(&node), fs::canonicalize(node.join("device")).ok()?)))
        .collect();
    // ROCm indexes devices by KFD node. Without one, the PCI address in the directory name is the usual order.
    devices.sort_by(|a, b| (a.0, a.1.file_name()).cmp(&(b.0, b.1.file_name())));
    let process_directory = (devices.len() == 1).then(|| root.join("sys/class/kfd/kfd/proc"));
    let accessible = devices.into_iter().map(|(_, device)| {
        Box::new(AmdDevice { device_path: device, process_directory: process_directory.clone() }) as Box<dyn GpuDevice>
    });
    select_devices(accessible.enumerate().collect(), selection.amd.as_deref(), selection.count)
}

/// Returns the index of each KFD node that is a GPU, with the name of its render node.
fn read_kfd_nodes(root: &Path) -> Vec<(u32, String)> {
    let read_node = |directory: PathBuf| {
        let properties = fs::read_to_string(directory.join("properties")).ok()?;
        let minor = properties.lines().find_map(|line| line.strip_prefix("drm_render_minor "))?;
        Some((directory.file_name()?.to_str()?.parse().ok()?, format!("renderD{}", minor.trim())))
    };
    list_directory(&root.join("sys/class/kfd/kfd/topology/nodes")).filter_map(read_node).collect()
}

fn list_directory(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

impl GpuDevice for AmdDevice {
    fn read_metadata(&self) -> Gpu {
        let read_attribute = |name| {
            Some(fs::read_to_string(self.device_path.join(name)).ok()?.trim().to_owned()).filter(|t| !t.is_empty())
        };
        let get_pci_address = || self.device_path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Gpu {
            uuid: read_attribute("unique_id").map_or_else(get_pci_address, |id| format!("GPU-{id}")).into(),
            model: read_attribute("product_name").unwrap_or_default().into(),
            memory_total: read_number(self.device_path.join("mem_info_vram_total")).map(Bytes),
        }
    }

    fn take_sample(&mut self) -> Sample {
        let read_power = |sensor: PathBuf| {
            read_number(sensor.join("power1_average")).or_else(|| read_number(sensor.join("power1_input")))
        };
        Sample {
            utilization: read_number(self.device_path.join("gpu_busy_percent"))
                .filter(|&utilization| utilization <= 100)
                .map(|utilization| utilization as f64 / 100.0),
            memory_bytes: read_number(self.device_path.join("mem_info_vram_used")),
            watts: list_directory(&self.device_path.join("hwmon"))
                .find_map(read_power)
                .map(|microwatts| microwatts as f64 / 1e6),
            ..Sample::default()
        }
    }

    fn list_processes(&self) -> Vec<(u32, Option<u64>)> {
        let directories = self.process_directory.iter().flat_map(|process_directory| list_directory(process_directory));
        directories.filter_map(|directory| Some((directory.file_name()?.to_str()?.parse().ok()?, None))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sample::cgroup::tests::write_files;

    #[test]
    fn selected_device_is_found_in_driver_order() {
        let root = tempfile::tempdir().unwrap();
        for (node, address, utilization) in [
            ("renderD128", "0000:c1:00.0", "80"),
            ("renderD129", "0000:83:00.0", "5"),
            ("renderD130", "0000:03:00.0", "9"),
        ] {
            let device = root.path().join("sys/devices").join(address);
            let files = [("mem_info_vram_used", "1024\n"), ("hwmon/hwmon3/power1_average", "250000000\n")];
            write_files(
                &device,
                &[("gpu_busy_percent", utilization), ("unique_id", &format!("abc{utilization}\n")), files[0], files[1]],
            );
            let link = root.path().join("sys/class/drm").join(node);
            fs::create_dir_all(&link).unwrap();
            std::os::unix::fs::symlink(&device, link.join("device")).unwrap();
        }
        write_files(&root.path().join("dev/dri"), &[("renderD128", ""), ("renderD129", "")]);
        let expected =
            Sample { utilization: Some(0.8), memory_bytes: Some(1024), watts: Some(250.0), ..Sample::default() };
        for name in ["1", "GPU-abc80"] {
            let (mut assigned, _) =
                find_devices(root.path(), &GpuSelection { amd: Some(vec![name.into()]), ..GpuSelection::default() });
            assert_eq!(assigned.iter_mut().map(|gpu| gpu.take_sample()).collect::<Vec<_>>(), [expected]);
        }
        for (kfd_node, minor) in [(2, 128), (10, 129)] {
            let directory = root.path().join(format!("sys/class/kfd/kfd/topology/nodes/{kfd_node}"));
            write_files(&directory, &[("properties", &format!("simd_count 440\ndrm_render_minor {minor}\n"))]);
        }
        let selection = GpuSelection { amd: Some(vec!["0".into()]), ..GpuSelection::default() };
        assert_eq!(find_devices(root.path(), &selection).0[0].take_sample(), expected, "KFD order overrides PCI order");
        assert!(
            find_devices(root.path(), &GpuSelection::default()).0.is_empty(),
            "an empty selection assigns no device"
        );
    }
}
