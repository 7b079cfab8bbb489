//! A host that is a whole machine under QEMU: Debian 13 with its own kernel, systemd and watchdog.
//!
//! A power cut loses its page cache. It sees the lab's folder, and one disk that all machines share.
//! The first boot of each is saved beside the image, and later labs resume from there.

use std::env;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use crate::host::Hardware;
use crate::sandbox::{FOLDER, SOURCES};
use crate::{Host, Link, network, run, shell, wait_until};

/// The path, in every machine, of the disk that they share.
pub const SHARED_DISK: &str = "/dev/disk/by-id/wwn-0x5000000000000001";
/// The path of the package of the program under test.
pub const PACKAGE: &str = "/var/tmp/drover-lab/drover.deb";
/// It lacks the features that are slow to emulate, above all the copying of memory byte by byte.
const PROCESSOR: &str = "max,erms=off,fsrm=off,la57=off,smap=off";
const KERNEL_LINE: &str =
    "root=/dev/vda rw console=ttyS0 quiet net.ifnames=0 mitigations=off init_on_alloc=0";
/// No test needs these units, and each would slow every boot.
const NEEDLESS_UNITS: &str = "modprobe@{drm,efi_pstore,fuse}.service proc-sys-fs-binfmt_misc.automount \
    {systemd-binfmt,systemd-networkd-persistent-storage,logd,netavark-dhcp-proxy}.service \
    {dev-hugepages,sys-kernel-debug,sys-kernel-tracing}.mount";

/// What a machine boots, and how large it is.
pub(crate) struct Model {
    /// Where `lab/image` leaves the disk, the kernel and the key.
    image: &'static str,
    mebibytes: &'static str,
    processors: &'static str,
}

impl Model {
    pub const PLAIN: Self =
        Self { image: "/opt/drover-lab/image", mebibytes: "1536", processors: "1" };
    pub const CEPH: Self =
        Self { image: "/opt/drover-lab/image-ceph-20", mebibytes: "4096", processors: "2" };
}

pub(crate) struct Machine {
    model: &'static Model,
    emulator: Mutex<Option<Emulator>>,
}

struct Emulator {
    process: Child,
    frozen: bool,
}

/// Makes what all machines of a lab share.
pub(crate) fn prepare(Model { image, .. }: &Model) {
    assert!(Path::new(image).join("version").exists(), "there is no {image}: run lab/image");
    // Unpacking xz would take each emulated machine longer than all else that it does to start.
    let build = format!(r#"DPKG_DEB_COMPRESSOR_TYPE=none '{SOURCES}'/../packaging/deb "$DROVER""#);
    run(&format!(r#"cp "$({build})" {PACKAGE}"#));
    run(&format!("truncate -s 1G {FOLDER}/shared-disk; install -m 600 {image}/key {FOLDER}/key"));
}

fn accelerator() -> String {
    env::var("DROVER_LAB_ACCEL").unwrap_or_else(|_| "tcg".into())
}

impl Emulator {
    fn start(model: &Model, host: &Host, disk: &str, memory: Option<&str>) -> Self {
        let (name, image) = (&host.name, model.image);
        let mut qemu = Command::new("qemu-system-x86_64");
        qemu.args(["-nodefaults", "-display", "none", "-monitor", "stdio"])
            .args(["-m", model.mebibytes, "-smp", model.processors])
            .args(["-machine", "q35", "-cpu", PROCESSOR, "-accel", &accelerator()])
            .args(["-kernel", &format!("{image}/kernel"), "-initrd", &format!("{image}/initrd")])
            .args(["-append", &format!("{KERNEL_LINE} systemd.hostname={name}")])
            .args(["-chardev", &format!("file,id=console,append=on,path={FOLDER}/{name}.console")])
            .args(["-serial", "chardev:console", "-device", "i6300esb", "-device", "virtio-rng"])
            .args(["-drive", &format!("if=virtio,file={disk}")])
            .args([
                "-drive",
                &format!("if=none,id=shared,format=raw,file.locking=off,file={FOLDER}/shared-disk"),
            ])
            .args([
                "-device",
                "virtio-scsi,id=scsi",
                "-device",
                "scsi-hd,drive=shared,wwn=0x5000000000000001",
            ])
            .args([
                "-virtfs",
                &format!("local,mount_tag=lab,security_model=none,multidevs=remap,path={FOLDER}"),
            ]);
        for link in Link::BOTH {
            let port = link.port(host);
            qemu.args(["-netdev", &format!("tap,id={port},ifname={port},script=no,downscript=no")]);
            qemu.args([
                "-device",
                &format!("virtio-net,romfile=,netdev={port},mac={}", host.mac(link)),
            ]);
        }
        qemu.args(
            memory.into_iter().flat_map(|file| ["-incoming".into(), format!("exec:cat {file}")]),
        );
        let process = qemu.stdin(Stdio::piped()).stdout(Stdio::null()).spawn();
        Self { process: process.expect("QEMU should start"), frozen: false }
    }

    fn order(&mut self, commands: &str) {
        let monitor = self.process.stdin.as_mut().expect("it is piped");
        writeln!(monitor, "{commands}").expect("QEMU should take commands");
    }
}

impl Machine {
    pub fn new(model: &'static Model) -> Self {
        Self { model, emulator: Mutex::default() }
    }

    /// Gives QEMU's monitor commands. What they plug in stays through a reboot, but not a power cut.
    pub fn order(&self, commands: &str) {
        self.emulator().as_mut().expect("it should be on").order(commands);
    }

    /// Its emulator, unless that has been killed or the machine has switched itself off.
    fn emulator(&self) -> MappedMutexGuard<'_, Option<Emulator>> {
        MutexGuard::map(self.emulator.lock(), |emulator| {
            emulator.take_if(|emulator| !matches!(emulator.process.try_wait(), Ok(None)));
            emulator
        })
    }

    /// Switches it on for the first time in this lab, and installs the package.
    pub fn install(&self, host: &Host) {
        network::add_taps(host);
        // A saved boot resumes only on the machine that made it.
        let mut model = DefaultHasher::new();
        (accelerator(), PROCESSOR, KERNEL_LINE).hash(&mut model);
        let saved = format!("{}/{}-{:x}", self.model.image, host.name, model.finish());
        if !Path::new(&format!("{saved}.memory")).exists() {
            self.save_first_boot(host, &saved);
        }
        let disk = format!("{}.qcow2", host.disk().display());
        run(&format!("qemu-img create -q -f qcow2 -F qcow2 -b {saved}.qcow2 {disk}"));
        host.count_boot();
        *self.emulator() =
            Some(Emulator::start(self.model, host, &disk, Some(&format!("{saved}.memory"))));
        wait_until(&format!("{} has resumed", host.name), || host.boot_id().is_some());
        // QEMU cannot save a machine that has the lab's folder mounted.
        // It may have been saved while udev was still loading the driver for that.
        host.run(&format!(
            "date --set @{}
            echo 'lab {FOLDER} 9p trans=virtio,msize=512000' >>/etc/fstab
            udevadm settle
            mount {FOLDER} || {{ dmesg | tail; exit 1; }}
            cp -r {FOLDER}/ocf /usr/lib
            systemctl mask --quiet --no-reload {NEEDLESS_UNITS}
            dpkg --install --path-exclude='/usr/share/*' {PACKAGE}
            sync",
            run("date +%s")
        ));
    }

    fn save_first_boot(&self, host: &Host, saved: &str) {
        let image = self.model.image;
        run(&format!("qemu-img create -q -f qcow2 -F raw -b {image}/disk {saved}.qcow2"));
        *self.emulator() = Some(Emulator::start(self.model, host, &format!("{saved}.qcow2"), None));
        wait_until(&format!("{} has booted", host.name), || {
            host.try_run("systemctl is-system-running --wait").succeeded()
        });
        hang_up(host);
        let mut emulator = self.emulator().take().expect("it should be on");
        emulator.order(&format!(
            "migrate_set_parameter max-bandwidth 8G\nmigrate \"exec:cat >{saved}.new\"\nquit"
        ));
        // Waiting would close the monitor's input before the commands are read.
        wait_until("the machine is saved", || !matches!(emulator.process.try_wait(), Ok(None)));
        fs::rename(format!("{saved}.new"), format!("{saved}.memory")).expect("it should be saved");
    }
}

/// One connection carries all commands, since a login takes seconds under emulation.
fn ssh(host: &Host) -> String {
    let options = [
        &format!("ControlPath={FOLDER}/{}.ssh", host.name),
        "ControlMaster=auto",
        "ControlPersist=yes",
        "ConnectTimeout=20",
        "ServerAliveInterval=5",
        "StrictHostKeyChecking=no",
        "UserKnownHostsFile=/dev/null",
    ];
    format!(
        "ssh -q -F none -i {FOLDER}/key -o {} root@{}",
        options.join(" -o "),
        host.address(Link::First)
    )
}

fn hang_up(host: &Host) {
    shell::try_run(&[], &format!("{} -O exit", ssh(host)));
}

impl Hardware for Machine {
    fn is_on(&self) -> bool {
        self.emulator().is_some()
    }

    fn wrapper(&self, host: &Host) -> Option<Vec<String>> {
        self.emulator().as_ref().filter(|emulator| !emulator.frozen)?;
        let line = format!(r#"exec {} "${{@@Q}}""#, ssh(host));
        Some(["bash", "-c", &line, "ssh"].map(String::from).into())
    }

    fn power_on(&self, host: &Host) {
        self.emulator().get_or_insert_with(|| {
            host.count_boot();
            hang_up(host);
            Emulator::start(self.model, host, &format!("{}.qcow2", host.disk().display()), None)
        });
    }

    fn power_off(&self, host: &Host) {
        let mut state = self.emulator();
        if let Some(Emulator { mut process, .. }) = state.take() {
            process.kill().and_then(|()| process.wait()).expect("QEMU should be ours to end");
            hang_up(host);
        }
    }

    fn set_frozen(&self, frozen: bool) {
        if let Some(emulator) = self.emulator().as_mut() {
            emulator.frozen = frozen;
            emulator.order(if frozen { "stop" } else { "cont" });
        }
    }

    fn start_daemon(&self) -> &'static str {
        "systemctl enable --now drover drover-hand-over; sync"
    }
}
