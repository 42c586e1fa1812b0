//! An S3 server for one round, and the brokers that use it.
//!
//! It keeps its objects in memory and yields the load's core at once, as a stand-in for a store on other machines.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::Result;
use crate::broker::{Broker, TIMEOUT, free_address};
use crate::http::{self, Http};
use crate::rig::{Rig, output, ringlane};

const BUCKET: &str = "bench";
const KEY: &str = "benchmark";
const CREDENTIALS: [(&str, &str); 2] = [("AWS_ACCESS_KEY_ID", KEY), ("AWS_SECRET_ACCESS_KEY", KEY)];
const PARALLEL_DOWNLOADS: &str = "16";

pub struct Store {
    child: Child,
    dir: TempDir,
    address: SocketAddr,
}

/// A broker with its admin listener.
pub struct Node {
    pub broker: Broker,
    admin: SocketAddr,
}

impl Store {
    pub fn start(minio: &Path) -> Result<Self> {
        let (dir, address) = (TempDir::with_prefix_in("ringlane-bench-", "/dev/shm")?, free_address()?);
        fs::create_dir(dir.path().join(BUCKET))?;
        let mut command = Command::new("chrt");
        command.args(["--idle", "0"]).arg(minio).args(["server", "--address", &address.to_string()]);
        command.arg(dir.path()).envs([("MINIO_ROOT_USER", KEY), ("MINIO_ROOT_PASSWORD", KEY)]);
        command.envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off")]);
        let child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let (store, started) = (Self { child, dir, address }, Instant::now());
        while !Http::connect(address).is_ok_and(|mut it| it.call("GET /minio/health/cluster", "").is_ok()) {
            if started.elapsed() > TIMEOUT {
                return Err(format!("{minio:?} did not become ready").into());
            }
            thread::sleep(Duration::from_millis(50));
        }
        Ok(store)
    }

    fn endpoint(&self) -> String {
        format!("remote.storage.endpoint=http://{}", self.address)
    }

    /// Returns once the broker has a restore point.
    pub fn serve(&self, rig: &Rig, dir: &Path) -> Result<Node> {
        let node = self.serve_at_once(rig, dir)?;
        node.backup().map(|()| node)
    }

    pub fn serve_at_once(&self, rig: &Rig, dir: &Path) -> Result<Node> {
        let (mut command, admin) = (rig.on_broker_cpu(ringlane()), free_address()?);
        command.envs(CREDENTIALS);
        let settings =
            [format!("remote.storage.url=s3://{BUCKET}"), self.endpoint(), format!("admin.listen={admin}")];
        let settings = settings.each_ref().map(String::as_str);
        Ok(Node { broker: Broker::serve(rig, command, &[rig.broker_cpu], dir, &settings)?, admin })
    }

    /// Prepares `dir` for [`Self::serve_at_once`], without taking the bucket over.
    pub fn drill(&self, rig: &Rig, dir: &Path) -> Result<()> {
        let mut command = rig.on_broker_cpu(ringlane());
        command.args(["restore", &format!("s3://{BUCKET}"), "--drill", "--set", &self.endpoint()]);
        output(command.arg("--data-dir").arg(dir.join("data")).envs(CREDENTIALS)).map(drop)
    }

    /// MinIO has a directory for each object.
    pub fn segments(&self) -> Result<Vec<String>> {
        let mut find = Command::new("find");
        find.current_dir(self.dir.path().join(BUCKET)).args(["topics", "-name", "*.log"]);
        Ok(output(&mut find)?.lines().map(str::to_owned).collect())
    }

    /// MB/s of `curl` on the broker's core, which fetches every segment and throws it away.
    pub fn download(&self, rig: &Rig) -> Result<f64> {
        let mut command = rig.on_broker_cpu("curl");
        command.args(["-sSf", "--noproxy", "*", "--parallel", "--parallel-max", PARALLEL_DOWNLOADS]);
        command.args(["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", &format!("{KEY}:{KEY}")]);
        command.args(["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", "-w", "%{size_download}\n"]);
        for name in self.segments()? {
            command.args(["-o", "/dev/null", &format!("http://{}/{BUCKET}/{name}", self.address)]);
        }
        let started = Instant::now();
        let sizes = output(&mut command)?;
        let bytes = sizes.lines().map(str::parse::<f64>).sum::<std::result::Result<f64, _>>()?;
        Ok(bytes / 1e6 / started.elapsed().as_secs_f64())
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        // Both fail only if the process is gone already.
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

impl Node {
    pub fn backup(&self) -> Result<()> {
        let address = self.broker.address.to_string();
        output(Command::new(ringlane()).args(["cluster", "backup", "--bootstrap", &address])).map(drop)
    }

    pub fn metric(&self, name: &str) -> Result<f64> {
        http::metric(self.admin, name)
    }
}
