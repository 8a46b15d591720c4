//! `cargo xtask vm-test`: the live tests, with the same binaries, on Debian's kernels under QEMU.
//!
//! The guest has no network device. It sees this machine's files read-only,
//! and its own memory for everything that it writes.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
};

use anyhow::{Context, Result, ensure};

use crate::{package, packages, shell};

const KERNELS: [&str; 2] = ["6.1", "6.12"];

/// Nothing loads modules on demand in the guest, so these are loaded at boot.
const MODULES: &str = "virtio_pci 9pnet_virtio 9p overlay veth sch_tbf sch_fq sch_fq_codel sch_cake sch_netem \
    tcp_dctcp tcp_bbr nft_masq nft_chain_nat nft_numgen crc32c_generic xfrm_user esp4 gcm ctr ghash_generic seqiv sha512_generic jitterentropy_rng drbg";

/// Software emulation is too slow for the tests that time things or move gigabytes.
const SHORT_SET: &str =
    "each_request_gives_one_row a_connection_older greeting pacing_limit threads:: in_vm::";

const PASSED: &str = "narrows-vm: passed";

/// `filters` name the live tests to run, and none means a short set.
pub fn run(filters: &[&str]) -> Result<()> {
    packages::install_missing(
        &[
            packages::TESTBED,
            packages::EXPERIMENTS,
            packages::TESTS,
            packages::VM,
        ]
        .concat(),
    )?;
    let asks_for = |test: &str| filters.iter().any(|filter| filter.contains(test));
    let (in_containers, under_systemd) = (asks_for("in_containers"), asks_for("under_systemd"));
    if in_containers {
        packages::install_missing(packages::CONTAINERS)?;
    }
    if under_systemd {
        packages::install_missing(packages::SYSTEMD)?;
    }
    // These run the packaged agent, and one left by an earlier build may be stale.
    if in_containers || under_systemd {
        package::run(&[package::AGENT], false)?;
    }
    shell::build_workspace()?;
    let filters = if filters.is_empty() {
        SHORT_SET.to_owned()
    } else {
        filters.join(" ")
    };
    let command = format!(
        "{} --test-threads=1 --include-ignored --color=never {filters}",
        live_tests()?.display()
    );
    let kernels: Vec<Kernel> = KERNELS
        .into_iter()
        .map(Kernel::fetch)
        .collect::<Result<_>>()?;
    let run_on = |kernel: &Kernel| {
        ensure!(
            kernel.boot(&command)?,
            "the live tests failed on Linux {}",
            kernel.release
        );
        Ok(())
    };
    // Each guest uses one core.
    thread::scope(|scope| {
        let guests: Vec<_> = kernels
            .iter()
            .map(|kernel| scope.spawn(|| run_on(kernel)))
            .collect();
        guests
            .into_iter()
            .try_for_each(|guest| guest.join().ok().context("a guest's thread panicked")?)
    })
}

fn live_tests() -> Result<PathBuf> {
    let build = [
        "test",
        "--locked",
        "--workspace",
        "--test",
        "live",
        "--no-run",
        "--message-format=json",
    ];
    let messages = shell::output(&mut shell::cargo(&build))?;
    let mut executables = messages
        .lines()
        .filter(|line| line.contains(r#""name":"live""#));
    let path =
        executables.find_map(|line| line.split_once(r#""executable":""#)?.1.split('"').next());
    Ok(path.context("cargo built no live tests")?.into())
}

struct Kernel {
    release: String,
    /// Where its package is unpacked. It is never installed.
    root: PathBuf,
}

impl Kernel {
    fn fetch(series: &str) -> Result<Self> {
        let newest = format!(
            r"apt-cache pkgnames linux-image-{series}. | grep -E '[0-9]-amd64$' | sort -V | tail -n 1"
        );
        let package = shell::output(Command::new("sh").args(["-c", &newest]))?
            .trim()
            .to_owned();
        let release = package
            .strip_prefix("linux-image-")
            .with_context(|| format!("apt offers no Debian kernel {series}"))?;
        let kernel = Self {
            release: release.to_owned(),
            root: shell::cache()?.join(&package),
        };
        if !kernel.root.join("unpacked").exists() {
            fs::create_dir_all(&kernel.root)?;
            let unpack = r#"apt-get download -qq "$1" && dpkg -x ./*.deb . && rm ./*.deb && { [ -e lib ] || ln -s usr/lib lib; } \
                && PATH="$PATH:/usr/sbin" depmod -b . "$2" && touch unpacked"#;
            shell::run(
                Command::new("sh")
                    .args(["-c", unpack, "sh", &package, release])
                    .current_dir(&kernel.root),
            )?;
        }
        Ok(kernel)
    }

    /// Runs a command as the guest's only job, and says whether it succeeded.
    fn boot(&self, command: &str) -> Result<bool> {
        let initramfs = self.initramfs(command)?;
        let mut qemu = Command::new("timeout");
        qemu.args([
            "1200",
            "qemu-system-x86_64",
            "-m",
            "2G",
            // With a thread for each CPU, QEMU can miss the kernel's patching of its own code, and the kernel dies on a stale int3.
            "-accel",
            "tcg,thread=single",
            "-smp",
            "2",
            "-cpu",
            "max",
            "-nographic",
            "-no-reboot",
            "-nic",
            "none",
        ]);
        qemu.args([
            "-virtfs",
            "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap",
        ]);
        qemu.args(["-append", "console=ttyS0 quiet panic=-1", "-initrd"])
            .arg(initramfs);
        qemu.arg("-kernel")
            .arg(self.root.join(format!("boot/vmlinuz-{}", self.release)));
        let log = shell::target_dir()
            .join("vm")
            .join(format!("{}.log", self.release));
        eprintln!(
            "Booting Linux {}, with its console in {}",
            self.release,
            log.display()
        );
        let ended = shell::run(qemu.stdin(Stdio::null()).stdout(fs::File::create(&log)?));
        let console = String::from_utf8_lossy(&fs::read(log)?).into_owned();
        // The firmware's lines clear the terminal.
        let (_, said) = console
            .split_once("narrows-vm: started")
            .unwrap_or(("", &console));
        println!("Linux {}: {}", self.release, said.trim());
        ended.map(|()| console.contains(PASSED))
    }

    fn initramfs(&self, command: &str) -> Result<PathBuf> {
        let folder = shell::target_dir().join("vm").join(&self.release);
        fs::create_dir_all(&folder)?;
        fs::copy("/bin/busybox", folder.join("busybox"))?;
        let mut modprobe = Command::new("/sbin/modprobe");
        modprobe
            .args(["--all", "--show-depends", "-S", &self.release, "-d"])
            .arg(&self.root)
            .args(MODULES.split(' '));
        let mut loads = String::new();
        for path in shell::output(&mut modprobe)?
            .lines()
            .filter_map(|line| line.strip_prefix("insmod ")?.split(' ').next())
        {
            let name = Path::new(path).file_name().unwrap_or_default();
            fs::copy(path, folder.join(name))?;
            loads += &format!("/busybox insmod /{} 2> /busybox.log\n", name.display());
        }
        let init = folder.join("init");
        fs::write(&init, init_script(&loads, command))?;
        fs::set_permissions(&init, fs::Permissions::from_mode(0o755))?;
        shell::run(
            Command::new("sh")
                .args(["-c", r#"ls | /bin/busybox cpio -o -H newc > "$PWD.cpio""#])
                .current_dir(&folder),
        )?;
        Ok(folder.with_added_extension("cpio"))
    }
}

fn init_script(loads: &str, command: &str) -> String {
    format!(
        r#"#!/busybox sh
{loads}
/busybox mkdir /host
/busybox mount -t 9p -o trans=virtio,ro,cache=loose,msize=512000 host /host
for mount in proc:proc sysfs:sys devtmpfs:dev tmpfs:dev/shm cgroup2:sys/fs/cgroup; do
    /busybox mkdir -p "/host/${{mount#*:}}"
    /busybox mount -t "${{mount%:*}}" none "/host/${{mount#*:}}"
done
echo +cpu > /host/sys/fs/cgroup/cgroup.subtree_control
echo narrows-vm: started
export PATH=/usr/sbin:/usr/bin:/sbin:/bin TMPDIR=/dev/shm CI=true NARROWS_IN_VM=1
/busybox chroot /host {command} && echo {PASSED}
/busybox poweroff -f
"#
    )
}
