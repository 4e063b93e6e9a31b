//! The format of a backup: a line with its version, a gzip stream of frames, and the SHA-256 of both.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufRead, BufWriter, Read, Write};

use anyhow::{Context, Result, bail, ensure};
use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::kafka::Known;
use crate::record::Time;
use crate::runtime::changelog::Checkpoint;
use crate::topology::layout::Layout;

pub(super) const MAGIC: &str = "tidemark backup ";
const FORMAT: u32 = 1;

/// Twice the largest record of an internal topic.
const MAX_FRAME: usize = 16 << 20;
const BUFFER: usize = 256 << 10;

/// A record of an internal topic. A store is given by its place in the layout.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Frame<'a> {
    /// A store's changes are in order for each key, and later ones replace earlier ones.
    Change { store: usize, key: &'a [u8], value: Option<&'a [u8]> },
    /// It may have been processed by the time of the cut.
    Input { store: usize, partition: i32, offset: i64, value: &'a [u8] },
    /// The last frame: a `Cut` as JSON.
    Cut(&'a str),
}

/// All that is known of an application at one moment, but for its records.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Cut {
    pub application: String,
    pub taken: Time,
    /// The id of the manifest's topic, and the highest generation in it.
    pub manifest: String,
    pub generation: u32,
    pub layout: Layout,
    /// For each store, and each of its partitions.
    pub checkpoints: Vec<Vec<Checkpoint>>,
    pub sources: BTreeMap<String, SourceCut>,
    /// Each output topic's id and ends.
    pub outputs: BTreeMap<String, (String, Vec<i64>)>,
}

impl Cut {
    /// Has the processors go on from this generation, and gives the next that is free. Those whose generations differed still
    /// differ, or one that comes back would write the revisions of the one that stood in for it.
    pub fn renumber(&mut self, generation: u32) -> u32 {
        let old = BTreeSet::from_iter(self.layout.stores.iter().map(|store| store.binding.generation));
        for store in &mut self.layout.stores {
            store.binding.generation = generation + old.range(..store.binding.generation).count() as u32;
        }
        generation + old.len().max(1) as u32
    }

    /// The layout once its state is in new topics, whose offsets begin again.
    pub fn layout_at(&self, partitions: i32) -> Layout {
        let mut layout = self.layout.clone();
        for store in &mut layout.stores {
            store.partitions = partitions;
            store
                .binding
                .began_at
                .0
                .retain(|topic, _| self.sources.get(topic).is_some_and(|it| !it.checkpoints.is_empty()));
        }
        layout
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct SourceCut {
    pub known: Known,
    pub checkpoints: BTreeMap<i32, Checkpoint>,
    /// The offset and a hash of each partition's last record before its checkpoint. A copy of the topic has the same.
    pub last_records: BTreeMap<i32, (i64, String)>,
}

/// Hashes the bytes that pass.
struct Hashing<T>(T, Sha256);

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|count| self.1.update(&bytes[..*count]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl<R: BufRead> Read for Hashing<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.0.read(into).inspect(|count| self.1.update(&into[..*count]))
    }
}

impl<R: BufRead> BufRead for Hashing<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.0.fill_buf()
    }

    fn consume(&mut self, count: usize) {
        if count > 0 {
            // They are in the buffer already, so this reads nothing.
            self.1.update(&self.0.fill_buf().unwrap_or_default()[..count]);
            self.0.consume(count);
        }
    }
}

pub(super) struct Writer<W: Write>(BufWriter<GzEncoder<Hashing<W>>>, Vec<u8>);

impl<W: Write> Writer<W> {
    pub fn new(out: W) -> io::Result<Self> {
        let mut out = Hashing(out, Sha256::new());
        writeln!(out, "{MAGIC}{FORMAT}")?;
        Ok(Self(BufWriter::with_capacity(BUFFER, GzEncoder::new(out, Compression::fast())), Vec::new()))
    }

    pub fn write(&mut self, frame: &Frame) -> Result<()> {
        self.1.clear();
        postcard::to_io(frame, &mut self.1)?;
        ensure!(self.1.len() <= MAX_FRAME, "a record has {} bytes, and the limit is {MAX_FRAME}", self.1.len());
        self.0.write_all(&(self.1.len() as u32).to_be_bytes())?;
        Ok(self.0.write_all(&self.1)?)
    }

    /// Gives the checksum.
    pub fn finish(mut self, cut: &Cut) -> Result<String> {
        self.write(&Frame::Cut(&serde_json::to_string(cut)?))?;
        let Hashing(mut out, hash) = self.0.into_inner().map_err(io::IntoInnerError::into_error)?.finish()?;
        let checksum = hash.finalize();
        out.write_all(&checksum).and_then(|()| out.flush())?;
        Ok(hex::encode(checksum))
    }
}

/// Visits each record of a backup, and gives its cut and its checksum. Only success says that it is whole and unaltered.
pub(super) fn read(input: impl BufRead, visit: &mut dyn FnMut(Frame) -> Result<()>) -> Result<(Cut, String)> {
    const DAMAGED: &str = "the backup is cut short or altered";
    let (mut input, mut line) = (Hashing(input, Sha256::new()), Vec::new());
    input.by_ref().take(64).read_until(b'\n', &mut line)?;
    let format = line
        .strip_prefix(MAGIC.as_bytes())
        .and_then(|rest| str::from_utf8(rest).ok()?.strip_suffix('\n')?.parse().ok());
    match format {
        Some(FORMAT) => {}
        Some(other) => bail!("the backup is of format {other}, and this build reads format {FORMAT}"),
        None => bail!("it is no backup of tidemark's, or it is cut short or altered"),
    }
    let (mut frames, mut bytes) = (io::BufReader::with_capacity(BUFFER, GzDecoder::new(input)), Vec::new());
    let cut = loop {
        let mut length = [0; 4];
        frames.read_exact(&mut length).context(DAMAGED)?;
        let length = u32::from_be_bytes(length) as usize;
        ensure!(length <= MAX_FRAME, DAMAGED);
        bytes.resize(length, 0);
        frames.read_exact(&mut bytes).context(DAMAGED)?;
        match postcard::from_bytes(&bytes).context(DAMAGED)? {
            Frame::Cut(json) => break serde_json::from_str::<Cut>(json).context(DAMAGED)?,
            frame => visit(frame)?,
        }
    };
    ensure!(frames.fill_buf().context(DAMAGED)?.is_empty(), DAMAGED);
    let (Hashing(rest, hash), mut written) = (frames.into_inner().into_inner(), Vec::new());
    rest.take(64).read_to_end(&mut written)?;
    ensure!(written == hash.finalize()[..], "{DAMAGED}: its checksum is wrong");
    ensure!(cut.checkpoints.len() == cut.layout.stores.len(), DAMAGED);
    Ok((cut, hex::encode(written)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backup_is_read_as_written_and_refused_with_any_byte_changed_added_or_missing() {
        let frames = [
            Frame::Change { store: 0, key: b"k", value: None },
            Frame::Input { store: 0, partition: 1, offset: 2, value: b"v" },
        ];
        let (layout, checkpoints) = (Layout::inferred([("p", 1)].into_iter(), 0), vec![vec![Checkpoint::default()]]);
        let (application, taken, manifest, sources, outputs) = Default::default();
        let (cut, mut file) =
            (Cut { application, taken, manifest, generation: 3, layout, checkpoints, sources, outputs }, Vec::new());
        let mut writer = Writer::new(&mut file).unwrap();
        frames.iter().for_each(|frame| writer.write(frame).unwrap());
        let (checksum, mut expected) = (writer.finish(&cut).unwrap(), frames.iter());
        let (found, sum) = read(&*file, &mut |frame| {
            assert_eq!(Some(&frame), expected.next());
            Ok(())
        })
        .unwrap();
        assert_eq!((found.layout, sum, expected.next()), (cut.layout, checksum, None));

        let refusal = |bytes: &[u8]| read(bytes, &mut |_| Ok(())).unwrap_err().to_string();
        for at in 0..file.len() {
            let mut changed = file.clone();
            changed[at] ^= 0x10;
            assert!(refusal(&changed).contains("altered") && refusal(&file[..at]).contains("cut short"), "at {at}");
        }
        assert!(refusal(&[&file[..], b"\n"].concat()).contains("altered"));
        assert!(refusal(b"tidemark backup 2\n").contains("format 2"));
    }
}
