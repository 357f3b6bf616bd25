//! Where a group meets, from an address or from what a launcher has set.

use std::env;
use std::ffi::OsStr;
use std::net::IpAddr;
use std::time::Duration;

use super::server::{Server, ServerOptions};
use crate::error::{Result, Status, bail, error};
use crate::flags::server_url::{decoded, duration};
use crate::flags::{self, Address};
use crate::redis::{Node, Settings};
use crate::sys::fork::PerProcess;
use crate::sys::lock::Mutex;

/// `MASTER_PORT` itself belongs to the launcher's or the framework's own store, and the next few to other jobs'.
const PORT_OFFSET: u16 = 314;
const LONGEST_TEXT: usize = 255;

pub(super) struct Place {
    pub settings: Settings,
    pub prefix: String,
    /// How long keys outlast their last renewal.
    pub ttl: Duration,
    /// Whether the server is in some rank's process.
    pub embedded: bool,
    /// Whether that is rank 0 of a launched job.
    pub launched: bool,
    /// Set if that rank is this one.
    pub duty: Option<Duty>,
}

/// The server that rank 0 of a launched job runs.
pub(super) struct Duty {
    loopback: Option<String>,
    port: u16,
    token: Option<String>,
}

/// The given token, else the flag's.
pub(super) fn token(given: Option<&str>) -> Result<Option<String>> {
    let token = given.map_or_else(|| flags::GROUP_TOKEN.get().0, str::to_owned);
    if token.len() > LONGEST_TEXT {
        bail!(Limit, "the token has {} bytes, but the most is {LONGEST_TEXT}", token.len());
    }
    Ok(Some(token).filter(|token| !token.is_empty()))
}

fn variable(name: &str) -> Option<String> {
    env::var_os(name).map(|value| value.to_string_lossy().trim().to_owned()).filter(|value| !value.is_empty())
}

/// One of a launcher's numbers, if it is set.
pub(super) fn launcher_number(name: &str) -> Result<Option<u32>> {
    let parse = |text: String| text.parse().map_err(|_| error!(Argument, "{name} is {text:?}, not a whole number"));
    variable(name).map(parse).transpose()
}

/// What tells this attempt at a job from the last, as `NAME=value` words. Each must be the same on every machine.
pub(super) fn attempt(is_the_launchers: bool) -> String {
    let agree = |one, other| variable(one).is_some_and(|value| Some(value) == variable(other));
    let one_machine = is_the_launchers && agree("LOCAL_WORLD_SIZE", "WORLD_SIZE");
    // A namespace of the user's may span several jobs.
    let is_unnamed = flags::NAMESPACE.get().is_empty();
    // One srun or mpirun has started every rank, or every machine's torchrun.
    let started_all = |count| {
        is_the_launchers && is_unnamed && ["WORLD_SIZE", "GROUP_WORLD_SIZE"].into_iter().any(|size| agree(count, size))
    };
    let marks = [
        ("SLURM_RESTART_COUNT", is_unnamed),
        ("SLURM_STEP_ID", started_all("SLURM_STEP_NUM_TASKS")),
        ("PMIX_NAMESPACE", started_all("OMPI_COMM_WORLD_SIZE")),
        ("TORCHELASTIC_RUN_ID", is_the_launchers),
        // Each machine's torchrun counts only the failures of its own ranks.
        ("TORCHELASTIC_RESTART_COUNT", one_machine),
        ("MASTER_PORT", is_the_launchers && is_under_torchrun()),
    ];
    let word = |(name, counts): (&str, bool)| Some(format!("{name}={}", variable(name).filter(|_| counts)?));
    let folder = torchrun_folder().filter(|_| one_machine).map(|folder| format!("torchrun={folder}"));
    marks.into_iter().filter_map(word).chain(folder).collect::<Vec<_>>().join(" ")
}

pub(super) fn is_under_torchrun() -> bool {
    variable("TORCHELASTIC_RUN_ID").is_some()
}

/// The name of the folder that each torchrun makes anew. A rank's error file is `FOLDER/attempt_N/RANK/error.json`.
fn torchrun_folder() -> Option<String> {
    let file = variable("TORCHELASTIC_ERROR_FILE")?;
    let mut names = file.rsplit('/').skip(2);
    names.next().filter(|name| name.starts_with("attempt_")).and(names.next()).map(str::to_owned)
}

impl Place {
    /// `rank` says who serves if the launcher has not set `RANK`.
    pub fn find(server: Option<&str>, given_token: Option<&str>, rank: Option<u32>) -> Result<Self> {
        let server = server.map_or_else(|| flags::GROUP_SERVER.get().0, |server| server.trim().to_owned());
        let is_launched = server.is_empty();
        let (server, duty) = if is_launched { launched(token(given_token)?, rank)? } else { (server, None) };
        let mut place = Self::parse(&server).map_err(|why| error!(Argument, "the server's address: {why}"))?;
        // The flag is for embedded servers, and is never sent to a Redis that has a password of its own, or none.
        if let Some(token) = token(if place.embedded { given_token } else { given_token.or(Some("")) })? {
            place.settings.set("password", token.as_ref()).map_err(|why| error!(Argument, "the token: {why}"))?;
        }
        Ok(Self { launched: is_launched, duty, ..place })
    }

    /// No message repeats any of the text: it may be a password.
    pub fn parse(text: &str) -> Result<Self, String> {
        let (url, embedded, options) = Address::parts(text)?;
        let (settings, ttl) = (Settings::new(url), Duration::from_secs(3600));
        let mut place = Self { settings, prefix: "stoker:".into(), ttl, embedded, launched: false, duty: None };
        for option in options {
            let value = decoded(option.value.unwrap_or_default());
            place.set(option.name, &value).map_err(|why| format!("{}: {why}", option.name))?;
        }
        Ok(place)
    }

    fn set(&mut self, name: &str, value: &OsStr) -> Result<(), String> {
        let text = value.to_string_lossy();
        let sensible = Duration::from_secs(1)..=Duration::from_secs(365 * 86400);
        match name {
            "prefix" if text.len() > LONGEST_TEXT => return Err(format!("it may have at most {LONGEST_TEXT} bytes")),
            "prefix" => self.prefix = text.into_owned(),
            "ttl" => {
                let ttl = Some(duration(&text)?).filter(|ttl| sensible.contains(ttl));
                self.ttl = ttl.ok_or("it must be from a second to a year")?
            }
            _ => self.settings.set(name, value)?,
        }
        Ok(())
    }
}

/// The address of the server that goes with `MASTER_ADDR`.
fn launched(token: Option<String>, rank: Option<u32>) -> Result<(String, Option<Duty>)> {
    let Some(master) = variable("MASTER_ADDR") else {
        bail!(Argument, "no server is given; name one, or set STOKER_GROUP_SERVER, or MASTER_ADDR and MASTER_PORT");
    };
    let port = match (flags::GROUP_PORT.get(), launcher_number("MASTER_PORT")?) {
        (0, Some(port @ 1..=0xffff)) => {
            (port as u16).checked_add(PORT_OFFSET).unwrap_or_else(|| port as u16 - PORT_OFFSET)
        }
        (0, _) => bail!(Argument, "MASTER_ADDR is set, so MASTER_PORT must be a port, from 1 to 65535"),
        (port, _) => {
            port.try_into().map_err(|_| error!(Argument, "STOKER_GROUP_PORT is {port}, which is not a port"))?
        }
    };
    let bare = master.trim_matches(['[', ']']);
    let is_address = bare.split_once('%').map_or(bare, |(address, _zone)| address).parse::<IpAddr>().is_ok();
    if !is_address && bare.contains([':', '/', '@', '?', ',', ' ']) {
        bail!(Argument, "MASTER_ADDR is not a host; write only a host's name or address, with no scheme or port");
    }
    let master = bare;
    let (here, everywhere) = (launcher_number("LOCAL_WORLD_SIZE")?, launcher_number("WORLD_SIZE")?);
    let loopback = if master.parse::<IpAddr>().is_ok_and(|address| address.is_loopback()) {
        Some(master)
    } else {
        (master.eq_ignore_ascii_case("localhost") || (here.is_some() && here == everywhere)).then_some("127.0.0.1")
    };
    if loopback.is_none() && token.is_none() {
        bail!(
            Argument,
            "MASTER_ADDR is {master:?}, which other machines can reach; give every rank one secret in STOKER_GROUP_TOKEN"
        );
    }
    let Some(rank) = launcher_number("RANK")?.or(rank) else {
        bail!(Argument, "rank 0 runs the server at MASTER_ADDR, but RANK is not set and no rank is asked for");
    };
    let address = Node::Tcp(loopback.unwrap_or(master).to_owned(), port).to_string();
    Ok((address, (rank == 0).then(|| Duty { loopback: loopback.map(str::to_owned), port, token })))
}

impl Duty {
    /// Starts the server unless this process runs it already. It lasts as long as the process, since other ranks may
    /// be in a group that this one has left or is yet to open.
    pub fn serve(&self) -> Result<()> {
        static SERVERS: PerProcess<Mutex<Vec<Server>>> = PerProcess::new();
        let mut servers = SERVERS.get().lock();
        if servers.iter().any(|server| server.address().port() == self.port) {
            return Ok(());
        }
        let (port, token) = (self.port, Some(self.token.as_deref().unwrap_or_default()));
        let start =
            |address| Server::start(&ServerOptions { address: Some(address), port, token, ..Default::default() });
        // On its own machine a name often stands for loopback, so the server listens on every address.
        let server = match &self.loopback {
            Some(address) => start(address),
            None => {
                start("::").or_else(|error| if error.status() == Status::Io { start("0.0.0.0") } else { Err(error) })
            }
        };
        servers.push(server.map_err(|error| match error.status() {
            Status::Exists => error!(Exists, "{error} with STOKER_GROUP_PORT"),
            _ => error,
        })?);
        Ok(())
    }
}
