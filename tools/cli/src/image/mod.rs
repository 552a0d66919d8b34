//! `gobare image`: a program as a raw Image, as a board's boot files, or as a whole SD card.
#![forbid(unsafe_code)]

mod card;
mod destination;
mod folder;
mod partition;
mod script;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};

pub use self::partition::BootPartition;
use crate::board::{self, Board};
use crate::elf::Elf;

/// gobare's entry code puts this in the word of the boot header that its first branch skips.
const SIGNATURE: &[u8] = b"goba";
const SIGNATURE_OFFSET: usize = 4;

/// The arguments of `gobare image`.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The program, as Cargo built it
    elf: PathBuf,
    #[command(flatten)]
    options: Options,
}

/// How to package an Image.
#[derive(Debug, clap::Args)]
pub struct Options {
    /// A built-in board, or the path of a board.toml
    #[arg(long, env = "GOBARE_BOARD", default_value = board::DEFAULT)]
    board: String,
    /// The file or folder to write
    #[arg(long, value_name = "PATH")]
    out: PathBuf,
    /// What to write [default: a card for *.img or with --firmware, else a folder; the raw Image
    /// for a path named as the board's kernel, or a board without boot files]
    #[arg(long)]
    format: Option<Format>,
    /// The folder with the vendor's boot firmware
    #[arg(long, value_name = "FOLDER")]
    firmware: Option<PathBuf>,
    /// The kernel's command line, such as "GOMAXPROCS=2"
    #[arg(long, value_name = "WORDS")]
    boot_args: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Format {
    /// The Image alone
    Raw,
    /// Files to copy to the boot partition
    Folder,
    /// A disk image with a partition table and a FAT file system
    Card,
}

/// Writes what was asked for and says what is left to do.
pub fn execute(args: Args) -> Result<ExitCode> {
    println!("{}", write(Elf::open(&args.elf)?.image()?, &args.options)?);
    Ok(ExitCode::SUCCESS)
}

/// Packages a raw Image, and returns what to tell the user.
pub fn write(image: Vec<u8>, options: &Options) -> Result<String> {
    let Options {
        board: name,
        out,
        firmware,
        boot_args,
        ..
    } = options;
    let board = Board::load(name)?;
    let shown = out.display();
    let format = options
        .format
        .unwrap_or_else(|| implied_format(board.boot.as_ref(), options));
    if format == Format::Raw {
        ensure!(
            firmware.is_none() && boot_args.is_none(),
            "a raw Image has no place for --firmware or --boot-args: choose a --board with boot files"
        );
        write_raw(out, &image)?;
        return Ok(format!(
            "wrote the Image {shown} ({} KiB)",
            image.len().div_ceil(1024)
        ));
    }

    let partition = board.boot.as_ref();
    let partition =
        partition.with_context(|| format!("board {name} has no [boot] table: use --format raw"))?;
    let mut files =
        partition.board_files(&board, image, boot_args.as_deref().unwrap_or_default())?;
    let still_needed = match (firmware, partition.vendor.needs()) {
        (Some(folder), _) => {
            files.extend(partition.vendor.read(folder)?);
            None
        }
        (None, Some(needs)) if format == Format::Card => {
            bail!("a card for {name} needs --firmware with a folder that holds {needs}")
        }
        (None, needs) => needs,
    };
    partition::check_distinct(&files)?;
    if format == Format::Card {
        let size = card::write(out, &files, partition.partition_start())?;
        return Ok(format!("wrote the card image {shown} ({} MiB)", size >> 20));
    }
    let mut lines = folder::write(out, &files)?;
    lines.extend(still_needed.map(|needs| format!("the boot partition also needs {needs}")));
    Ok(lines.join("\n"))
}

fn implied_format(partition: Option<&BootPartition>, options: &Options) -> Format {
    let out = &options.out;
    match partition {
        None => Format::Raw,
        Some(_) if out.is_dir() => Format::Folder,
        Some(partition) if out.ends_with(partition.kernel.as_str()) => Format::Raw,
        Some(_) if options.firmware.is_some() || out.extension() == Some("img".as_ref()) => {
            Format::Card
        }
        Some(_) => Format::Folder,
    }
}

fn write_raw(path: &Path, image: &[u8]) -> Result<()> {
    let signature = SIGNATURE_OFFSET..SIGNATURE_OFFSET + SIGNATURE.len();
    if let Some(old) = destination::start_of_existing(path, signature.end as u64)? {
        ensure!(
            old.get(signature) == Some(SIGNATURE),
            destination::refusal_to_replace(path)
        );
    }
    destination::replace(path, image)
}
