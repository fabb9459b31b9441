//! On a tree of files that is laid out as `/sys` and `/proc` are.

use super::*;
use memprofile_core::records::Process;
use std::os::unix::fs::symlink;

type MibByPid = Vec<(i32, Option<u64>)>;

struct Node(tempfile::TempDir, Processes);

impl Node {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap(), Processes::default())
    }

    fn place(&self, path: &str) -> PathBuf {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn write(&self, path: &str, text: &str) {
        fs::write(self.place(path), format!("{text}\n")).unwrap();
    }

    fn add_gpu(&self, minor: u32, address: &str, driver: &str, files: &[(&str, &str)]) {
        let folder = format!("sys/bus/pci/devices/{address}");
        self.write(&format!("{folder}/drm/renderD{minor}/dev"), "");
        for (name, text) in files {
            self.write(&format!("{folder}/{name}"), text);
        }
        symlink(format!("../../drivers/{driver}"), self.place(&format!("{folder}/driver"))).unwrap();
        symlink(self.place(&folder), self.place(&format!("sys/class/drm/renderD{minor}/device"))).unwrap();
    }

    fn add_kfd_node(&self, number: u32, id: u32, location: u32) {
        let node = format!("{KFD}/topology/nodes/{number}");
        self.write(&format!("{node}/gpu_id"), &id.to_string());
        self.write(&format!("{node}/properties"), &format!("simd_count 8\nlocation_id {location}\ndomain 0"));
    }

    fn open(&self, pid: i32, descriptor: u32, minor: u32, info: &str) {
        self.1.lock().update(Process { pid: Pid(pid), ..Process::default() }, 0);
        symlink(format!("/dev/dri/renderD{minor}"), self.place(&format!("proc/{pid}/fd/{descriptor}")))
            .unwrap();
        self.write(&format!("proc/{pid}/fdinfo/{descriptor}"), &format!("pos:\t0\n{info}"));
    }

    fn devices(&self) -> Vec<(Identity, MibByPid)> {
        let listed = |(identity, mut device): (Identity, Box<dyn Device>)| {
            let listing = device.processes().unwrap().into_iter();
            let mut sizes: Vec<_> = listing.map(|(pid, size)| (pid.0, size.map(Bytes::whole_mib))).collect();
            sizes.sort_unstable();
            (identity, sizes)
        };
        find(self.0.path(), self.1.clone()).devices.into_iter().map(listed).collect()
    }
}

#[test]
fn rocms_memory_counts_once_and_only_on_the_device_that_has_it() {
    let node = Node::new();
    let files =
        [("unique_id", "4f1c"), ("product_name", "Instinct MI210"), ("mem_info_vram_total", "68719476736")];
    node.add_gpu(128, "0000:83:00.0", "amdgpu", &files);
    node.add_gpu(129, "0000:c3:00.0", "amdgpu", &[("product_name", "")]);
    for it in [(0, 0, 0), (1, 4401, 0x8300), (2, 4402, 0xc300)] {
        node.add_kfd_node(it.0, it.1, it.2);
    }
    node.write(&format!("{KFD}/proc/7/vram_4401"), &(300 << 20).to_string());
    node.write(&format!("{KFD}/proc/7/vram_4402"), "0");
    node.open(7, 4, 128, "drm-client-id:\t1\ndrm-memory-vram:\t204800 KiB\ndrm-memory-gtt:\t999999 KiB");
    node.open(7, 5, 129, "drm-driver:\tamdgpu");

    let [(first, on_first), (second, on_second)] = &node.devices()[..] else { panic!() };
    assert_eq!(
        (&*first.uuid, &*first.name, first.total),
        ("GPU-4f1c", "Instinct MI210", Some(Bytes(64 << 30)))
    );
    assert_eq!((&*second.uuid, &*second.name, second.total), ("PCI-0000:c3:00.0", "AMD GPU", None));
    assert_eq!((&on_first[..], &on_second[..]), (&[(7, Some(300))][..], &[][..]));
}

#[test]
fn the_partitions_of_a_gpu_add_up_and_have_no_number() {
    let node = Node::new();
    node.add_gpu(128, "0000:05:00.0", "amdgpu", &[]);
    for (number, id) in [(0, 11), (1, 12)] {
        node.add_kfd_node(number, id, 0x0500 | number);
        node.write(&format!("{KFD}/proc/7/vram_{id}"), &(10 << 20).to_string());
    }
    let (identity, sizes) = node.devices().remove(0);
    assert_eq!((identity.index, sizes), (None, vec![(7, Some(20))]));
}

#[test]
fn intels_clients_count_once_however_many_descriptors_they_have() {
    let node = Node::new();
    node.add_gpu(128, INTEGRATED, "i915", &[]);
    node.add_gpu(129, "0000:3a:00.0", "xe", &[]);
    node.add_gpu(130, "0000:9a:00.0", "i915", &[]);
    node.add_gpu(131, "0000:af:00.0", "nvidia", &[]);
    let tiles = "drm-client-id:\t3\ndrm-resident-vram0:\t40 MiB\ndrm-resident-vram1:\t2097152\ndrm-resident-gtt:\t9 MiB";
    for (pid, descriptor) in [(7, 4), (7, 5), (8, 4)] {
        node.open(pid, descriptor, 129, tiles);
    }
    node.open(
        8,
        6,
        130,
        "drm-client-id:\t4\ndrm-resident-local0:\t5 MiB\ndrm-resident-stolen-local0:\t1 MiB",
    );
    node.open(9, 6, 130, "drm-client-id:\t5\ndrm-engine-render:\t12 ns");

    let sizes: Vec<_> = node.devices().into_iter().map(|(_, sizes)| sizes).collect();
    assert_eq!(sizes, [vec![(7, Some(42))], vec![(8, Some(5)), (9, None)]]);
}
