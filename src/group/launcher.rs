//! The environment variables that torchrun, Slurm and Open MPI set.

use std::env;

use crate::error::{Result, error};
use crate::flags;

/// A variable's trimmed value, unless it is unset or empty.
pub(super) fn variable(name: &str) -> Option<String> {
    env::var_os(name).map(|value| value.to_string_lossy().trim().to_owned()).filter(|value| !value.is_empty())
}

/// A launcher's variable as a number, if it is set.
pub(super) fn number(name: &str) -> Result<Option<u32>> {
    let parse = |text: String| text.parse().map_err(|_| error!(Argument, "{name} is {text:?}, not a whole number"));
    variable(name).map(parse).transpose()
}

/// The `NAME=value` words that distinguish this attempt at a job from earlier ones. Each must be the same on every
/// machine. `is_launcher_group` says that the group's server or size is the launcher's.
pub(super) fn attempt(is_launcher_group: bool) -> String {
    let agree = |one, other| variable(one).is_some_and(|value| Some(value) == variable(other));
    let one_machine = is_launcher_group && agree("LOCAL_WORLD_SIZE", "WORLD_SIZE");
    // A namespace that the user has set may span several jobs.
    let is_unnamed = flags::NAMESPACE.get().is_empty();
    // One srun or mpirun has started every rank, or every machine's torchrun.
    let started_all = |count| {
        is_launcher_group && is_unnamed && ["WORLD_SIZE", "GROUP_WORLD_SIZE"].into_iter().any(|size| agree(count, size))
    };
    let marks = [
        ("SLURM_RESTART_COUNT", is_unnamed),
        ("SLURM_STEP_ID", started_all("SLURM_STEP_NUM_TASKS")),
        ("PMIX_NAMESPACE", started_all("OMPI_COMM_WORLD_SIZE")),
        ("TORCHELASTIC_RUN_ID", is_launcher_group),
        // Each machine's torchrun counts only the failures of its own ranks.
        ("TORCHELASTIC_RESTART_COUNT", one_machine),
        ("MASTER_PORT", is_launcher_group && is_under_torchrun()),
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
