//! `ringlane group reset`: shows where a group's offsets would move, and moves them if told to.

use super::name;
use super::selection::{TopicSelection, resolve};
use crate::client::{
    Clamped, ClusterClient, GroupDescription, GroupPositions, OffsetChange, PartitionName, ResetTarget,
};
use crate::protocol::types::ErrorCode;
use crate::tools::cli::output::{CommandError, print, print_stderr};
use crate::tools::cli::parse;
use crate::tools::cli::table::{cell, table};

#[derive(clap::Args)]
pub struct Args {
    /// The group's id
    #[arg(value_parser = name)]
    group: String,
    #[command(flatten)]
    target: Target,
    /// Only this topic, or these partitions of it; may be repeated [default: all with a committed offset]
    #[arg(long, value_name = "NAME[:P,P...]", value_parser = TopicSelection::parse)]
    topic: Vec<TopicSelection>,
    /// If the group does not exist, create a share group
    #[arg(long)]
    share: bool,
    /// Commit the offsets; without this nothing changes
    #[arg(long)]
    execute: bool,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Target {
    /// To the oldest retained record
    #[arg(long)]
    to_earliest: bool,
    /// To the end, past every record
    #[arg(long)]
    to_latest: bool,
    /// To this offset, clamped to the range of the log
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = clap::value_parser!(i64).range(0..))]
    to_offset: Option<i64>,
    /// To the first record at or after this time: an age such as 1h, RFC 3339, or epoch milliseconds
    #[arg(long, value_name = "TIME", allow_negative_numbers = true, value_parser = parse::time)]
    to_time: Option<i64>,
    /// By this many offsets, backwards if negative, clamped to the range of the log
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    shift_by: Option<i64>,
}

impl Target {
    fn chosen(&self) -> ResetTarget {
        let Self { to_offset, to_time, shift_by, to_latest, .. } = *self;
        let numbered = to_offset
            .map(ResetTarget::Offset)
            .or(to_time.map(ResetTarget::Time))
            .or(shift_by.map(ResetTarget::Shift));
        numbered.unwrap_or(if to_latest { ResetTarget::Latest } else { ResetTarget::Earliest })
    }
}

pub fn run(cluster: &mut ClusterClient, args: &Args, json: bool) -> Result<bool, CommandError> {
    let group = &args.group;
    let found = cluster.describe_group(group)?;
    found.as_ref().map_or(Ok(()), GroupDescription::check_no_members)?;
    let is_share_group = found.map_or(args.share, |found| found.is_share_group());
    if args.share && !is_share_group {
        return Err(format!("group {group:?} exists, and is not a share group").into());
    }
    let committed = cluster.group_positions(group, is_share_group)?;
    let chosen = if args.topic.is_empty() {
        PartitionName::by_topic(committed.keys())?
    } else {
        resolve(cluster, &args.topic)?
    };
    if chosen.is_empty() {
        return Err(format!("group {group:?} has no committed offsets; name a topic with --topic").into());
    }
    let mut changes = Vec::new();
    for of_topic in &chosen {
        changes.extend(cluster.plan_offsets(of_topic, &committed, args.target.chosen())?);
    }
    warn_of_dead_letters(&committed, &changes);
    if args.execute {
        cluster.reset_offsets(group, is_share_group, &changes).map_err(|error| match error.code() {
            Some(
                ErrorCode::UnknownMemberId | ErrorCode::RebalanceInProgress | ErrorCode::IllegalGeneration,
            ) => {
                format!("{error}: a member has just joined; stop it, and run this again")
            }
            _ => format!("{error}; other offsets may have changed, so run this again"),
        })?;
    }
    print(&if json {
        serde_json::json!({ "group": group, "executed": args.execute, "partitions": changes }).to_string()
    } else {
        as_text(&changes, args)
    })?;
    Ok(true)
}

fn warn_of_dead_letters(positions: &GroupPositions, changes: &[OffsetChange]) {
    for OffsetChange { name, .. } in changes {
        let count = positions.get(name).and_then(|it| it.backlog.as_ref()).map_or(0, |it| it.dead_letters);
        if count > 0 {
            print_stderr(&format!(
                "warning: a reset gives up the {count} unwritten dead letter(s) of {name}"
            ));
        }
    }
}

fn as_text(changes: &[OffsetChange], args: &Args) -> String {
    let rows = changes.iter().map(|OffsetChange { name, committed, new, clamped }| {
        let note = clamped.map(|clamped| match clamped {
            Clamped::Start => "clamped to the start of the log",
            Clamped::End if args.target.to_time.is_some() => {
                "no record is that new: clamped to the end of the log"
            }
            Clamped::End => "clamped to the end of the log",
        });
        [name.topic.clone(), name.partition.to_string(), cell(*committed), new.to_string(), cell(note)]
    });
    let outcome = if args.execute {
        format!("committed {} offset(s)", changes.len())
    } else {
        "nothing has changed; add --execute to commit these offsets".to_owned()
    };
    format!("{}\n{outcome}", table(["TOPIC", "PARTITION", "COMMITTED", "NEW", "NOTE"], rows))
}
