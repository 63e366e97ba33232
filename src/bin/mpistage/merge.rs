//! `mpistage merge`: one summary for a job from those of its ranks.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use mpistage::report::Summary;
use serde::Deserialize;

use crate::{complain, print};

/// A summary is under 2 KiB. Longer lines are the job's own output, and are read in pieces.
const MAX_LINE: u64 = 1 << 20;

/// Add up the summaries of a job's ranks
///
/// It reads what MPISTAGE_SUMMARY=json writes, also from the midst of a job's other output.
#[derive(clap::Args)]
pub struct Arguments {
    /// Print JSON, in the form of one rank's summary
    #[arg(long)]
    json: bool,
    /// Files, directories of files, or - for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

#[derive(Default)]
struct Job {
    total: Summary,
    /// Where each rank's summary was found.
    places: HashMap<u32, String>,
}

pub fn main(arguments: &Arguments) -> Result<()> {
    let mut job = Job::default();
    for path in &arguments.files {
        for file in files_in(path).with_context(|| format!("cannot read {}", path.display()))? {
            job.read_file(&file)?;
        }
    }
    let mut total = job.total;
    ensure!(
        total.ranks > 0,
        "no summary found; run the job with MPISTAGE_SUMMARY=json"
    );
    if let Some(size) = total.world_size.filter(|&size| total.ranks < size.into()) {
        complain(format_args!(
            "only {} of {size} ranks are here; the others had no library or did not reach MPI_Finalize",
            total.ranks
        ));
    }
    total.format_version = Summary::FORMAT_VERSION;
    print(if arguments.json {
        total.to_json() + "\n"
    } else {
        format!("ranks: {}\n{total}", total.ranks)
    })
}

fn files_in(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path()));
    let mut files = entries.collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| file.is_file());
    files.sort();
    Ok(files)
}

impl Job {
    fn read_file(&mut self, path: &Path) -> Result<()> {
        let name = path.display().to_string();
        if name == "-" {
            return self.read("standard input", io::stdin().lock());
        }
        let file = File::open(path).with_context(|| format!("cannot read {name}"))?;
        self.read(&name, BufReader::new(file))
    }

    fn read(&mut self, name: &str, mut input: impl BufRead) -> Result<()> {
        let mark = memchr::memmem::Finder::new(Summary::MARK);
        let (mut line, mut number) = (Vec::new(), 1);
        loop {
            line.clear();
            let read = input.by_ref().take(MAX_LINE).read_until(b'\n', &mut line);
            if read.with_context(|| format!("cannot read {name}"))? == 0 {
                return Ok(());
            }
            for start in mark.find_iter(&line) {
                let place = format!("{name}:{number}");
                self.add(&line[start..], &place).context(place)?;
            }
            number += u64::from(line.ends_with(b"\n"));
        }
    }

    fn add(&mut self, json: &[u8], place: &str) -> Result<()> {
        let damaged = "the summary is damaged";
        let mut reader = serde_json::Deserializer::from_slice(json);
        let value = serde_json::Value::deserialize(&mut reader).context(damaged)?;
        let (version, ours) = (&value["mpistage_summary"], Summary::FORMAT_VERSION);
        ensure!(
            *version == ours,
            "the format version is {version}, and this mpistage reads version {ours}"
        );
        let summary = Summary::deserialize(value).context(damaged)?;
        if let Some(rank) = summary.rank
            && let Some(first) = self.places.insert(rank, place.into())
        {
            bail!("rank {rank} is also at {first}; give the files of one job only");
        }
        if let (Some(before), Some(size)) = (self.total.world_size, summary.world_size) {
            ensure!(
                before == size,
                "this is from a job of {size} ranks, and the others from one of {before}; \
                 give the files of one job only"
            );
        }
        self.total.add(&summary);
        Ok(())
    }
}
