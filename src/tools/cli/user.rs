//! `ringlane user`: add, list and delete SASL users. Passwords are salted and hashed here, and never sent.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufRead, IsTerminal, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Subcommand;
use serde_json::json;

use super::offline::lock_data_dir;
use super::online::ConnectionArgs;
use super::output::{CommandError, exit_code, print};
use super::table::table;
use crate::client::{ClusterClient, SaltedPassword};
use crate::cluster::metadata::{self, PolicyChange};
use crate::config::SaslMechanism;
use crate::runtime::io::host;
use crate::security::{
    MAX_PASSWORD_BYTES, SCRAM_ITERATIONS, ScramCredential, ScramHash, check_password, check_user_name,
};
use crate::shard::BOOTSTRAP_USERS_FILE;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: ConnectionArgs,
}

#[derive(Subcommand)]
enum Command {
    /// Add a user, or change a user's password
    Add {
        /// The user's name
        #[arg(value_parser = name)]
        name: String,
        /// The password; other users of this host can see it in the process list [default: read a line from standard
        /// input]
        #[arg(long)]
        password: Option<String>,
        /// SCRAM-SHA-256 or SCRAM-SHA-512; PLAIN works with either [default: both]
        #[arg(long, value_parser = hash)]
        mechanism: Option<ScramHash>,
        /// Number of SCRAM iterations
        #[arg(long, value_name = "N", default_value_t = *SCRAM_ITERATIONS.start())]
        #[arg(value_parser = clap::value_parser!(u32).range(i64::from(*SCRAM_ITERATIONS.start())..=i64::from(*SCRAM_ITERATIONS.end())))]
        iterations: u32,
        /// Add the user to a stopped node's data directory; takes effect at the node's next start
        #[arg(long, value_name = "DIR")]
        data_dir: Option<PathBuf>,
    },
    /// List the users and their mechanisms
    List,
    /// Delete a user; its open connections stay until connections.max.reauth.ms
    Delete {
        /// The user's name
        name: String,
    },
}

pub fn run(args: Args) -> ExitCode {
    exit_code(execute_command(args).map(|()| true))
}

fn execute_command(Args { command, options }: Args) -> Result<(), CommandError> {
    let (name, verb, note) = match command {
        Command::List => return list(&mut options.connect()?, options.json),
        Command::Add { name, password, mechanism, iterations, data_dir } => {
            let password = password.map_or_else(ask_password, Ok)?;
            check_password(&password)?;
            let hashes = ScramHash::ALL.into_iter().filter(|hash| mechanism.is_none_or(|only| only == *hash));
            let salted: Vec<_> =
                hashes.map(|hash| SaltedPassword::new(hash, &password, iterations)).collect();
            match &data_dir {
                Some(dir) => add_offline(dir, &name, &salted)?,
                None => options.connect()?.replace_credentials(&name, &salted).map(drop)?,
            }
            (name, "added", if data_dir.is_some() { ", from the node's next start" } else { "" })
        }
        Command::Delete { name } => match options.connect()?.replace_credentials(&name, &[])? {
            true => (name, "deleted", ""),
            false => return Err(format!("there is no user {name:?}; see `ringlane user list`").into()),
        },
    };
    print(&if options.json {
        json!({ "user": name, verb: true }).to_string()
    } else {
        format!("{verb} user {name:?}{note}")
    })
}

fn add_offline(dir: &Path, user: &str, passwords: &[SaltedPassword]) -> Result<(), CommandError> {
    let (_lock, path) = (lock_data_dir(dir)?, dir.join(BOOTSTRAP_USERS_FILE));
    let mut changes = match fs::read(&path).map(|bytes| metadata::MetadataCommand::decode(&bytes)) {
        Ok(Ok(metadata::MetadataCommand::ChangePolicy(changes))) => changes,
        Ok(Err(newer @ metadata::MetadataError::NewerVersion { .. })) => {
            return Err(format!("cannot add to {path:?}: {newer}").into());
        }
        Ok(_) => return Err(format!("{path:?} is damaged; delete it, and add its users again").into()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        Err(error) => return Err(format!("cannot read {path:?}: {error}").into()),
    };
    changes.retain(|change| !matches!(change, PolicyChange::Credential { user: other, .. } if other == user));
    for hash in ScramHash::ALL {
        let credential = passwords
            .iter()
            .find(|it| it.hash == hash)
            .map(|it| ScramCredential::new(hash, &it.salted, &it.salt, it.iterations));
        changes.push(PolicyChange::Credential {
            user: user.to_owned(),
            hash,
            credential: credential.transpose()?,
        });
    }
    write_atomically(dir, &path, &metadata::MetadataCommand::ChangePolicy(changes).encode())
        .map_err(|error| format!("cannot write {path:?}: {error}").into())
}

fn write_atomically(dir: &Path, path: &Path, bytes: &[u8]) -> io::Result<()> {
    let (temporary, directory) = (path.with_extension("new"), File::open(dir)?);
    // Remove the file and create it exclusively, so that a symbolic link at this path is not followed.
    drop(fs::remove_file(&temporary));
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&temporary)?;
    host::chown_to_dir_owner(&directory, &file);
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(temporary, path)?;
    directory.sync_all()
}

fn ask_password() -> Result<String, CommandError> {
    let terminal = console::Term::stderr();
    if io::stdin().is_terminal() && terminal.is_term() {
        let ask = |prompt| terminal.write_str(prompt).and_then(|()| terminal.read_secure_line());
        let (password, again) = (ask("Password: ")?, ask("Again: ")?);
        return if password == again { Ok(password) } else { Err("the two passwords differ".into()) };
    }
    let mut line = String::new();
    io::stdin()
        .lock()
        .take(2 * MAX_PASSWORD_BYTES as u64)
        .read_line(&mut line)
        .map_err(|error| format!("cannot read the password: {error}"))?;
    Ok(line.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned())
}

fn list(cluster: &mut ClusterClient, as_json: bool) -> Result<(), CommandError> {
    let users = cluster.users()?.into_iter().map(|(user, hashes)| {
        (user, hashes.into_iter().map(|hash| hash.mechanism().name()).collect::<Vec<_>>())
    });
    print(&if as_json {
        let users = users.map(|(user, mechanisms)| json!({ "user": user, "mechanisms": mechanisms }));
        json!({ "users": users.collect::<Vec<_>>() }).to_string()
    } else {
        table(["USER", "MECHANISMS"], users.map(|(user, mechanisms)| [user, mechanisms.join(",")]))
    })
}

fn name(text: &str) -> Result<String, String> {
    check_user_name(text).map(|()| text.to_owned())
}

fn hash(text: &str) -> Result<ScramHash, &'static str> {
    SaslMechanism::named(&text.to_ascii_uppercase())
        .and_then(ScramHash::of)
        .ok_or("expected SCRAM-SHA-256 or SCRAM-SHA-512")
}
