//! What clients and jobs say to each other, and its encoding.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;

/// A place where a relay runs: [`OUTSIDE`], or a guest numbered from 1.
pub(crate) type Node = u8;
pub(crate) const OUTSIDE: Node = 0;

const GUEST_NAMES: [[&str; 3]; 2] =
    [["a", "192.0.2.1", "2001:db8::1"], ["b", "192.0.2.2", "2001:db8::2"]];

pub(crate) fn guest(name: &OsStr) -> io::Result<Node> {
    (1..)
        .zip(GUEST_NAMES)
        .find_map(|(node, names)| names.iter().any(|known| name == *known).then_some(node))
        .ok_or_else(|| io::Error::other(format!("no guest is called {name:?}; try a or b")))
}

/// One conversation between a client and its job.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Call {
    pub(crate) client: Node,
    pub(crate) job: Node,
    pub(crate) serial: u32,
}

/// What a frame means. Its `number` is a descriptor for the stream kinds.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    /// Run the [`Launch`] in `bytes`.
    Start,
    /// Bytes of a stream; none at its end.
    Data,
    /// The last `Data` was written, and the next may come.
    More,
    /// The stream's reader has gone.
    Closed,
    /// To a job: send it the signal `number`. To a client: the job died of it.
    Signal,
    /// The job ended with the status `number`; `bytes` says why if it never started.
    Exit,
    /// The client has gone.
    Hangup,
}

const KINDS: [Kind; 7] =
    [Kind::Start, Kind::Data, Kind::More, Kind::Closed, Kind::Signal, Kind::Exit, Kind::Hangup];

pub(crate) struct Frame {
    pub(crate) call: Call,
    pub(crate) to_job: bool,
    pub(crate) kind: Kind,
    pub(crate) number: u8,
    pub(crate) bytes: Vec<u8>,
}

impl Frame {
    pub(crate) fn destination(&self) -> Node {
        if self.to_job { self.call.job } else { self.call.client }
    }

    pub(crate) fn write(&self, to: &mut impl Write) -> io::Result<()> {
        let Call { client, job, serial } = self.call;
        let head = [client, job, self.to_job.into(), self.kind as u8, self.number];
        let length = self.bytes.len() as u32;
        let parts = [&head[..], &serial.to_le_bytes(), &length.to_le_bytes(), &self.bytes];
        to.write_all(&parts.concat())
    }

    pub(crate) fn read(from: &mut impl Read) -> io::Result<Frame> {
        let [client, job, to_job, kind, number] = read_array(from)?;
        let call = Call { client, job, serial: u32::from_le_bytes(read_array(from)?) };
        let kind = *KINDS.get(usize::from(kind)).ok_or(io::ErrorKind::InvalidData)?;
        let mut bytes = vec![0; u32::from_le_bytes(read_array(from)?) as usize];
        from.read_exact(&mut bytes)?;
        Ok(Frame { call, to_job: to_job != 0, kind, number, bytes })
    }
}

fn read_array<const N: usize>(from: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    from.read_exact(&mut bytes).map(|()| bytes)
}

/// A command, and the folder and environment to run it in.
pub(crate) struct Launch {
    pub(crate) folder: OsString,
    pub(crate) variables: Vec<(OsString, OsString)>,
    pub(crate) words: Vec<OsString>,
}

impl Launch {
    /// Strings parted by NUL: the folder, names and values in turn, an empty name, the words.
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut strings = vec![self.folder.as_bytes()];
        strings.extend(self.variables.iter().flat_map(|(n, v)| [n.as_bytes(), v.as_bytes()]));
        strings.push(b"");
        strings.extend(self.words.iter().map(|word| word.as_bytes()));
        strings.join(&0)
    }

    pub(crate) fn decode(bytes: &[u8]) -> Launch {
        let mut strings = bytes.split(|&byte| byte == 0).map(|s| OsStr::from_bytes(s).to_owned());
        let folder = strings.next().unwrap_or_default();
        let mut variables = Vec::new();
        while let Some(name) = strings.next().filter(|name| !name.is_empty()) {
            variables.push((name, strings.next().unwrap_or_default()));
        }
        Launch { folder, variables, words: strings.collect() }
    }
}
